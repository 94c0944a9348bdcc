#include "sandbox/workspace/commits.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "common/encode.h"
#include "common/file.h"
#include "common/text.h"
#include "sandbox/path.h"
#include "sandbox/workspace/commits_internal.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_keys.h"
#include "sandbox/workspace/names.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Merged by commits_merge.c, or caches and scraps that the host's git makes again. */
static const char *const own_names[] = {
    "HEAD",       "refs",          "refs/*",      "packed-refs*",    "reftable",       "reftable/*",
    "index",      "sharedindex.*", "objects",     "objects/*",       "logs",           "logs/*",
    "lfs",        "lfs/*",         "config",      "config.worktree", "shallow",        "ORIG_HEAD",
    "FETCH_HEAD", "*_EDITMSG",     "MERGE_RR",    "rr-cache",        "rr-cache/*",     "gc.pid",
    "gc.log",     "info/refs",     "description", "branches",        "hooks/*.sample", "*.lock",
    NULL};
/* What git hands to an editor or keeps for a moment, and does not always remove. */
static const char *const scratch_files[] = {"ADD_EDIT.patch",   "addp-hunk-edit.diff",
                                            "EDIT_DESCRIPTION", "index.stash.*",
                                            "gitk.cache",       NULL};
/* Git leaves these behind when the operation is over, and after `git stash pop`. */
static const char *const leftover_files[] = {"AUTO_MERGE", "REBASE_HEAD", NULL};
static const char *const plain_files[] = {"info/exclude", "info/sparse-checkout", "locked", NULL};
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

struct commits *commits_open(const struct commits_copy *copy, const struct commits_options *options)
{
    struct commits *commits = NEW(struct commits);
    commits->copy = copy;
    commits->options = *options;
    return commits;
}

void commits_free(struct commits **pointer)
{
    struct commits *commits = TAKE(*pointer);
    if (!commits)
        return;
    for (size_t i = 0; i < commits->git_dir_count; i++) {
        mem_free(commits->git_dirs[i]->path);
        mem_free(commits->git_dirs[i]->top);
        mem_free(commits->git_dirs[i]);
    }
    for (size_t i = 0; i < commits->quarantine_count; i++)
        quarantine_close(&commits->quarantines[i]);
    mem_free(commits->git_dirs);
    mem_free(commits->quarantines);
    git_record_free(&commits->record);
    table_free(&commits->by_path, NULL);
    table_free(&commits->pointers, NULL);
    git_steps_free(&commits->steps);
    buf_free(&commits->brief);
    buf_free(&commits->full);
    buf_free(&commits->conflicts);
    mem_free(commits);
}

/* What the copy has at an absolute path, and what the host has. 0 is nothing. */
struct types {
    mode_t copy, host;
};

static struct types types_at(const struct commits_root *root, const char *path)
{
    if (strcmp(path, root->host) == 0)
        return (struct types){S_IFDIR, S_IFDIR};
    AUTO_FREE char *parent = path_parent(path);
    AUTO_LAYERED struct layered copy = layered_open(root, parent);
    AUTO_LAYERED struct layered host = layered_open_host(root, parent);
    const char *name = strrchr(path, '/') + 1;
    return (struct types){layered_find(&copy, name).type, layered_find(&host, name).type};
}

static struct types types_in(const struct commits_root *root, const char *path, const char *name)
{
    AUTO_FREE char *file = path_join(path, name);
    return types_at(root, file);
}

/* `name` as seen from `directory`, by spelling. NULL if it has ".." after a name: that may be a
 * link. */
