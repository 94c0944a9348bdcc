#include "sandbox/workspace/commits/git_dirs.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/encode.h"
#include "common/text.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_keys.h"

PRINTF_LIKE(4, 0)
static void add_line(const struct commits *commits, const struct git_dir *git_dir, struct buf *out,
                     const char *format, va_list arguments)
{
    const char *workspace = commits->copy->roots[0].host;
    const char *place = git_dir ? git_dir->top ?: git_dir->path : workspace;
    AUTO_FREE char *text = NULL;

    buf_add_text(out, "git");
    if (strcmp(place, workspace) != 0) {
        buf_add_text(out, " in ");
        text_add_escaped(out, span_of(path_below(workspace, place)));
    }
    buf_add_text(out, ": ");
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    text_add_escaped(out, span_of(mem_check(text)));
    buf_add_byte(out, '\n');
}

void commits_log(struct commits *commits, const struct git_dir *git_dir, const char *format, ...)
{
    size_t start = buf_len(&commits->brief);
    va_list arguments;

    va_start(arguments, format);
    add_line(commits, git_dir, &commits->brief, format, arguments);
    va_end(arguments);
    buf_add(&commits->full, span_skip(buf_span(&commits->brief), start));
}

void commits_conflict(struct commits *commits, const struct git_dir *git_dir, const char *format,
                      ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_line(commits, git_dir, &commits->conflicts, format, arguments);
    va_end(arguments);
    commits->summary.conflicts++;
}

/* Resolves by spelling. NULL if ".." follows a name, because that name may be a link. */
static char *resolve(const char *directory, const char *name)
{
    AUTO_FREE char *path = mem_strdup(name[0] == '/' ? "/" : directory);
    bool has_descended = name[0] == '/';

    for (struct span rest = span_of(name); rest.len;) {
        struct span part = span_take_until(&rest, '/');
        if (has_descended && span_equal(part, SPAN("..")))
            return NULL;
        size_t length = strlen(path);
        path_step(&path, part);
        has_descended |= strlen(path) > length;
    }
    return TAKE(path);
}

/* The path that the file `name` in `path` holds after `prefix`, or NULL. */
static char *read_pointer(const struct layered *directory, const char *path, const char *name,
                          const char *prefix)
{
    AUTO_FREE char *text = layered_read_text(directory, name);
    struct span rest = span_of(text);
    return span_take_prefix(&rest, span_of(prefix)) && rest.len &&
                   span_all(rest, ascii_is_not_control)
               ? resolve(path, rest.ptr)
               : NULL;
}

/* The git directory that the copy's `.git` file in `top` names, or NULL. */
static char *read_git_file(const struct commits *commits, const char *top)
{
    const struct layered_root *root = layered_root_of(commits->copy, top);
    AUTO_LAYERED struct layered directory = root ? layered_open(root, top) : (struct layered){0};
    return read_pointer(&directory, top, ".git", "gitdir: ");
}

static char *find_top(const struct git_dir *git_dir, const struct layered *directory)
{
    if (git_dir->common != git_dir) {
        AUTO_FREE char *file = read_pointer(directory, git_dir->path, "gitdir", "");
        return span_ends_with(span_of(file), SPAN("/.git")) ? path_parent(file) : NULL;
    }
    if (span_ends_with(span_of(git_dir->path), SPAN("/.git")))
        return path_parent(git_dir->path);

    AUTO_FREE char *text = layered_read_text(directory, "config");
    AUTO_FREE char *tree = git_config_find(span_of(text), "core.worktree");
    return tree ? resolve(git_dir->path, tree) : NULL;
}

/* After `git init --separate-git-dir`, only the working tree knows that the two belong together. */
static char *find_separate_top(const struct commits *commits, const struct git_dir *git_dir)
{
    AUTO_REPOSITORY struct repository repository = {0};
    return repository_at(&repository, commits->copy->roots[0].host) &&
                   strcmp(repository.git_dir, git_dir->path) == 0
               ? TAKE(repository.top)
               : NULL;
}

