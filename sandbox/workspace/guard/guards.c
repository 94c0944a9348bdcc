/* Chooses a guard for each path at the start of a run. */
#include "sandbox/workspace/guard/guards_internal.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/writable.h"
#include "sandbox/git/git_run.h"
#include "sandbox/plan/expose.h"
#include "sandbox/util/sysfile.h"
#include "sandbox/view/git_paths.h"

struct start {
    struct guard_record *guards;
    struct plan *plan;
    struct guard_record **others; /* runs that have not been reviewed */
    size_t other_count;
    struct strlist removable; /* linked worktrees and their git directories */
    struct table paths;       /* what is to be guarded, and whether as a git config */
    struct strlist order;     /* the same paths */
};

/* `path` with the links on its way resolved as far as it exists, and a last one left as it is. */
/* NOLINTNEXTLINE(misc-no-recursion): the path gets shorter. */
static char *resolve_parent(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *real = realpath(parent, NULL) ?: resolve_parent(parent);
    const char *name = basename(path);
    if (strcmp(name, "..") == 0)
        return path_parent(real);
    return !name[0] || strcmp(name, ".") == 0 ? TAKE(real)
                                              : mem_format("%s/%s", real[1] ? real : "", name);
}

static void want(struct start *start, const char *path, bool is_config)
{
    static bool answers[] = {false, true};
    if (!guard_record_has_root_over(start->guards, path) || table_get(&start->paths, span_of(path)))
        return;
    table_put(&start->paths, span_of(path), &answers[is_config]);
    STRLIST_ADD(&start->order, path);
}

/* The host follows links, so each on the way is guarded, and so is the place that they lead to. */
static void want_with_links(struct start *start, const char *path)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(path, &links);
    AUTO_FREE char *end = real ? TAKE(real) : resolve_parent(path);

    for (size_t i = 0; i < links.count; i += 2) {
        want(start, links.items[i], false);
        if (strcmp(links.items[i], end) != 0)
            continue;
        /* It leads to something that the agent could make. */
        AUTO_FREE char *parent = path_parent(links.items[i]);
        AUTO_FREE char *target = path_join(parent, links.items[i + 1]);
        mem_free(end);
        end = resolve_parent(target);
    }
    /* A `.git` that links to a git directory: the files in it are found by themselves. */
    if (strcmp(basename(path), ".git") != 0 || !links.count || strcmp(end, path) == 0)
        want(start, end, guard_is_config_name(path));
}

/* The other run that can have written what is at `path`, or NULL. */
static const struct guard_record *other_writer(const struct start *start, const char *path)
{
    for (size_t i = 0; i < start->other_count; i++) {
        const struct guard_record *other = start->others[i];
        const struct guard *guard = guard_record_over(other, path);
        if (guard_record_has_root_over(other, path) &&
            !(guard &&
              (guard->kind == GUARD_LIVE || (guard_is_in_place(guard) && !guard->is_exposed))))
            return other;
    }
    return NULL;
}

/* Whichever run ends last must put back the user's version, and not the other agent's. */
static void inherit(struct start *start, const struct guard_record *other)
{
    for (size_t i = 0; i < other->count; i++) {
        const struct guard *theirs = other->items[i];
        if (theirs->kind != GUARD_SHARED || !plan_lets_write(start->plan, theirs->path) ||
            guard_record_over(start->guards, theirs->path))
            continue;
        struct guard *ours = guard_record_add(start->guards, theirs->path, GUARD_SHARED);
        ours->is_config = theirs->is_config;
        saved_copy(&ours->host, &theirs->host);
    }
}

static bool load_others(struct start *start, struct error *err)
{
    AUTO_STRLIST struct strlist directories = {0};
    guard_record_list(start->guards->state, &directories);
    for (size_t i = 0; i < directories.count; i++) {
        if (strcmp(directories.items[i], start->guards->directory) == 0)
            continue;
        struct guard_record *other =
            guard_record_load(start->guards->state, directories.items[i], err);
        TRY(other);
        *APPEND(start->others, start->other_count) = other;
    }
    return true;
}

static bool is_in_wanted(const struct start *start, const char *path)
{
    for (size_t i = 0; i < start->order.count; i++) {
        if (path_is_within(path, start->order.items[i]))
            return true;
    }
    return false;
}

