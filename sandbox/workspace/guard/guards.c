#include "sandbox/workspace/guard/guards.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/writable.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/files/path.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/plan/expose.h"
#include "sandbox/view/git_paths.h"
#include "sandbox/workspace/guard/guard_copy.h"

struct guard_selection {
    struct guard_record *guards;
    struct plan *plan;
    struct guard_record **others; /* runs that have not been reviewed */
    size_t other_count;
    struct strlist removable; /* linked worktrees and their git directories */
    struct table paths;       /* the paths to guard, and whether each is a git config */
    struct strlist order;     /* the same paths */
};

static bool is_config_name(const char *path)
{
    const char *name = basename(path);
    AUTO_FREE char *parent = path_parent(path);

    if (strcmp(name, "config") == 0 || strcmp(name, "config.worktree") == 0)
        return strstr(path, "/.git/") || tree_has(parent, "HEAD") ||
               span_ends_with(span_of(parent), SPAN("/.config/git"));
    /* Any other file in .git that the settings name is an included config. */
    return strcmp(name, ".gitconfig") == 0 ||
           (strcmp(basename(parent), ".git") == 0 && !names_is_guarded(path));
}

static void record_identity(struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    guard->self = file_id_of(guard->path);
    guard->parent = file_id_of(parent);
}

static bool can_be_private(const struct guard *guard)
{
    const struct saved_file *top = saved_tree_find(&guard->host, "");
    return top && !S_ISLNK(top->mode);
}

static bool may_be_tracked(const struct guard *guard)
{
    const struct saved_file *top = saved_tree_find(&guard->host, "");
    return top && S_ISREG(top->mode) && !strstr(guard->path, "/.git/") &&
           strcmp(basename(guard->path), ".git") != 0;
}

/* Makes each of `files` that git tracks GUARD_SHARED, because git unlinks a file to change it. */
static void share_tracked(struct guard_record *guards, struct strlist *files)
{
    for (size_t i = 0; i < files->count; i++) {
        AUTO_REPOSITORY struct repository repository = {0};
        AUTO_STRLIST struct strlist arguments = {0};
        AUTO_STRLIST struct strlist tracked = {0};
        AUTO_FREE char *parent = files->items[i][0] ? path_parent(files->items[i]) : NULL;
        if (!parent || !repository_find(&repository, parent) || !repository.top)
            continue;

        /* Run one git for each repository, and blank out the files that it answers for. */
        STRLIST_ADD(&arguments, "ls-files", "-z", "--");
        for (size_t j = i; j < files->count && arguments.count < 1000; j++) {
            AUTO_REPOSITORY struct repository its = {0};
            if (!path_is_within(files->items[j], repository.top))
                continue;
            AUTO_FREE char *directory = path_parent(files->items[j]);
            if (repository_find(&its, directory) && its.top && !strcmp(its.top, repository.top)) {
                STRLIST_ADD(&arguments, files->items[j] + strlen(repository.top) + 1);
                files->items[j][0] = '\0';
            }
        }
        const struct git_call call = {&repository, (const char *const *)arguments.items};
        git_query_paths(&call, repository.top, &tracked);
        for (size_t j = 0; j < tracked.count; j++) {
            struct guard *guard = guard_record_find(guards, tracked.items[j]);
            if (guard && guard->kind == GUARD_PRIVATE)
                guard->kind = GUARD_SHARED;
        }
    }
}

static void announce_read_only(const struct error *why)
{
    log_line("%s, so it is read-only in the sandbox; --write lets the agent change it", why->text);
}

/* `claude --worktree` works in .claude/worktrees, which must exist to be mounted from the host. */
static bool make_room_for_checkouts(struct plan *plan, const struct guard *guard, struct error *err)
{
    AUTO_FREE char *checkouts = path_join(guard->path, "worktrees");
    AUTO_FREE char *parent = path_parent(guard->path);
    return strcmp(basename(guard->path), ".claude") != 0 || !tree_has(parent, ".git") ||
           !path_is_within(plan->directory, parent) ||
           mountpoints_add(&plan->mountpoints, checkouts, NULL, err);
}

static void add_candidate(struct guard_selection *selection, const char *path, bool is_config)
{
    static bool answers[] = {false, true};
    if (!path_is_within_any(path, &selection->guards->roots) ||
        table_get(&selection->paths, span_of(path)))
        return;
    table_put(&selection->paths, span_of(path), &answers[is_config]);
    STRLIST_ADD(&selection->order, path);
}