/* Whether the copy has a working tree at `top` that names the git directory in turn. */
static bool is_named_by(const struct commits *commits, const struct git_dir *git_dir,
                        const char *top)
{
    AUTO_FREE char *named = top ? read_git_file(commits, top) : NULL;
    return git_value_equal(named, git_dir->path);
}

/* Whether a linked worktree's directory and its `.git` file name each other, as git makes them. */
static bool git_dir_is_sound_worktree(const struct commits *commits, const struct git_dir *git_dir)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    AUTO_FREE char *common = layered_read_text(&copy, "commondir");
    AUTO_FREE char *top = find_top(git_dir, &copy);
    return git_value_equal(common, "../..") && is_named_by(commits, git_dir, top);
}

bool git_dir_is_kept(const struct git_dir *git_dir)
{
    return git_dir->outcome == OUTCOME_CHANGED || git_dir->outcome == OUTCOME_CREATED;
}

/* Git in the sandbox also prunes the worktrees that it cannot see, and those must be kept. */
static bool is_removed_worktree(const struct commits *commits, const struct git_dir *git_dir)
{
    const struct layered_root *root =
        git_dir->top ? layered_root_of(commits->copy, git_dir->top) : NULL;
    return git_dir->common != git_dir && git_dir_is_kept(git_dir->parent) && root &&
           !layered_types(root, git_dir->top).copy;
}

static void find_outcome(const struct commits *commits, struct git_dir *git_dir)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered host = layered_open_host(git_dir->root, git_dir->path);
    struct layered_types types = layered_types(git_dir->root, git_dir->path);
    bool is_linked = git_dir->common != git_dir;

    if (layered_find(&host, "HEAD").type) {
        git_dir->top = find_top(git_dir, &host) ?: find_separate_top(commits, git_dir);
        git_dir->outcome = layered_find(&copy, "HEAD").type        ? OUTCOME_CHANGED
                           : is_removed_worktree(commits, git_dir) ? OUTCOME_REMOVED
                                                                   : OUTCOME_DELETED;
        return;
    }
    git_dir->top = find_top(git_dir, &copy);
    /* Our git runs in the working tree, so the agent may not name a tree outside the copy. */
    if (git_dir->parent && !is_named_by(commits, git_dir, git_dir->top))
        mem_free(TAKE(git_dir->top));
    AUTO_FREE char *head = layered_read_text(&copy, "HEAD");
    bool is_sound = git_is_ref_value(head) && (!types.host || types.host == S_IFDIR) &&
                    (!is_linked || git_dir_is_sound_worktree(commits, git_dir));
    git_dir->outcome = is_sound ? OUTCOME_CREATED : OUTCOME_INVALID;
}

static struct git_dir *get_git_dir(struct commits *commits, const struct layered_root *root,
                                   struct span path, struct git_dir *parent, bool is_linked)
{
    struct git_dir *git_dir = table_get(&commits->by_path, path);
    if (git_dir)
        return git_dir;
    git_dir = *APPEND(commits->git_dirs, commits->git_dir_count) = NEW(struct git_dir);
    *git_dir = (struct git_dir){.path = span_dup(path), .root = root, .parent = parent};
    git_dir->common = is_linked ? parent : git_dir;
    table_put(&commits->by_path, path, git_dir);
    find_outcome(commits, git_dir);
    return git_dir;
}

static struct span up_to(const char *path, struct span last)
{
    return span_make(path, (size_t)(last.ptr + last.len - path));
}

/* A submodule's name may have slashes, so its directory is the first one with a HEAD. */
static struct git_dir *find_module(struct commits *commits, struct git_dir *parent,
                                   const char *path, struct span *rest)
{
    for (struct span names = span_skip(*rest, strlen("modules/")); names.len;) {
        struct span prefix = up_to(path, span_take_until(&names, '/'));
        AUTO_FREE char *directory = span_dup(prefix);
        bool is_found = table_get(&commits->by_path, prefix);
        if (!is_found) {
            struct layered_types head = layered_types_in(parent->root, directory, "HEAD");
            is_found = head.host == S_IFREG ||
                       (head.copy == S_IFREG && !layered_types(parent->root, directory).host);
        }
        if (is_found) {
            *rest = names;
            return get_git_dir(commits, parent->root, prefix, parent, false);
        }
    }
    return NULL;
}