static char *resolve(const char *directory, const char *name)
{
    AUTO_FREE char *path = mem_strdup(name[0] == '/' ? "/" : directory);
    bool has_descended = name[0] == '/';

    for (struct span rest = span_of(name); rest.len;) {
        AUTO_FREE char *part = span_dup(span_take_until(&rest, '/'));
        if (!part[0] || strcmp(part, ".") == 0)
            continue;
        bool is_up = strcmp(part, "..") == 0;
        if (is_up && has_descended)
            return NULL;
        AUTO_FREE char *old = path;
        path = is_up ? path_parent(old) : mem_format("%s/%s", old[1] ? old : "", part);
        has_descended |= !is_up;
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
    const struct commits_root *root = layered_root_of(commits->copy, top);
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
    AUTO_GIT_CONFIG struct git_config config = {0};
    struct error ignored;
    const char *tree = git_config_parse(&config, span_of(text), &ignored)
                           ? git_config_get(&config, "core.worktree")
                           : NULL;
    return tree ? resolve(git_dir->path, tree) : NULL;
}

/* Whether the copy has a working tree at `top` that names the git directory in turn. */
static bool is_named_by(const struct commits *commits, const struct git_dir *git_dir,
                        const char *top)
{
    AUTO_FREE char *named = top ? read_git_file(commits, top) : NULL;
    return git_value_equal(named, git_dir->path);
}

static bool is_sound_worktree(const struct commits *commits, const struct git_dir *git_dir)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    AUTO_FREE char *common = layered_read_text(&copy, "commondir");
    AUTO_FREE char *top = find_top(git_dir, &copy);
    return git_value_equal(common, "../..") && is_named_by(commits, git_dir, top);
}

static bool is_kept(const struct git_dir *git_dir)
{
    return git_dir->fate == FATE_CHANGED || git_dir->fate == FATE_CREATED;
}

/* Git in the sandbox also prunes the worktrees that it cannot see, and those must stay. */
static bool is_removed_worktree(const struct commits *commits, const struct git_dir *git_dir)
{
    const struct commits_root *root =
        git_dir->top ? layered_root_of(commits->copy, git_dir->top) : NULL;
    return git_dir->common != git_dir && is_kept(git_dir->parent) && root &&
           !types_at(root, git_dir->top).copy;
}

static bool has_sound_head(const struct layered *directory)
{
    AUTO_FREE char *head = layered_read_text(directory, "HEAD");
    const char *target = git_ref_target(head);
    return target ? git_is_ref_name(target) : git_is_object_id(span_of(head));
}

static void examine(const struct commits *commits, struct git_dir *git_dir)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    AUTO_LAYERED struct layered host = layered_open_host(git_dir->root, git_dir->path);
    struct types types = types_at(git_dir->root, git_dir->path);
    bool is_linked = git_dir->common != git_dir;

    if (layered_find(&host, "HEAD").type) {
        git_dir->top = find_top(git_dir, &host);
        git_dir->fate = layered_find(&copy, "HEAD").type        ? FATE_CHANGED
                        : is_removed_worktree(commits, git_dir) ? FATE_REMOVED
                                                                : FATE_DELETED;
        return;
    }
    git_dir->top = find_top(git_dir, &copy);
    /* Git is run in the working tree, so the agent may not name one outside the copy. */
    if (git_dir->parent && !is_named_by(commits, git_dir, git_dir->top))
        mem_free(TAKE(git_dir->top));
    bool is_sound = has_sound_head(&copy) && (!types.host || types.host == S_IFDIR) &&
                    (!is_linked || is_sound_worktree(commits, git_dir));
    git_dir->fate = is_sound ? FATE_CREATED : FATE_INVALID;
}

static struct git_dir *get_git_dir(struct commits *commits, const struct commits_root *root,
                                   struct span path, struct git_dir *parent, bool is_linked)
{
    struct git_dir *git_dir = table_get(&commits->by_path, path);
    if (git_dir)
        return git_dir;
    git_dir = *APPEND(commits->git_dirs, commits->git_dir_count) = NEW(struct git_dir);
    *git_dir = (struct git_dir){.path = span_dup(path), .root = root, .parent = parent};
    git_dir->common = is_linked ? parent : git_dir;
    table_put(&commits->by_path, path, git_dir);
    examine(commits, git_dir);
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
            struct types head = types_in(parent->root, directory, "HEAD");
            is_found = head.host == S_IFREG ||
                       (head.copy == S_IFREG && !types_at(parent->root, directory).host);
        }
        if (is_found) {
            *rest = names;
            return get_git_dir(commits, parent->root, prefix, parent, false);
        }
    }
    return NULL;
}