/* The host follows links, so this guards each link on the way, and the final target. */
static void add_candidate_with_links(struct guard_selection *selection, const char *path)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(path, &links);
    AUTO_FREE char *end = real ? TAKE(real) : tree_resolve_parent(path);

    for (size_t i = 0; i < links.count; i += 2) {
        add_candidate(selection, links.items[i], false);
        if (strcmp(links.items[i], end) != 0)
            continue;
        /* The link dangles, and the agent could create its target. */
        AUTO_FREE char *parent = path_parent(links.items[i]);
        AUTO_FREE char *target = path_join(parent, links.items[i + 1]);
        mem_free(end);
        end = tree_resolve_parent(target);
    }
    /* Skip the target of a `.git` link: the scan finds the files in that git directory anyway. */
    if (strcmp(basename(path), ".git") != 0 || !links.count || strcmp(end, path) == 0)
        add_candidate(selection, end, is_config_name(path));
}

/* The other run whose agent can have written `path`, or NULL. */
static const struct guard_record *other_writer(const struct guard_selection *selection,
                                               const char *path)
{
    for (size_t i = 0; i < selection->other_count; i++) {
        const struct guard_record *other = selection->others[i];
        const struct guard *guard = guard_record_over(other, path);
        if (path_is_within_any(path, &other->roots) &&
            !(guard &&
              (guard->kind == GUARD_LIVE || (guard_is_in_place(guard) && !guard->is_exposed))))
            return other;
    }
    return NULL;
}

/* Whichever run ends last must restore the user's version, and not the other agent's. */
static void inherit(struct guard_selection *selection, const struct guard_record *other)
{
    for (size_t i = 0; i < other->count; i++) {
        const struct guard *theirs = other->items[i];
        if (theirs->kind != GUARD_SHARED || !plan_lets_write(selection->plan, theirs->path) ||
            guard_record_over(selection->guards, theirs->path))
            continue;
        struct guard *ours = guard_record_add(selection->guards, theirs->path, GUARD_SHARED);
        ours->is_config = theirs->is_config;
        saved_tree_copy(&ours->host, &theirs->host);
    }
}

static bool load_others(struct guard_selection *selection, struct error *err)
{
    AUTO_STRLIST struct strlist directories = {0};
    guard_record_list(selection->guards->state, &directories);
    for (size_t i = 0; i < directories.count; i++) {
        if (strcmp(directories.items[i], selection->guards->directory) == 0)
            continue;
        struct guard_record *other =
            guard_record_load(selection->guards->state, directories.items[i], err);
        TRY(other);
        *APPEND(selection->others, selection->other_count) = other;
    }
    return true;
}

static void add_live(struct guard_selection *selection, const struct strlist *write)
{
    for (size_t i = 0; i < write->count; i++) {
        AUTO_FREE char *real = realpath(write->items[i], NULL);
        if (!real || path_is_within(selection->plan->directory, real) ||
            !(names_is_guarded(real + 1) || path_is_within_any(real, &selection->order)))
            continue;
        guard_record_add(selection->guards, real, GUARD_LIVE);
        /* Git replaces a file by renaming another over it, which a mount would refuse. */
        AUTO_FREE char *parent = path_parent(real);
        struct stat status;
        if (stat(real, &status) == 0 && !S_ISDIR(status.st_mode) &&
            !path_is_within_any(parent, &selection->order) &&
            plan_lets_write(selection->plan, parent) && plan_lets_write(selection->plan, real))
            plan_unmount(selection->plan, real);
    }
}

static void add_fixed(struct guard_selection *selection)
{
    const struct plan *plan = selection->plan;
    for (size_t i = 0; i < plan->mount_count; i++) {
        const char *path = plan->mounts[i].path;
        if (plan->mounts[i].kind == MOUNT_LINK || plan_lets_write(plan, path) ||
            !path_is_within_any(path, &selection->guards->roots))
            continue;
        if (plan->mounts[i].kind == MOUNT_TEXT && !table_get(&selection->paths, span_of(path)))
            continue;
        struct guard *guard = guard_record_add(selection->guards, path, GUARD_FIXED);
        if (!names_is_guarded(basename(path)) || !other_writer(selection, path))
            record_identity(guard);
    }
}