/* Finds the outermost `.git` in `path` under its root. `rest` gets the part after it. */
static bool find_dot_git(const struct layered_root *root, const char *path, struct span *prefix,
                         struct span *rest)
{
    *prefix = span_make(path, strlen(root->host));
    *rest = span_of(path + prefix->len);
    span_take_prefix(rest, SPAN("/"));
    while (!root->is_git_dir && rest->len) {
        struct span name = span_take_until(rest, '/');
        *prefix = up_to(path, name);
        if (span_equal(name, SPAN(".git")))
            return true;
    }
    return root->is_git_dir;
}

struct git_dir *commits_locate(struct commits *commits, const char *path, const char **tail)
{
    const struct layered_root *root = layered_root_of(commits->copy, path);
    struct span prefix, rest;

    if (!root || !find_dot_git(root, path, &prefix, &rest))
        return NULL;
    if (!rest.len && !table_get(&commits->by_path, prefix)) {
        struct layered_types types = layered_types(root, path);
        if (types.copy != S_IFDIR && types.host != S_IFDIR)
            return NULL;
    }
    struct git_dir *git_dir = get_git_dir(commits, root, prefix, NULL, false);
    for (struct git_dir *inner = git_dir; inner;) {
        git_dir = inner;
        if (git_dir->common == git_dir && span_take_prefix(&rest, SPAN("worktrees/")))
            inner =
                get_git_dir(commits, root, up_to(path, span_take_until(&rest, '/')), git_dir, true);
        else if (span_starts_with(rest, SPAN("modules/")))
            inner = find_module(commits, git_dir, path, &rest);
        else
            inner = NULL;
    }
    *tail = rest.ptr;
    return git_dir;
}

bool commits_add(struct commits *commits, const char *path)
{
    const char *rest = NULL;
    struct git_dir *git_dir = commits_locate(commits, path, &rest);

    if (git_dir) {
        git_dir->is_touched = git_dir->common->is_touched = true;
        return true;
    }
    REQUIRE(span_ends_with(span_of(path), SPAN("/.git")));
    AUTO_FREE char *top = path_parent(path);
    AUTO_FREE char *named = read_git_file(commits, top);
    git_dir = named ? commits_locate(commits, named, &rest) : NULL;
    if (git_dir && !rest[0] && git_dir->parent)
        table_put(&commits->pointers, span_of(path), git_dir);
    return true;
}

bool commits_is_selected(const struct commits *commits, const char *path)
{
    const struct strlist *paths = commits->options.paths;
    return !paths || !paths->count || path_is_within_any(path, paths);
}

enum commits_protection commits_protection(const struct commits *commits, const char *path,
                                           bool is_link)
{
    const struct commits_options *options = &commits->options;
    const struct layered_root *root = layered_root_of(commits->copy, path);

    if (!root || strcmp(path, root->host) == 0)
        return COMMITS_UNPROTECTED;
    enum commits_protection given = options->protection
                                        ? options->protection(options->context, path, is_link)
                                        : COMMITS_UNPROTECTED;
    return given || !names_is_guarded(path + strlen(root->host) + 1) ? given : COMMITS_GUARDED_PATH;
}

/* P7: git_steps.c creates a new repository's directories, so check their protection here. */
static bool may_create(struct commits *commits, const struct git_dir *git_dir)
{
    AUTO_FREE char *parent = path_parent(git_dir->path);
    enum commits_protection protection =
        git_dir->parent ? COMMITS_UNPROTECTED : commits_protection(commits, parent, false);
    AUTO_FREE char *dot_git = git_dir->top ? path_join(git_dir->top, ".git") : NULL;
    const struct commits_options *options = &commits->options;

    if (protection == COMMITS_HIDDEN_PATH) {
        commits_log(commits, git_dir, "a new repository at a hidden path is never applied");
        return false;
    }
    /* Every `.git` has a guarded name, so only the caller's rules count for it. */
    bool is_top_guarded =
        dot_git && options->protection && options->protection(options->context, dot_git, false);
    if (!(protection || is_top_guarded) || options->takes_guarded)
        return true;
    commits_log(commits, git_dir, "a new repository %s needs --guarded",
                protection ? "in a guarded directory" : "whose files git could run");
    commits->summary.guarded++;
    return false;
}