/* The outermost `.git` in `path` under its root; `rest` is what follows it. */
static bool find_dot_git(const struct commits_root *root, const char *path, struct span *prefix,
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
    const struct commits_root *root = layered_root_of(commits->copy, path);
    struct span prefix, rest;

    if (!root || !find_dot_git(root, path, &prefix, &rest))
        return NULL;
    if (!rest.len && !table_get(&commits->by_path, prefix)) {
        struct types types = types_at(root, path);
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

static bool is_git_file(const char *path)
{
    return span_ends_with(span_of(path), SPAN("/.git"));
}

bool commits_add(struct commits *commits, const char *path)
{
    const char *rest = NULL;
    struct git_dir *git_dir = commits_locate(commits, path, &rest);

    if (git_dir) {
        git_dir->is_touched = git_dir->common->is_touched = true;
        return true;
    }
    TRY(is_git_file(path));
    AUTO_FREE char *top = path_parent(path);
    AUTO_FREE char *named = read_git_file(commits, top);
    git_dir = named ? commits_locate(commits, named, &rest) : NULL;
    if (git_dir && !rest[0] && git_dir->parent)
        table_put(&commits->pointers, span_of(path), git_dir);
    return true;
}

static void add_line(const struct commits *commits, const struct git_dir *git_dir, struct buf *out,
                     const char *format, va_list arguments) PRINTF_LIKE(4, 0);

static void add_line(const struct commits *commits, const struct git_dir *git_dir, struct buf *out,
                     const char *format, va_list arguments)
{
    const char *place = git_dir->top ?: git_dir->path, *workspace = commits->copy->roots[0].host;
    AUTO_FREE char *text = NULL;

    buf_add_text(out, "git");
    if (strcmp(place, workspace) != 0) {
        buf_add_text(out, " in ");
        text_add_escaped(
            out, span_of(path_is_within(place, workspace) ? place + strlen(workspace) + 1 : place));
    }
    buf_add_text(out, ": ");
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    text_add_escaped(out, span_of(mem_check(text)));
    buf_add_byte(out, '\n');
}

void commits_say(struct commits *commits, const struct git_dir *git_dir, const char *format, ...)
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

bool commits_is_selected(const struct commits *commits, const char *path)
{
    for (size_t i = 0; commits->options.is_partial && i < commits->options.paths->count; i++) {
        if (path_is_within(path, commits->options.paths->of[i]))
            return true;
    }
    return !commits->options.is_partial;
}

/* An unreadable file counts as one that does not match. */
static bool file_matches(const struct layered *directory, const char *path,
                         const char *const *patterns)
{
    AUTO_FREE char *text = layered_read_text(directory, path);
    TRY(text);
    for (struct span rest = span_of(text); rest.len;) {
        AUTO_FREE char *line = span_dup(span_trim(span_take_until(&rest, '\n')));
        TRY(!line[0] || git_key_matches(line, patterns));
    }
    return true;
}

static bool is_harmless_todo(const struct layered *directory, const char *path)
{
    AUTO_FREE char *text = layered_read_text(directory, path);
    TRY(text);
    for (struct span rest = span_of(text); rest.len;) {
        struct span line = span_trim(span_take_until(&rest, '\n'));
        AUTO_FREE char *command = span_dup(span_take_until(&line, ' '));
        TRY(git_key_matches(command, todo_commands));
    }
    return true;
}

/* `git rebase --continue` runs what these files say, and writes the refs that they name. */
static bool is_harmless_operation(const struct layered *directory)
{
    const struct {
        const char *path;
        const char *const *lines; /* NULL for a to-do list */
    } files[] = {
        {"rebase-merge/git-rebase-todo"},
        {"sequencer/todo"},
        {"rebase-merge/strategy", NAMES("ort", "recursive")},
        {"rebase-merge/head-name", NAMES("refs/heads/*", "detached HEAD")},
        {"rebase-apply/head-name", NAMES("refs/heads/*", "detached HEAD")},
        {"rebase-merge/update-refs", NAMES("refs/heads/*", "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]*")},
        {"rebase-apply/apply-opt", NAMES("")},
        {"sequencer/opts", NAMES("[[]options]", "* = true", "* = false", "mainline = [0-9]")},
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct layered_entry file = layered_find_path(directory, files[i].path);
        if (file.is_own && file.type)
            TRY(files[i].lines ? file_matches(directory, files[i].path, files[i].lines)
                               : is_harmless_todo(directory, files[i].path));
    }
    AUTO_FREE char *options = layered_read_text(directory, "sequencer/opts");
    return options && !strcasestr(options, "strategy");
}

static bool is_not_hex_digit(char c)
{
    return !hex_is_digit(c);
}

static bool add_ids_in(const struct layered *parent, const char *name, struct words *ids,
                       struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_descend(parent, name);
    AUTO_WORDS struct words files = {0};

    TRY(layered_list(&directory, true, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        AUTO_FREE char *text = name[0] || git_key_matches(files.of[i], operation_files)
                                   ? layered_read_text(&directory, files.of[i])
                                   : NULL;
        for (struct span rest = span_of(text);
             span_take_while(&rest, is_not_hex_digit), rest.len;) {
            struct span word = span_take_while(&rest, hex_is_digit);
            if (git_is_object_id(word))
                words_take(ids, span_dup(word));
        }
    }
    return true;
}

bool commits_add_operation_ids(const struct layered *directory, struct words *ids,
                               struct error *err)
{
    for (const char *const *name = operation_directories; *name; name++)
        TRY(add_ids_in(directory, *name, ids, err));
    return add_ids_in(directory, "", ids, err);
}

static bool is_in_guarded_directory(const struct git_dir *git_dir)
{
    AUTO_FREE char *parent = path_parent(git_dir->path);
    return !git_dir->parent && strlen(parent) > strlen(git_dir->root->host) &&
           names_is_guarded(parent + strlen(git_dir->root->host) + 1);
}

/* What needs the record or the options. A parent is settled before what lies in it. */
static void settle(struct commits *commits, struct git_dir *git_dir)
{
    AUTO_LAYERED struct layered copy = layered_open(git_dir->root, git_dir->path);
    const struct git_state *base = table_get(&commits->record, span_of(git_dir->path));
    const struct git_dir *parent = git_dir->parent;
    bool is_linked = git_dir->common != git_dir;

    if (git_dir->fate == FATE_CHANGED && copy.hides_host && base && !base->is_from_copy)
        git_dir->fate = is_linked ? FATE_DELETED : FATE_REPLACED;
    if (parent && !is_kept(parent) && (is_linked || git_dir->fate == FATE_CREATED))
        git_dir->fate = parent->fate == FATE_INVALID ? FATE_INVALID : FATE_DELETED;
    git_dir->runs_program = git_dir->is_touched && !is_harmless_operation(&copy);

    bool is_named = commits_is_selected(commits, git_dir->path) ||
                    (git_dir->top && commits_is_selected(commits, git_dir->top));
    if (is_linked) {
        git_dir->is_selected = git_dir->common->is_selected;
        return;
    }
    /* The workspace may be a linked worktree, whose repository lies elsewhere. */
    is_named |=
        git_dir->root->is_git_dir && commits_is_selected(commits, commits->copy->roots[0].host);
    git_dir->is_selected =
        is_named && (!parent || parent->is_selected || parent->fate != FATE_CREATED);
    if (git_dir->is_selected && git_dir->fate == FATE_CREATED && !commits->options.takes_guarded &&
        is_in_guarded_directory(git_dir)) {
        commits_say(commits, git_dir, "a new repository in a guarded directory needs --guarded");
        commits->summary.guarded++;
        git_dir->is_selected = false;
    }
}

static void compare_repository(struct commits *commits, struct git_dir *common)
{
    struct commits_summary summary = commits->summary;
    size_t steps = commits->steps.count;
    struct error problem;

    if (common->fate == FATE_DELETED && common->is_selected &&
        (!common->parent || is_kept(common->parent)))
        commits_say(commits, common, "the agent deleted the repository; the host's is kept");
    if (!is_kept(common) && common->fate != FATE_REPLACED)
        return;
    if (common->is_selected
            ? commits_merge(commits, common, &problem)
            : common->fate != FATE_CHANGED || commits_merge_config(commits, common, &problem))
        return;
    /* One damaged repository must not keep the user from seeing the rest. */
    git_steps_truncate(&commits->steps, steps);
    commits->summary = summary;
    commits_conflict(commits, common,
                     "cannot take the agent's commits: %s; name files as PATHs to apply them alone",
                     problem.text);
}

bool commits_compare(struct commits *commits, struct error *err)
{
    if (!commits->git_dir_count)
        return true;
    TRY(git_record_load(&commits->record, commits->copy->record, err));
    size_t count = commits->git_dir_count;
    for (size_t i = 0; i < count; i++)
        settle(commits, commits->git_dirs[i]);
    for (size_t i = 0; i < count; i++) {
        struct git_dir *git_dir = commits->git_dirs[i];
        if (git_dir->common == git_dir && git_dir->is_touched)
            compare_repository(commits, git_dir);
    }
    return true;
}

static bool has_entries(const struct commits_root *root, const char *path)
{
    AUTO_LAYERED struct layered directory = layered_open(root, path);
    AUTO_WORDS struct words names = {0};
    struct error ignored;

    if (!layered_list(&directory, false, &names, &ignored))
        return true;
    for (size_t i = 0; i < names.count; i++) {
        if (layered_find(&directory, names.of[i]).type)
            return true;
    }
    return false;
}

/* A `.git` file decides which configuration and hooks git uses in its directory. */
static enum commits_treatment treat_git_file(const struct commits *commits, const char *path)
{
    const struct commits_root *root = layered_root_of(commits->copy, path);
    const struct git_dir *named = table_get(&commits->pointers, span_of(path));
    AUTO_FREE char *top = path_parent(path);
    struct types types = types_at(root, path);

    if (strlen(top) > strlen(root->host) && names_is_guarded(top + strlen(root->host) + 1))
        return COMMITS_GUARDED;
    /* Without it, the directory's files would belong to the repository above. */
    if (!types.copy)
        return strcmp(top, root->host) == 0 || has_entries(root, top) ? COMMITS_GUARDED
                                                                      : COMMITS_ORDINARY;
    bool is_usable = named && (named->fate == FATE_CHANGED ||
                               (named->fate == FATE_CREATED && named->is_selected));
    return is_usable && !types.host ? COMMITS_ORDINARY : COMMITS_GUARDED;
}

/* Git writes through a link, so only what git itself would have made is harmless. */
static bool has_type(const struct git_dir *git_dir, const char *path, mode_t type)
{
    struct types types = types_at(git_dir->root, path);
    return (!types.copy || types.copy == type) && (!types.host || types.host == type);
}

static bool is_leftover(const struct git_dir *git_dir, const char *name)
{
    TRY(git_key_matches(name, leftover_files));
    /* The host's operation counts too: the agent may have finished it, and removed them. */
    for (const char *const *sign = git_operation_names; *sign; sign++) {
        struct types types = types_in(git_dir->root, git_dir->path, *sign);
        TRY(!types.copy && !types.host);
    }
    return true;
}

static enum commits_treatment treat_entry(const struct commits *commits,
                                          const struct git_dir *git_dir, const char *path,
                                          const char *name)
{
    bool is_operation_directory = git_key_matches(name, operation_directories);

    if (!name[0])
        return git_dir->fate == FATE_CREATED ? COMMITS_ORDINARY : COMMITS_SKIP;
    if (git_key_matches(name, own_names) || git_key_matches(name, scratch_files) ||
        is_leftover(git_dir, name))
        return COMMITS_SKIP;
    if (is_operation_directory || git_key_matches(name, operation_files)) {
        if (!git_dir->follows ||
            !has_type(git_dir, path, is_operation_directory ? S_IFDIR : S_IFREG))
            return COMMITS_SKIP;
        /* With a HEAD beside them, these would make a repository of the directory. */
        if (git_key_matches(name, NAMES("*/HEAD", "*/config", "*/commondir", "*/.git")))
            return COMMITS_SKIP;
        return git_dir->runs_program ? COMMITS_GUARDED : COMMITS_ORDINARY;
    }
    if (git_dir->common != git_dir && git_key_matches(name, NAMES("gitdir", "commondir")))
        return is_sound_worktree(commits, git_dir) ? COMMITS_ORDINARY : COMMITS_GUARDED;
    return (git_key_matches(name, plain_files) && has_type(git_dir, path, S_IFREG)) ||
                   (git_key_matches(name, plain_directories) && has_type(git_dir, path, S_IFDIR))
               ? COMMITS_ORDINARY
               : COMMITS_GUARDED;
}

enum commits_treatment commits_treatment(const struct commits *commits, const char *path)
{
    const struct git_dir *git_dir = NULL;
    struct span prefix = span_of(path);

    for (const char *slash; prefix.len && !(git_dir = table_get(&commits->by_path, prefix));) {
        slash = memrchr(path, '/', prefix.len);
        prefix.len = slash ? (size_t)(slash - path) : 0;
    }
    if (!git_dir)
        return treat_git_file(commits, path);
    if (git_dir->fate == FATE_INVALID)
        return COMMITS_GUARDED;
    if (git_dir->fate == FATE_REMOVED)
        return git_dir->is_selected ? COMMITS_ORDINARY : COMMITS_SKIP;
    if (!is_kept(git_dir) || (git_dir->fate == FATE_CREATED && !git_dir->is_selected))
        return COMMITS_SKIP;
    return treat_entry(commits, git_dir, path, path + prefix.len + (path[prefix.len] == '/'));
}

struct commits_summary commits_summarize(const struct commits *commits)
{
    return commits->summary;
}

void commits_describe(const struct commits *commits, bool is_brief, struct buf *out)
{
    buf_add(out, buf_span(is_brief ? &commits->brief : &commits->full));
}

void commits_describe_conflicts(const struct commits *commits, struct buf *out)
{
    buf_add(out, buf_span(&commits->conflicts));
}

/* P8: once a later commit holds the applied files, an undo would leave that commit's reverse. */
static void pin_heads(struct git_steps *steps, const struct words *files)
{
    struct table directories = {0}, git_dirs = {0};

    for (size_t i = 0; i < files->count; i++) {
        AUTO_FREE char *directory = path_parent(files->of[i]);
        AUTO_REPOSITORY struct repository repository = {0};
        /* A directory that is yet to be made is among the files itself. */
        if (!table_put(&directories, span_of(directory), steps) &&
            repository_find(&repository, directory) &&
            !table_put(&git_dirs, span_of(repository.git_dir), steps))
            git_steps_pin_head(steps, &repository);
    }
    table_free(&directories, NULL);
    table_free(&git_dirs, NULL);
}

bool commits_prepare(struct commits *commits, const struct words *files, const char *journal,
                     struct error *err)
{
    if (commits->summary.conflicts)
        return FAIL(err, "%.*s", (int)span_find(buf_span(&commits->conflicts), '\n'),
                    buf_text(&commits->conflicts));
    bool changes_git = commits->steps.count;
    pin_heads(&commits->steps, files);
    if (!commits->steps.count)
        return true;
    TRY(file_make_folder(journal, 0700, err));
    if (!changes_git)
        return git_steps_save(&commits->steps, journal, err);

    AUTO_FREE char *before = path_join(journal, GIT_RECORD_BEFORE);
    AUTO_FREE char *after = path_join(journal, GIT_RECORD_AFTER);
    char *record = (char *)commits->copy->record;
    TRY(git_record_save(&commits->record, after, err));
    if (link(record, before) < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "cannot link %s", before);
    git_steps_add(&commits->steps, &(struct git_step){STEP_RECORD, record, record, .name = record});
    return git_steps_save(&commits->steps, journal, err);
}