static void add_repositories(struct guard_selection *selection, const struct strlist *repositories)
{
    for (size_t i = 0; i < repositories->count; i++) {
        const char *path = repositories->items[i];
        const struct guard_record *other = other_writer(selection, path);
        if (!path_is_within_any(path, &selection->guards->roots))
            continue;
        if (!other || strlist_has(&other->repositories, path))
            STRLIST_ADD(&selection->guards->repositories, path);

        /* P7: only a linked worktree is removable, and an agent can put a `gitdir` in any other. */
        AUTO_FREE char *common_file = path_join(path, "commondir");
        AUTO_FREE char *common = sysfile_read(common_file);
        if (!common[0] || span_starts_with(SPAN(MOUNTPOINT_COMMONDIR), span_of(common)))
            continue;
        AUTO_FREE char *marker_file = path_join(path, "gitdir");
        AUTO_FREE char *named = sysfile_read(marker_file);
        AUTO_FREE char *marker = path_join(path, named);
        AUTO_FREE char *real = named[0] ? realpath(marker, NULL) : NULL;
        AUTO_FREE char *top = real ? path_parent(real) : NULL;
        if (top && plan_lets_write(selection->plan, top) &&
            !path_is_within(selection->plan->directory, top))
            STRLIST_ADD(&selection->removable, top, path);
    }
}

/* P8: git and package managers remove these whole, which a mount inside would prevent. */
static bool must_be_removable(const struct guard_selection *selection, const char *path)
{
    const char *directory = selection->plan->directory;
    const char *below = path_is_within(path, directory) ? path + strlen(directory) : path;
    AUTO_FREE char *parent = path_parent(path);
    bool is_submodules = strcmp(basename(path), ".git") == 0 && !path_is_within(directory, parent);
    return is_submodules || names_is_in_package(below) ||
           path_is_within_any(path, &selection->removable);
}

/* P7: editors run git all the time, so its directories become mounts, which cannot be renamed. */
static void pin_git_directories(struct plan *plan, const char *path)
{
    AUTO_FREE char *place = path_parent(path);
    for (bool is_top = false; !is_top; *strrchr(place, '/') = '\0') {
        if (plan_lets_write(plan, place) && strcmp(plan_mount_over(plan, place)->path, place) != 0)
            plan_mount_late(plan, MOUNT_WRITE, place, place);
        is_top = !strstr(place, "/.git/");
    }
}

static void make_read_only(struct guard_record *guards, struct plan *plan, const char *path)
{
    expose_protect(plan, path);
    struct guard *guard = guard_record_add(guards, path, GUARD_FIXED);
    saved_tree_free(&guard->host);
    record_identity(guard);
}

/*
 * A settings file of a nested repository is nearly always tracked, and a mount in a directory that
 * can be renamed is no barrier. So such files are shared, without asking git in each repository.
 */
static bool is_settings_file_of_nested(const struct plan *plan, const struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    const struct mount *mount = plan_mount_over(plan, parent);
    return may_be_tracked(guard) && names_is_settings(basename(guard->path)) &&
           !path_is_within(plan->directory, parent) && mount && strcmp(mount->path, parent) != 0 &&
           tree_has(parent, ".git");
}

static void add_guard(struct guard_selection *selection, const char *path, bool is_config,
                      struct strlist *files)
{
    struct guard_record *guards = selection->guards;
    struct plan *plan = selection->plan;
    bool is_named = names_is_guarded(path + 1) || is_config;
    struct error why;

    /* The other agent's settings may name any of the user's files. */
    if (guard_record_over(guards, path) || !plan_lets_write(plan, path) ||
        (!is_named && other_writer(selection, path)))
        return;
    bool holds_workspace = path_is_within(plan->directory, path);
    if (holds_workspace && strcmp(basename(path), ".claude") != 0) {
        make_read_only(guards, plan, path);
        return;
    }
    struct guard *guard = guard_record_add(guards, path, GUARD_SHARED);
    guard->is_config = is_config;
    if (!guard_read_host(guards, plan, guard, &why)) {
        announce_read_only(&why);
        make_read_only(guards, plan, path);
    } else if (can_be_private(guard) && !holds_workspace && !must_be_removable(selection, path) &&
               !is_settings_file_of_nested(plan, guard)) {
        guard->kind = GUARD_PRIVATE;
        if (may_be_tracked(guard))
            STRLIST_ADD(files, path);
    }
}