static void add_live(struct start *start, const struct strlist *write)
{
    for (size_t i = 0; i < write->count; i++) {
        AUTO_FREE char *real = realpath(write->items[i], NULL);
        if (!real || path_is_within(start->plan->directory, real) ||
            !(names_is_guarded(real + 1) || is_in_wanted(start, real)))
            continue;
        guard_record_add(start->guards, real, GUARD_LIVE);
        /* Git replaces a file by renaming another over it, which a mount would refuse. */
        AUTO_FREE char *parent = path_parent(real);
        struct stat status;
        if (stat(real, &status) == 0 && !S_ISDIR(status.st_mode) && !is_in_wanted(start, parent) &&
            plan_lets_write(start->plan, parent) && plan_lets_write(start->plan, real))
            plan_unmount(start->plan, real);
    }
}

static void add_fixed(struct start *start)
{
    const struct plan *plan = start->plan;
    for (size_t i = 0; i < plan->mount_count; i++) {
        const char *path = plan->mounts[i].path;
        if (plan->mounts[i].kind == MOUNT_LINK || plan_lets_write(plan, path) ||
            !guard_record_has_root_over(start->guards, path))
            continue;
        if (plan->mounts[i].kind == MOUNT_TEXT && !table_get(&start->paths, span_of(path)))
            continue;
        struct guard *guard = guard_record_add(start->guards, path, GUARD_FIXED);
        if (!names_is_guarded(basename(path)) || !other_writer(start, path))
            guard_note_cover(guard);
    }
}

static void add_repositories(struct start *start, const struct strlist *repositories)
{
    for (size_t i = 0; i < repositories->count; i++) {
        const char *path = repositories->items[i];
        const struct guard_record *other = other_writer(start, path);
        if (!guard_record_has_root_over(start->guards, path))
            continue;
        if (!other || strlist_has(&other->repositories, path))
            STRLIST_ADD(&start->guards->repositories, path);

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
        if (top && plan_lets_write(start->plan, top) &&
            !path_is_within(start->plan->directory, top))
            STRLIST_ADD(&start->removable, top, path);
    }
}

/* Git and package managers remove these whole, which they could not with a mount inside (P8). */
static bool must_be_removable(const struct start *start, const char *path)
{
    const char *directory = start->plan->directory;
    const char *below = path_is_within(path, directory) ? path + strlen(directory) : path;
    AUTO_FREE char *parent = path_parent(path);
    bool is_submodules = strcmp(basename(path), ".git") == 0 && !path_is_within(directory, parent);
    if (is_submodules || names_is_in_package(below))
        return true;
    for (size_t i = 0; i < start->removable.count; i++) {
        if (path_is_within(path, start->removable.items[i]))
            return true;
    }
    return false;
}

/* A mount cannot be renamed. Editors run git all the time, so its directories must stay put. */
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
    saved_free(&guard->host);
    guard_note_cover(guard);
}

/*
 * Such a file is nearly always tracked, and a mount in a directory that can be renamed is no
 * barrier. So it is not worth a git process for each repository to find the others.
 */
static bool is_settings_file_of_nested(const struct plan *plan, const struct guard *guard)
{
    AUTO_FREE char *parent = path_parent(guard->path);
    AUTO_FREE char *marker = path_join(parent, ".git");
    const struct mount *mount = plan_mount_over(plan, parent);
    return guard_may_be_tracked(guard) && names_is_settings(basename(guard->path)) &&
           !path_is_within(plan->directory, parent) && mount && strcmp(mount->path, parent) != 0 &&
           access(marker, F_OK) == 0;
}

static void add_guard(struct start *start, const char *path, bool is_config, struct strlist *files)
{
    struct guard_record *guards = start->guards;
    struct plan *plan = start->plan;
    bool is_named = names_is_guarded(path + 1) || is_config;
    struct error why;

    /* The other agent's settings may name any of the user's files. */
    if (guard_record_over(guards, path) || !plan_lets_write(plan, path) ||
        (!is_named && other_writer(start, path)))
        return;
    bool holds_workspace = path_is_within(plan->directory, path);
    if (holds_workspace && strcmp(basename(path), ".claude") != 0) {
        make_read_only(guards, plan, path);
        return;
    }
    struct guard *guard = guard_record_add(guards, path, GUARD_SHARED);
    guard->is_config = is_config;
    if (!guard_read_host(guards, plan, guard, &why)) {
        guard_announce_read_only(&why);
        make_read_only(guards, plan, path);
    } else if (guard_can_be_private(guard) && !holds_workspace && !must_be_removable(start, path) &&
               !is_settings_file_of_nested(plan, guard)) {
        guard->kind = GUARD_PRIVATE;
        if (guard_may_be_tracked(guard))
            STRLIST_ADD(files, path);
    }
}