bool git_dir_is_discarded(const struct commits *commits, const struct git_dir *git_dir)
{
    const struct git_state *base = table_get(&commits->record, span_of(git_dir->path));
    REQUIRE(base && git_dir->outcome == OUTCOME_CREATED);
    AUTO_LAYERED struct layered directory = layered_open(git_dir->root, git_dir->path);
    AUTO_GIT_STATE struct git_state copy = {0};
    AUTO_STRLIST struct strlist names = {0};
    struct error ignored;

    REQUIRE(git_state_read_copy_refs(&copy, &directory, base, &ignored));
    git_state_differences(base, &copy, &names);
    return !names.count;
}

/* After `git mv`, a submodule's core.worktree and `.git` file are applied together, or neither. */
static void follow_moved_submodule(const struct commits *commits, struct git_dir *git_dir,
                                   const struct layered *copy)
{
    AUTO_FREE char *top = find_top(git_dir, copy);

    if (!is_named_by(commits, git_dir, top) || is_named_by(commits, git_dir, git_dir->top) ||
        !commits_is_selected(commits, top) || commits_protection(commits, top, false) ||
        layered_types_in(layered_root_of(commits->copy, top), top, ".git").host)
        return;
    mem_free(git_dir->top);
    git_dir->top = TAKE(top);
}

/* A PATH selects the repository of a working tree by its `.git`, or a directory above that. */
static bool is_top_selected(const struct commits *commits, const char *top)
{
    AUTO_FREE char *path = top ? path_join(top, ".git") : NULL;
    return path && commits_is_selected(commits, path);
}

void git_dir_decide(struct commits *commits, struct git_dir *git_dir)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    const struct git_state *base = table_get(&commits->record, span_of(git_dir->path));
    const struct git_dir *parent = git_dir->parent;
    bool is_linked = git_dir->common != git_dir;

    if (git_dir->outcome == OUTCOME_CHANGED && copy.hides_host && base && !base->is_from_copy)
        git_dir->outcome = is_linked ? OUTCOME_DELETED : OUTCOME_REPLACED;
    if (parent && !git_dir_is_kept(parent) && (is_linked || git_dir->outcome == OUTCOME_CREATED))
        git_dir->outcome = parent->outcome == OUTCOME_INVALID ? OUTCOME_INVALID : OUTCOME_DELETED;
    if (git_dir_is_discarded(commits, git_dir))
        git_dir->outcome = OUTCOME_DISCARDED;
    git_dir->is_operation_guarded = git_dir->is_touched && !commits_is_harmless_operation(&copy);
    if (parent && !is_linked && git_dir->outcome == OUTCOME_CHANGED)
        follow_moved_submodule(commits, git_dir, &copy);

    bool is_named =
        commits_is_selected(commits, git_dir->path) || is_top_selected(commits, git_dir->top);
    if (is_linked) {
        git_dir->is_selected = git_dir->common->is_selected;
        return;
    }
    /* The workspace may be a linked worktree, whose repository lies elsewhere. */
    is_named |= git_dir->root->is_git_dir && is_top_selected(commits, commits->copy->roots[0].host);
    git_dir->is_selected =
        is_named && (!parent || parent->is_selected || parent->outcome != OUTCOME_CREATED);
    if (git_dir->is_selected && git_dir->outcome == OUTCOME_CREATED)
        git_dir->is_selected = may_create(commits, git_dir);
}

/* P7: which of the plain files in a git directory are harmless, guarded, or never applied. */