static bool mount_if_private(struct guard_selection *selection, struct guard *guard,
                             struct error *err)
{
    if (guard->kind != GUARD_PRIVATE)
        return true;
    TRY(make_room_for_checkouts(selection->plan, guard, err) &&
        guard_make_copy(selection->guards, guard, &guard->host, err));
    if (strstr(guard->path, "/.git/"))
        pin_git_directories(selection->plan, guard->path);
    guard_mount_copy(selection->guards, selection->plan, guard);
    if (!other_writer(selection, guard->path))
        record_identity(guard);
    return true;
}

/* P7: a file that another run's agent may have written is not the user's version. */
static void distrust(const struct guard_selection *selection, struct guard *guard)
{
    const struct guard_record *other = other_writer(selection, guard->path);
    if (!other || guard->kind == GUARD_LIVE || guard->kind == GUARD_FIXED)
        return;
    const struct guard *theirs = guard_record_find(other, guard->path);
    saved_tree_copy(&guard->host, theirs ? &theirs->host : &(struct saved_tree){0});
    guard_set_exceptions(&guard->host, guard->path);
}

static bool add_guards(struct guard_selection *selection, const struct strlist *write,
                       const struct fs_scan *scan, struct error *err)
{
    struct guard_record *guards = selection->guards;
    AUTO_STRLIST struct strlist files = {0};

    TRY(load_others(selection, err));
    for (size_t i = 0; i < scan->runnable.count; i++)
        add_candidate_with_links(selection, scan->runnable.items[i]);
    if (selection->order.count > GUARDS_MAX)
        return FAIL(err, "over %d files and directories need guarding; run in a smaller directory",
                    GUARDS_MAX);
    /* Sorted, a directory comes before its contents. */
    strlist_sort(&selection->order);

    add_live(selection, write);
    add_fixed(selection);
    add_repositories(selection, &scan->repositories);
    for (size_t i = 0; i < selection->other_count; i++)
        inherit(selection, selection->others[i]);
    for (size_t i = 0; i < selection->order.count; i++) {
        const char *path = selection->order.items[i];
        add_guard(selection, path, *(bool *)table_get(&selection->paths, span_of(path)), &files);
    }
    share_tracked(guards, &files);
    for (size_t i = 0; i < guards->count; i++) {
        TRY(mount_if_private(selection, guards->items[i], err));
        distrust(selection, guards->items[i]);
    }
    return guard_record_save(guards, err);
}

static void list_own(struct guard_record *guards)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_STRLIST struct strlist paths = {0};

    git_add_named_by_user(&paths, guards->workspace, guards->home);
    if (repository_find(&repository, guards->workspace)) {
        git_add_named(&paths, repository.git_dir, repository.top, guards->home);
        for (const char *const *name = names_git_settings; *name; name++) {
            strlist_take(&paths, path_join(repository.git_dir, *name));
            strlist_take(&paths, path_join(repository.common_dir, *name));
        }
    }
    for (size_t i = 0; i < paths.count; i++)
        strlist_take(&guards->own, tree_resolve(paths.items[i]));
}

void guards_add_hidden(struct guard_record *guards, const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        strlist_take(&guards->hidden, tree_resolve(paths->items[i]));
}

static void selection_free(struct guard_selection *selection)
{
    for (size_t i = 0; i < selection->other_count; i++)
        guard_record_free(&selection->others[i]);
    mem_free(selection->others);
    strlist_free(&selection->removable);
    strlist_free(&selection->order);
    table_free(&selection->paths, NULL);
}

struct guard_record *guards_start(const char *state, struct plan *plan, const struct strlist *roots,
                                  const struct strlist *write, const struct fs_scan *scan,
                                  struct error *err)
{
    AUTO_GUARDS struct guard_record *guards = guard_record_create(state, err);
    AUTO(selection_free) struct guard_selection selection = {guards, plan};
    if (!guards)
        return NULL;
    guards->workspace = mem_strdup(plan->directory);
    guards->home = mem_strdup(plan->home);
    strlist_add_all(&guards->roots, (const char *const *)roots->items);
    list_own(guards);
    guards_find_configs(plan, &scan->repositories, &guards->configs);
    if (!add_guards(&selection, write, scan, err)) {
        guard_record_remove(guards);
        return NULL;
    }
    AUTO_FREE char *configs = path_join(guards->directory, "git");
    plan_mount(plan, MOUNT_WRITE, GUARDS_GIT_DIRECTORY, configs);
    plan->guards = guards;
    return TAKE(guards);
}