static bool cover(struct start *start, struct guard *guard, struct error *err)
{
    if (guard->kind != GUARD_PRIVATE)
        return true;
    TRY(guard_make_room_for_checkouts(start->plan, guard, err) &&
        guard_make_copy(start->guards, guard, &guard->host, err));
    if (strstr(guard->path, "/.git/"))
        pin_git_directories(start->plan, guard->path);
    guard_mount_copy(start->guards, start->plan, guard);
    if (!other_writer(start, guard->path))
        guard_note_cover(guard);
    return true;
}

/* What another run's agent may have written is not the user's version. */
static void distrust(const struct start *start, struct guard *guard)
{
    const struct guard_record *other = other_writer(start, guard->path);
    if (!other || guard->kind == GUARD_LIVE || guard->kind == GUARD_FIXED)
        return;
    const struct guard *theirs = table_get(&other->by_path, span_of(guard->path));
    saved_copy(&guard->host, theirs ? &theirs->host : &(struct saved){0});
    guard_set_exceptions(&guard->host, guard->path);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool add_guards(struct start *start, const struct strlist *write,
                       const struct fs_scan *survey, struct error *err)
{
    struct guard_record *guards = start->guards;
    AUTO_STRLIST struct strlist files = {0};

    TRY(load_others(start, err));
    for (size_t i = 0; i < survey->runnable.count; i++)
        want_with_links(start, survey->runnable.items[i]);
    if (start->order.count > GUARDS_MAX)
        return FAIL(err, "over %d files and directories need guarding; run in a smaller directory",
                    GUARDS_MAX);
    /* A directory comes before what is in it. */
    if (start->order.count)
        qsort(start->order.items, start->order.count, sizeof *start->order.items, compare_paths);

    add_live(start, write);
    add_fixed(start);
    add_repositories(start, &survey->repositories);
    for (size_t i = 0; i < start->other_count; i++)
        inherit(start, start->others[i]);
    for (size_t i = 0; i < start->order.count; i++) {
        const char *path = start->order.items[i];
        add_guard(start, path, *(bool *)table_get(&start->paths, span_of(path)), &files);
    }
    guard_share_tracked(guards, &files);
    for (size_t i = 0; i < guards->count; i++) {
        TRY(cover(start, guards->items[i], err));
        distrust(start, guards->items[i]);
    }
    return guard_record_save(guards, err);
}

static void list_own(struct guard_record *guards)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_STRLIST struct strlist paths = {0};

    git_add_named_by_user(&paths, guards->workspace, guards->home);
    if (repository_find(&repository, guards->workspace)) {
        git_add_named_for(&paths, repository.git_dir, repository.top, guards->home);
        for (const char *const *name = names_git_settings; *name; name++) {
            strlist_take(&paths, path_join(repository.git_dir, *name));
            strlist_take(&paths, path_join(repository.common_dir, *name));
        }
    }
    for (size_t i = 0; i < paths.count; i++)
        strlist_take(&guards->own,
                     realpath(paths.items[i], NULL) ?: resolve_parent(paths.items[i]));
}

void guards_add_hidden(struct guard_record *guards, const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++)
        strlist_take(&guards->hidden,
                     realpath(paths->items[i], NULL) ?: resolve_parent(paths->items[i]));
}

static void start_free(struct start *start)
{
    for (size_t i = 0; i < start->other_count; i++)
        guard_record_free(&start->others[i]);
    mem_free(start->others);
    strlist_free(&start->removable);
    strlist_free(&start->order);
    table_free(&start->paths, NULL);
}

struct guard_record *guards_start(const char *state, struct plan *plan, const struct strlist *roots,
                                  const struct strlist *write, const struct fs_scan *survey,
                                  struct error *err)
{
    AUTO_GUARDS struct guard_record *guards = guard_record_create(state, err);
    AUTO(start_free) struct start start = {guards, plan};
    if (!guards)
        return NULL;
    guards->workspace = mem_strdup(plan->directory);
    guards->home = mem_strdup(plan->home);
    strlist_add_all(&guards->roots, (const char *const *)roots->items);
    list_own(guards);
    guards_find_configs(plan, &survey->repositories, &guards->configs);
    if (!add_guards(&start, write, survey, err)) {
        guard_record_remove(guards);
        return NULL;
    }
    AUTO_FREE char *configs = path_join(guards->directory, "git");
    plan_mount(plan, MOUNT_WRITE, GUARDS_GIT_DIRECTORY, configs);
    plan->guards = guards;
    return TAKE(guards);
}

bool guard_may_be_other_agents(struct guard_record *guards, const char *path)
{
    AUTO(start_free) struct start start = {guards};
    struct error ignored;
    return !load_others(&start, &ignored) || other_writer(&start, path);
}