/* Files that commits.c merges, and caches and temporary files that git creates again. */
static const char *const own_names[] = {
    "HEAD",       "refs",          "refs/*",      "packed-refs*",    "reftable",       "reftable/*",
    "index",      "sharedindex.*", "objects",     "objects/*",       "logs",           "logs/*",
    "lfs",        "lfs/*",         "config",      "config.worktree", "shallow",        "ORIG_HEAD",
    "FETCH_HEAD", "*_EDITMSG",     "MERGE_RR",    "rr-cache",        "rr-cache/*",     "gc.pid",
    "gc.log",     "info/refs",     "description", "branches",        "hooks/*.sample", "*.lock",
    NULL};
/* Files that git writes for an editor or for a moment, and does not always remove. */
static const char *const scratch_files[] = {"ADD_EDIT.patch",   "addp-hunk-edit.diff",
                                            "EDIT_DESCRIPTION", "index.stash.*",
                                            "gitk.cache",       NULL};
/* These mean nothing outside an operation. Git leaves the first two behind, as after a stash. */
static const char *const leftover_files[] = {"AUTO_MERGE", "REBASE_HEAD", "MERGE_MODE", "BISECT_*",
                                             NULL};
/* Claude Code records in CLAUDE_BASE the commit at which its worktree began. */
static const char *const plain_files[] = {"info/exclude", "info/sparse-checkout", "locked",
                                          "CLAUDE_BASE", NULL};
static const char *const plain_directories[] = {"hooks",   "info",      "worktrees",
                                                "modules", "modules/*", NULL};
/* The state of an unfinished merge, rebase, cherry-pick, revert, am or bisect. */
static const char *const operation_files[] = {
    "MERGE_HEAD",  "MERGE_MSG",  "MERGE_MODE",       "MERGE_AUTOSTASH",
    "AUTO_MERGE",  "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD",
    "REBASE_HEAD", "BISECT_*",   "rebase-merge/*",   "rebase-apply/*",
    "sequencer/*", NULL};
static const char *const operation_directories[] = {"rebase-merge", "rebase-apply", "sequencer",
                                                    NULL};
/* Every command of a to-do list but `exec`. */
static const char *const todo_commands[] = {
    "",      "#*",    "pick",   "p",    "revert", "edit", "e",     "reword", "r",
    "fixup", "f",     "squash", "s",    "break",  "b",    "label", "l",      "reset",
    "t",     "merge", "m",      "noop", "drop",   "d",    NULL};

/* An unreadable file counts as one that does not match. */
static bool file_matches(const struct layered *directory, const char *path,
                         const char *const *patterns)
{
    AUTO_FREE char *text = layered_read_text(directory, path);
    REQUIRE(text);
    for (struct span rest = span_of(text); rest.len;) {
        AUTO_FREE char *line = span_dup(span_trim(span_take_until(&rest, '\n')));
        REQUIRE(!line[0] || (git_key_matches(line, patterns) && !strstr(line, "..")));
    }
    return true;
}

static bool is_harmless_todo(const struct layered *directory, const char *path)
{
    AUTO_FREE char *text = layered_read_text(directory, path);
    REQUIRE(text);
    for (struct span rest = span_of(text); rest.len;) {
        struct span line = span_trim(span_take_until(&rest, '\n'));
        AUTO_FREE char *command = span_dup(span_take_until(&line, ' '));
        REQUIRE(git_key_matches(command, todo_commands));
    }
    return true;
}

static bool is_written(const struct layered *directory, const char *path)
{
    struct layered_entry entry = layered_find_path(directory, path);
    return entry.is_own && entry.type;
}

/* `git rebase --continue` runs the commands in these files, and writes the refs that they name. */
bool commits_is_harmless_operation(const struct layered *directory)
{
    const struct {
        const char *path;
        const char *const *lines; /* NULL for a to-do list */
    } files[] = {
        {"rebase-merge/git-rebase-todo"},
        {"sequencer/todo"},
        {"rebase-merge/strategy", GIT_LIST("ort", "recursive")},
        {"rebase-merge/head-name", GIT_LIST("refs/heads/*", "detached HEAD")},
        {"rebase-merge/refs-to-delete", GIT_LIST("refs/rewritten/*")},
        {"sequencer/opts", GIT_LIST("[[]options]", "* = true", "* = false", "mainline = [0-9]")},
    };
    /* A later commit or `--continue` applies these stashes and patches, and moves these refs. */
    const char *const *always_guarded = GIT_LIST("MERGE_AUTOSTASH", "rebase-merge/autostash",
                                                 "rebase-apply", "rebase-merge/update-refs");

    for (; *always_guarded; always_guarded++)
        REQUIRE(!is_written(directory, *always_guarded));
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (is_written(directory, files[i].path))
            REQUIRE(files[i].lines ? file_matches(directory, files[i].path, files[i].lines)
                                   : is_harmless_todo(directory, files[i].path));
    }
    AUTO_FREE char *options = layered_read_text(directory, "sequencer/opts");
    return options && !strcasestr(options, "strategy");
}

