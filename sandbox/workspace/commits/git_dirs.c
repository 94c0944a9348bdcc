#include "sandbox/workspace/commits/git_dirs.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/files/path_set.h"
#include "sandbox/git/git_config.h"
#include "sandbox/workspace/commits/commits_files.h"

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

/* Resolves by spelling. NULL if ".." follows a name, because that name may be a link. */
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
    AUTO_GIT_CONFIG struct git_config config = {0};
    struct error ignored;
    const char *tree = git_config_parse(&config, span_of(text), &ignored)
                           ? git_config_get(&config, "core.worktree")
                           : NULL;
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

bool git_dir_is_sound_worktree(const struct commits *commits, const struct git_dir *git_dir)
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

static bool has_sound_head(const struct layered *directory)
{
    AUTO_FREE char *head = layered_read_text(directory, "HEAD");
    const char *target = git_ref_target(head);
    return target ? git_is_ref_name(target) : git_is_object_id(span_of(head));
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
    bool is_sound = has_sound_head(&copy) && (!types.host || types.host == S_IFDIR) &&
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

static bool is_git_file(const char *path)
{
    return span_ends_with(span_of(path), SPAN("/.git"));
}

bool git_dirs_add(struct commits *commits, const char *path)
{
    const char *rest = NULL;
    struct git_dir *git_dir = commits_locate(commits, path, &rest);

    if (git_dir) {
        git_dir->is_touched = git_dir->common->is_touched = true;
        return true;
    }
    REQUIRE(is_git_file(path));
    AUTO_FREE char *top = path_parent(path);
    AUTO_FREE char *named = read_git_file(commits, top);
    git_dir = named ? commits_locate(commits, named, &rest) : NULL;
    if (git_dir && !rest[0] && git_dir->parent)
        table_put(&commits->pointers, span_of(path), git_dir);
    return true;
}

bool commits_is_selected(const struct commits *commits, const char *path)
{
    return !commits->options.is_partial || path_is_within_any(path, commits->options.paths);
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
        commits_say(commits, git_dir, "a new repository at a hidden path is never applied");
        return false;
    }
    /* Every `.git` has a guarded name, so only the caller's rules count for it. */
    bool is_top_guarded =
        dot_git && options->protection && options->protection(options->context, dot_git, false);
    if (!(protection || is_top_guarded) || options->takes_guarded)
        return true;
    commits_say(commits, git_dir, "a new repository %s needs --guarded",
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
    git_state_names(base, &copy, &names);
    STRLIST_ADD(&names, "HEAD");
    for (size_t i = 0; i < names.count; i++)
        REQUIRE(git_value_equal(git_state_get(base, names.items[i]),
                                git_state_get(&copy, names.items[i])));
    return true;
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