/* Whether another run's agent can have written `path`. Its writes look like the user's. */
static bool may_be_other_agents(struct guard_record *guards, const char *path)
{
    AUTO(selection_free) struct guard_selection selection = {guards};
    struct error ignored;
    return !load_others(&selection, &ignored) || other_writer(&selection, path);
}

/* During the run. */

/* The guarded file or directory that `path` is or lies in, for mem_free; or NULL. */
static char *guarded_top(const struct guard_record *guards, const char *path)
{
    const char *root = "";
    for (size_t i = 0; i < guards->roots.count; i++) {
        if (path_is_within(path, guards->roots.items[i]) &&
            strlen(guards->roots.items[i]) > strlen(root))
            root = guards->roots.items[i];
    }
    if (!root[0])
        return NULL;
    /* A root may be a .git directory. */
    const char *below = basename(root);
    if (strcmp(below, ".git") != 0)
        below += strlen(below);
    below = path + (below - root);
    size_t length = names_guarded_length(below);
    AUTO_FREE char *top = span_dup(span_make(path, (size_t)(below - path) + length));
    struct stat status;
    bool is_git_directory =
        strcmp(basename(top), ".git") == 0 && lstat(top, &status) == 0 && S_ISDIR(status.st_mode);
    return length && !is_git_directory ? TAKE(top) : NULL;
}

/* Repeats the plan's mounts at and under `path`. */
static bool mount_again(const struct plan *plan, int init, const char *path, struct error *err)
{
    AUTO_FREE struct mount *mounts = NULL;
    size_t count = 0;
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (path_is_within(plan->mounts[i].path, path))
            *APPEND(mounts, count) = plan->mounts[i];
    }
    return late_mount(init, mounts, count, err);
}

static bool has_changed_copy(const struct guard_record *guards, const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_FREE char *lock = mem_format("%s.lock", private);
    AUTO_STRLIST struct strlist changed = {0};

    REQUIRE(guard->number);
    saved_tree_compare(&guard->given, private, &changed);
    return changed.count > 0 || tree_exists(lock);
}

/* Takes the file at the guard's path as the user's version. */
static bool adopt(struct guard_record *guards, struct plan *plan, struct guard *guard,
                  struct error *err)
{
    AUTO_STRLIST struct strlist files = {0};
    struct error why;

    TRY(!guard->is_config || guard->kind == GUARD_PRIVATE ||
        guard_config_remove_programs(guards, guard, err));
    guard->is_late = true;
    if (!guard_read_host(guards, plan, guard, &why)) {
        if (guard->is_config || !tree_exists(guard->path))
            return FAIL(err, "%s", why.text);
        announce_read_only(&why);
        guard->kind = GUARD_FIXED;
        saved_tree_free(&guard->host);
        record_identity(guard);
        return true;
    }
    if (!can_be_private(guard) || path_is_within(plan->directory, guard->path)) {
        guard->kind = GUARD_SHARED;
        return true;
    }
    guard->kind = GUARD_PRIVATE;
    if (may_be_tracked(guard))
        STRLIST_ADD(&files, guard->path);
    share_tracked(guards, &files);
    if (guard->kind != GUARD_PRIVATE)
        return true;
    record_identity(guard);
    if (!has_changed_copy(guards, guard))
        return make_room_for_checkouts(plan, guard, err) &&
               guard_make_copy(guards, guard, &guard->host, err);
    /* The agent has changed its private copy, so it keeps that copy. */
    if (S_ISDIR(guard->given.files[0].mode) && S_ISDIR(guard->host.files[0].mode))
        guard_copy_follow_all(guards, guard);
    return true;
}

/*
 * P7: a config that the agent could write gets a private copy, but `guard->host` stays the last
 * trusted version. That holds for later versions too: git on the host copies the agent's settings.
 */
static bool cover_exposed_config(struct guard_record *guards, struct guard *guard,
                                 struct error *err)
{
    AUTO_SAVED_TREE struct saved_tree now = {0};