bool commits_rebase_matches(const struct git_dir *git_dir, const struct git_state *refs)
{
    AUTO_LAYERED struct layered directory = layered_open(git_dir->root, git_dir->path);

    for (const char *const *name = GIT_LIST("rebase-merge", "rebase-apply"); *name; name++) {
        AUTO_LAYERED struct layered rebase = layered_descend(&directory, *name);
        AUTO_FREE char *branch = layered_read_text(&rebase, "head-name");
        AUTO_FREE char *start = layered_read_text(&rebase, "orig-head");
        /* `git am` keeps its state in rebase-apply too, and names no branch. */
        if (is_written(&directory, *name) && layered_find(&rebase, "head-name").type)
            REQUIRE(branch && start &&
                    (strcmp(branch, "detached HEAD") == 0 ||
                     git_value_equal(git_state_get(refs, branch), start)));
    }
    return true;
}

static bool is_not_hex_digit(char c)
{
    return !hex_is_digit(c);
}

static bool add_ids_in(const struct layered *parent, const char *name, struct strlist *ids,
                       struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_descend(parent, name);
    AUTO_STRLIST struct strlist files = {0};

    TRY(layered_list(&directory, true, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        AUTO_FREE char *text = name[0] || git_key_matches(files.items[i], operation_files)
                                   ? layered_read_text(&directory, files.items[i])
                                   : NULL;
        for (struct span rest = span_of(text);
             span_take_while(&rest, is_not_hex_digit), rest.len;) {
            struct span word = span_take_while(&rest, hex_is_digit);
            if (git_is_object_id(word))
                strlist_take(ids, span_dup(word));
        }
    }
    return true;
}

bool commits_add_operation_ids(const struct layered *directory, struct strlist *ids,
                               struct error *err)
{
    for (const char *const *name = operation_directories; *name; name++)
        TRY(add_ids_in(directory, *name, ids, err));
    return add_ids_in(directory, "", ids, err);
}

static bool has_entries(const struct layered_root *root, const char *path)
{
    AUTO_LAYERED struct layered directory = layered_open(root, path);
    AUTO_STRLIST struct strlist names = {0};
    struct error ignored;

    if (!layered_list(&directory, false, &names, &ignored))
        return true;
    for (size_t i = 0; i < names.count; i++) {
        if (layered_find(&directory, names.items[i]).type)
            return true;
    }
    return false;
}

/* A `.git` file decides which configuration and hooks git uses in its directory. */
static enum commits_treatment treat_git_file(const struct commits *commits, const char *path)
{
    const struct layered_root *root = layered_root_of(commits->copy, path);
    const struct git_dir *named = table_get(&commits->pointers, span_of(path));
    AUTO_FREE char *top = path_parent(path);
    struct layered_types types = layered_types(root, path);

    if (strlen(top) > strlen(root->host) && names_is_guarded(top + strlen(root->host) + 1))
        return COMMITS_GUARDED;
    /* Without the `.git` file, the directory's files would belong to the repository above. */
    if (!types.copy)
        return strcmp(top, root->host) == 0 || has_entries(root, top) ? COMMITS_GUARDED
                                                                      : COMMITS_ORDINARY;
    bool is_usable = named && (named->outcome == OUTCOME_CHANGED ||
                               (named->outcome == OUTCOME_CREATED && named->is_selected));
    /* Git fails in the whole repository if a submodule's core.worktree names another directory. */
    is_usable =
        is_usable && (named->common != named || !named->top || strcmp(named->top, top) == 0);
    return is_usable && !types.host ? COMMITS_ORDINARY : COMMITS_GUARDED;
}

/* Git writes through a link, so an entry is harmless only with the type that git gives it. */
static bool has_type(const struct git_dir *git_dir, const char *path, mode_t type)
{
    struct layered_types types = layered_types(git_dir->root, path);
    return (!types.copy || types.copy == type) && (!types.host || types.host == type);
}

static bool is_leftover(const struct git_dir *git_dir, const char *name)
{
    REQUIRE(git_key_matches(name, leftover_files));
    /* The host's operation counts too: the agent may have finished it, and removed them. */
    for (const char *const *sign = git_operation_names; *sign; sign++) {
        struct layered_types types = layered_types_in(git_dir->root, git_dir->path, *sign);
        REQUIRE(!types.copy && !types.host);
    }
    return true;
}

static bool is_word_character(char c)
{
    return ascii_is_alnum(c) || c == '-' || c == '_';
}

/* Accepts only names like git's own. Through a link, any other could be a project's settings. */
static bool is_operation_file(const char *name)
{
    struct span rest = span_of(name);

    REQUIRE(git_key_matches(name, operation_files));
    if (git_key_matches(name, GIT_LIST("rebase-*/*", "sequencer/*")))
        span_take_until(&rest, '/');
    return span_all(rest, is_word_character) || span_equal(rest, SPAN("git-rebase-todo.backup"));
}

static enum commits_treatment treat_entry(const struct commits *commits,
                                          const struct git_dir *git_dir, const char *path,
                                          const char *name)
{
    bool is_operation_directory = git_key_matches(name, operation_directories);

    if (!name[0])
        return git_dir->outcome == OUTCOME_CREATED ? COMMITS_ORDINARY : COMMITS_SKIP;
    if (git_key_matches(name, own_names) || git_key_matches(name, scratch_files) ||
        is_leftover(git_dir, name))
        return COMMITS_SKIP;
    if (is_operation_directory || is_operation_file(name)) {
        if (!git_dir->takes_operation ||
            !has_type(git_dir, path, is_operation_directory ? S_IFDIR : S_IFREG))
            return COMMITS_SKIP;
        /* These names could turn the operation's directory into a repository. */
        if (git_key_matches(name, GIT_LIST("*/HEAD", "*/config", "*/commondir", "*/.git")))
            return COMMITS_SKIP;
        return git_dir->is_operation_guarded ? COMMITS_GUARDED : COMMITS_ORDINARY;
    }
    if (git_dir->common != git_dir && git_key_matches(name, GIT_LIST("gitdir", "commondir")))
        return git_dir_is_sound_worktree(commits, git_dir) ? COMMITS_ORDINARY : COMMITS_GUARDED;
    return (git_key_matches(name, plain_files) && has_type(git_dir, path, S_IFREG)) ||
                   (git_key_matches(name, plain_directories) && has_type(git_dir, path, S_IFDIR))
               ? COMMITS_ORDINARY
               : COMMITS_GUARDED;
}

enum commits_treatment commits_treatment(const struct commits *commits, const char *path)
{
    const struct git_dir *git_dir = path_find_nearest(&commits->by_path, span_of(path));
    if (!git_dir)
        return treat_git_file(commits, path);
    if (git_dir->outcome == OUTCOME_INVALID)
        return COMMITS_GUARDED;
    /* Git leaves nothing of a worktree that it removes, so only deletions are taken. */
    if (git_dir->outcome == OUTCOME_REMOVED)
        return git_dir->is_selected && !layered_types(git_dir->root, path).copy ? COMMITS_ORDINARY
                                                                                : COMMITS_SKIP;
    if (!git_dir_is_kept(git_dir) || (git_dir->outcome == OUTCOME_CREATED && !git_dir->is_selected))
        return COMMITS_SKIP;
    const char *name = path + strlen(git_dir->path);
    return treat_entry(commits, git_dir, path, name + (name[0] == '/'));
}