    guard->is_exposed = guard->is_late = true;
    TRY(guard_config_remove_programs(guards, guard, err) &&
        saved_tree_read(&now, guard->path, "", err));
    guard->kind = now.count && S_ISREG(now.files[0].mode) ? GUARD_PRIVATE : GUARD_SHARED;
    if (guard->kind == GUARD_SHARED)
        return true;
    record_identity(guard);
    return has_changed_copy(guards, guard) || guard_make_copy(guards, guard, &now, err);
}

/* Git makes a config from its last version, which the agent could write unless it was private. */
static bool is_author_unknown(const struct guard *guard)
{
    return guard->is_exposed ||
           (guard->is_config && guard->kind != GUARD_PRIVATE && guard->host.count);
}

/* Whether there is a private copy, and it has the same file type as the host's file. */
static bool can_mount_again(const struct guard *guard)
{
    struct stat status;
    return guard->kind == GUARD_PRIVATE && lstat(guard->path, &status) == 0 &&
           S_ISDIR(status.st_mode) == S_ISDIR(guard->given.files[0].mode);
}

bool guards_cover_again(struct guard_record *guards, struct plan *plan, int init, const char *path,
                        bool is_suspect, struct error *err)
{
    struct guard *guard = guard_record_over(guards, path);
    if (!guards || (guard && (guard->kind == GUARD_LIVE || guard_is_in_place(guard))))
        return true;
    AUTO_FREE char *top = guard ? mem_strdup(guard->path) : guarded_top(guards, path);
    if (!top)
        return true;
    /* The agent can rename a directory above a mount, and put files of its own in its place. */
    AUTO_FREE char *parent = path_parent(top);
    if (guard && guard->kind == GUARD_PRIVATE && guard->parent.inode &&
        !file_id_equal(guard->parent, file_id_of(parent))) {
        guard->kind = GUARD_SHARED;
        plan_unmount(plan, top);
        return guard_record_save(guards, err);
    }
    /* A file that the agent has removed is restored at the end, whoever has touched it since. */
    if (guard && guard->kind == GUARD_SHARED && guard->is_exposed &&
        (!guard->is_config || !file_id_of(top).inode))
        return true;
    is_suspect |= may_be_other_agents(guards, top);

    const struct mount *over = plan_mount_over(plan, top);
    bool is_masked =
        over && strcmp(over->path, top) == 0 &&
        (over->kind == MOUNT_TEXT || over->kind == MOUNT_HIDDEN || over->kind == MOUNT_READ);
    /* P7: a mask over a token does not tell who wrote the file, so the review must compare it. */
    if (is_masked && guard && guard->kind == GUARD_SHARED && !names_is_hidden(top))
        return true;
    if (!guard) {
        guard = guard_record_add(guards, top, GUARD_SHARED);
        guard->is_config = is_config_name(top);
        guard_set_exceptions(&guard->host, top);
    }
    if (is_masked || guard->kind == GUARD_FIXED) {
        guard->kind = GUARD_FIXED;
        if (!is_suspect)
            record_identity(guard);
        return guard_record_save(guards, err);
    }

    is_suspect |= is_author_unknown(guard);
    if (is_suspect && guard->is_config)
        TRY(cover_exposed_config(guards, guard, err));
    else if (is_suspect)
        guard->self = (struct file_id){0};
    else if (strcmp(path, top) == 0)
        TRY(adopt(guards, plan, guard, err));
    else /* The rest of the directory may be the agent's. */
        TRY(saved_tree_read(&guard->host, top, path + strlen(top) + 1, err));

    if (guard->kind == GUARD_FIXED) {
        plan_mount_late(plan, MOUNT_READ, top, top);
        return guard_record_save(guards, err) && mount_again(plan, init, top, err);
    }
    bool is_mounted = strcmp(path, top) == 0 && can_mount_again(guard);
    if (!is_mounted) {
        /* The agent can write here from now on, so the end of the run must compare. */
        guard->kind = GUARD_SHARED;
        guard->self = (struct file_id){0};
        if (over && strcmp(over->path, top) == 0)
            plan_unmount(plan, top);
        return guard_record_save(guards, err);
    }
    guard_mount_copy(guards, plan, guard);
    return guard_record_save(guards, err) && mount_again(plan, init, top, err);
}
