#include "sandbox/setup/view.h"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/spawn.h"
#include "common/state.h"
#include "sandbox/files/tree.h"
#include "sandbox/home/home_files.h"
#include "sandbox/home/trust.h"
#include "sandbox/plan/expose.h"
#include "sandbox/view/fs_scan.h"
#include "sandbox/view/git_paths.h"
#include "sandbox/view/git_settings.h"
#include "sandbox/view/system.h"
#include "sandbox/workspace/guard/guards.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/review/guard_review.h"
#include "sandbox/workspace/sibling_files.h"

#define FALLBACK_HOME "/home/agent"

/*
 * The last step of a view: searches all that it shows, hides the credentials in it, and guards what
 * the host will later run in the directories that an agent may write.
 */

/* Each is one of bwrap's mounts. It takes 9,000 words, and slows with each. */
#define CLOSED_MAX 1000

/* False for a mount point (mountpoints.h), which its run removes again. Another user's cannot be
 * read. */
static bool is_lasting_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
           (status.st_mode != MOUNTPOINT_DIRECTORY_MODE ||
            (access(path, R_OK) == 0 && !tree_is_empty(AT_FDCWD, path)));
}

/* `path`, or if directories above it are missing, the topmost of them. */
static char *first_missing(const char *path)
{
    char *place = mem_strdup(path);
    for (;;) {
        AUTO_FREE char *parent = path_parent(place);
        if (strcmp(parent, "/") == 0 || is_lasting_directory(parent))
            return place;
        mem_free(place);
        place = TAKE(parent);
    }
}

/* A path that is missing gets a mount point, or the agent could make it. */
static bool protect(struct plan *plan, const struct strlist *paths, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *place = first_missing(paths->items[i]);
        AUTO_FREE char *parent = path_parent(place);
        AUTO_FREE char *real_parent = realpath(parent, NULL);
        if (real_parent && plan_lets_write(plan, real_parent))
            TRY(mountpoints_add(&plan->mountpoints, place, NULL, err));
        expose_protect(plan, place);
    }
    return true;
}

/*
 * P7: with a commondir of the agent's, git on the host would read the agent's config at once, as
 * for a shell's prompt. Git ignores core.worktree and core.bare beside one, so a git directory of
 * another name, which depends on those, gets no commondir.
 */
static bool protect_commondir(struct plan *plan, const char *git_dir, struct error *err)
{
    if (!git_dir || strcmp(basename(git_dir), ".git") != 0 || !plan_lets_write(plan, git_dir))
        return true;
    AUTO_FREE char *path = path_join(git_dir, "commondir");
    TRY(mountpoints_add(&plan->mountpoints, path, MOUNTPOINT_COMMONDIR, err));
    expose_protect(plan, path);
    return true;
}

struct search {
    struct view *view;
    struct fs_scan *scan;
};

static bool on_directory(void *context, const char *path, int fd, struct error *err)
{
    const struct search *search = context;
    return watcher_directory(search->view->watcher, path, fd, err);
}

static bool on_entry(void *context, const char *directory, int fd, const char *name, unsigned type,
                     struct error *err)
{
    const struct search *search = context;
    const struct remembered *remembered = &search->view->hidden.remembered;
    (void)fd;
    (void)err;
    if (type == DT_DIR || !remembered_has_name(remembered, name))
        return true;
    AUTO_FREE char *path = path_join(directory, name);
    if (remembered_find(remembered, path))
        STRLIST_ADD(&search->scan->hidden, path);
    return true;
}

static bool scan_roots(struct fs_scan *scan, const struct strlist *roots, const char *home,
                       struct error *err)
{
    for (size_t i = 0; i < roots->count; i++)
        TRY(fs_scan_tree(scan, roots->items[i], home, err));
    return true;
}

static bool hide(struct view *view, struct plan *plan, const struct view_spec *spec,
                 const struct fs_scan *scan, struct error *err)
{
    TRY(hidden_cover(&view->hidden, plan, &scan->hidden, err));
    for (size_t i = 0; i < scan->hidden.count; i++) {
        if (!hidden_is_shown(&view->hidden, plan, scan->hidden.items[i]))
            watcher_add_link(view->watcher, scan->hidden.items[i]);
    }
    for (size_t i = 0; i < scan->sockets.count; i++)
        expose_blank(plan, scan->sockets.items[i]);
    if (scan->closed.count > CLOSED_MAX)
        return FAIL(err,
                    "over %d directories, such as %s, cannot be searched for credentials; make "
                    "them readable, or run in a smaller directory",
                    CLOSED_MAX, scan->closed.items[0]);
    for (size_t i = 0; i < scan->closed.count; i++)
        expose_blank(plan, scan->closed.items[i]);
    return protect(plan, &spec->protect, err);
}

/* `readable` lists the directories that were asked for and are not among `view->roots`. */
static bool guard_add(struct view *view, struct plan *plan, const struct view_spec *spec,
                      const struct strlist *readable, struct error *err)
{
    AUTO(fs_scan_free) struct fs_scan scan = {0};
    AUTO_FREE char *state = spec->state ? realpath(spec->state, NULL) : NULL;
    AUTO_FD int lock = -1;
    struct search search = {view, &scan};

    if (!state && view->roots.count)
        return FAIL_ERRNO(err, "cannot use the state directory");
    /* P7: the files that a killed run has changed must not count as the user's. */
    TRY(!state || guard_review_abandoned(state, err));
    TRY(!view->roots.count || (lock = guard_record_lock_all(state, err)) >= 0);

    TRY(spec->workspace != VIEW_WRITE || protect_commondir(plan, view->repository.common_dir, err));
    TRY(view->watcher = watcher_new(err));
    TRY(!state || remembered_load(&view->hidden.remembered, state, err));
    scan = (struct fs_scan){on_directory, on_entry, &search};
    TRY(scan_roots(&scan, &view->roots, plan->home, err));
    TRY(scan_roots(&scan, readable, plan->home, err));
    strlist_add_all(&view->repositories, (const char *const *)scan.repositories.items);
    strlist_add_all(&view->shared, (const char *const *)scan.shared.items);
    guards_find_configs(plan, &scan.repositories, &view->hidden.configs);
    TRY(!state || index_repair_retry(state, plan, err));
    TRY(hide(view, plan, spec, &scan, err));

    if (view->roots.count) {
        view->guards = guards_start(state, plan, &view->roots, &spec->write, &scan, err);
        TRY(view->guards);
        view->guards->plain = scan.plain;
        scan.plain = (struct table){0};
        guards_add_hidden(view->guards, &view->hidden.blank);
        guards_add_hidden(view->guards, &view->hidden.sources);
    }
    guards_mask_configs(view->guards, plan, &scan.repositories);
    return true;
}

char *guard_finish(struct view *view, bool has_run)
{
    if (view->guards && has_run)
        return guard_review_run(view->guards);
    if (view->guards)
        guard_record_remove(view->guards);
    return NULL;
}

/* The earlier steps, which choose what is shown. */

/* The sandbox makes these itself. */
static const char *const own_directories[] = {"/proc", "/dev", PLAN_SESSION_DIRECTORY,
                                              PLAN_PROGRAM_DIRECTORY};

static char *find_home(void)
{
    const char *given = getenv("HOME");
    char *real = given && given[0] == '/' ? realpath(given, NULL) : NULL;
    if (real && strcmp(real, "/") != 0 && !path_is_within(real, "/dev"))
        return real;
    mem_free(real);
    return mem_strdup(FALLBACK_HOME);
}

static bool holds_a_home(const struct plan *plan, const char *directory)
{
    const struct passwd *user = getpwuid(geteuid());
    AUTO_FREE char *listed = user ? realpath(user->pw_dir, NULL) : NULL;
    return path_is_within(plan->home, directory) || (listed && path_is_within(listed, directory));
}

static bool check_shown_path(const char *real, const char *state, struct error *err)
{
    if (state && path_is_within(real, state))
        return FAIL(
            err,
            "%s is in the state directory, which no agent may see; use another directory, or "
            "move the state with --state",
            real);
    for (size_t i = 0; i < COUNT_OF(own_directories); i++) {
        if (path_is_within(own_directories[i], real) ||
            (path_is_within(real, own_directories[i]) && !path_is_within(real, "/dev/shm")))
            return FAIL(err, "%s would cover the sandbox's own %s; name a narrower directory", real,
                        own_directories[i]);
    }
    return true;
}

static bool add_workspace(struct plan *plan, enum view_access access, const char *state,
                          struct error *err)
{
    AUTO_FREE char *here = realpath(".", NULL);
    if (access == VIEW_NONE) {
        plan->directory = mem_strdup(plan->home);
        if (here && !system_has_root(here))
            expose_hide(plan, here);
        return true;
    }
    if (!here)
        return FAIL_ERRNO(err, "cannot use the working directory");
    if (holds_a_home(plan, here))
        return FAIL(err,
                    "the workspace would be %s, with your whole home directory and the keys in it; "
                    "change to a project's directory, or give --workspace none",
                    here);
    TRY(check_shown_path(here, state, err));
    plan_mount(plan, access == VIEW_WRITE ? MOUNT_WRITE : MOUNT_READ, here, here);
    plan->directory = TAKE(here);
    return true;
}

/*
 * Git compares all of a working tree, so what lies around a workspace is shown: read-only, until
 * it becomes a private copy (outer_tree.h). Commits may go to a directory outside the workspace,
 * which `roots` gets.
 */
static bool add_repository(struct repository *repository, struct plan *plan, enum mount_kind kind,
                           const char *state, struct strlist *roots, struct strlist *readable,
                           struct error *err)
{
    struct error ignored;
    if (!git_find_repository(repository, plan->directory))
        return true;
    const char *top = repository->top, *shared = repository->common_dir;
    if (strcmp(top, plan->directory) != 0) {
        /* A repository of dotfiles, or of /etc, is not the project's. */
        if (holds_a_home(plan, top) || system_has_root(top) ||
            !check_shown_path(top, state, &ignored)) {
            repository_free(repository);
            return true;
        }
        plan_mount(plan, MOUNT_READ, top, top);
        STRLIST_ADD(readable, top);
    }
    if (path_is_within(shared, plan->directory))
        return true;
    if (holds_a_home(plan, shared))
        return FAIL(err,
                    "%s/.git names %s as its repository, which holds your home directory; look at "
                    "that file",
                    top, shared);
    TRY(check_shown_path(shared, state, err) && repository_remember(repository, err));
    plan_mount(plan, kind, shared, shared);
    STRLIST_ADD(roots, shared);
    return true;
}

/* `roots` gets the real path of each. */
static bool add_paths(struct plan *plan, const struct strlist *paths, enum mount_kind kind,
                      const char *state, struct strlist *roots, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *real = expose_resolve(plan, paths->items[i], err);
        TRY(real && check_shown_path(real, state, err));
        plan_mount(plan, kind, real, real);
        strlist_take(roots, TAKE(real));
    }
    return true;
}

/* The supervisor starts the other two again, and the next run starts all three. */
static bool add_programs(struct plan *plan, struct error *err)
{
    AUTO_FREE char *self = spawn_own_path(err);
    TRY(self);
    plan_mount(plan, MOUNT_READ, PLAN_PROGRAM, self);
    expose_protect(plan, self);

    for (const char *const *name = (const char *[]){"postern-broker", "postern-proxy", NULL}; *name;
         name++) {
        AUTO_FREE char *path = spawn_locate(*name, err);
        TRY(path);
        expose_protect(plan, path);
    }
    return true;
}

/* bwrap mounts while it can still reach the host's files, so no mount's path may have a link. */
static bool prepare_home(struct view *view, const struct plan *plan, const char *home,
                         struct error *err)
{
    view->home_lock = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (view->home_lock < 0)
        return FAIL_ERRNO(err, "cannot open the home directory %s", home);
    if (flock(view->home_lock, LOCK_EX | LOCK_NB) < 0)
        return FAIL(err, "another run is using the home directory %s; wait, or use another agent",
                    home);
    for (size_t i = 0; i < plan->mount_count; i++) {
        const char *path = plan->mounts[i].path;
        AUTO_FREE char *parent = path_parent(path);
        const struct mount *above = plan_mount_over(plan, parent);
        if (above && strcmp(above->path, plan->home) == 0)
            TRY(home_prepare_path(home, path + strlen(plan->home) + 1, err));
    }
    return true;
}

static bool add_home(struct view *view, struct plan *plan, const struct view_spec *spec,
                     struct error *err)
{
    const struct agent *agent = spec->rules->run_agent;
    struct home_files *files = plan->home_files = view->home_files = NEW(struct home_files);
    AUTO_STRLIST struct strlist hide = {0};
    AUTO_STRLIST struct strlist secrets = {0};

    strlist_add_all(&hide, (const char *const *)spec->hide.items);
    STRLIST_ADD(&hide, spec->state);
    if (agent->sandbox.import_count)
        hidden_list_secrets(spec->rules, &secrets);
    import_read(&files->imported, plan, &agent->sandbox, &hide, &secrets);
    trust_plan(plan, &files->trust_directories);
    if (spec->home) {
        files->is_persistent = true;
        files->applied = mem_format("%s." KEEP_APPLIED "/1", spec->home);
        return file_make_directory(files->applied, STATE_DIRECTORY_MODE, err) &&
               prepare_home(view, plan, spec->home, err);
    }
    TRY(agent->sandbox.home == HOME_PRIVATE ||
        keep_plan(&files->keep, plan, spec->state, agent, err));
    files->applied = files->keep.store ? path_join(files->keep.store, KEEP_APPLIED) : NULL;
    return true;
}

static bool add_requested(struct view *view, struct plan *plan, const struct view_spec *spec,
                          struct strlist *readable, struct error *err)
{
    AUTO_FREE char *state = spec->state ? realpath(spec->state, NULL) : NULL;

    TRY(add_workspace(plan, spec->workspace, state, err));
    if (spec->workspace != VIEW_NONE) {
        bool writes = spec->workspace == VIEW_WRITE;
        struct strlist *roots = writes ? &view->roots : readable;
        STRLIST_ADD(roots, plan->directory);
        TRY(add_repository(&view->repository, plan, writes ? MOUNT_WRITE : MOUNT_READ, state, roots,
                           readable, err));
    }
    return add_paths(plan, &spec->write, MOUNT_WRITE, state, &view->roots, err) &&
           add_paths(plan, &spec->read, MOUNT_READ, state, readable, err);
}

static bool hide_requested(struct plan *plan, const struct view_spec *spec, struct error *err)
{
    TRY(!spec->policy || expose_check_links(plan, spec->policy, err));
    if (spec->state) {
        TRY(expose_check_links(plan, spec->state, err));
        expose_hide(plan, spec->state);
    }
    for (size_t i = 0; i < spec->hide.count; i++) {
        TRY(expose_check_links(plan, spec->hide.items[i], err));
        expose_hide(plan, spec->hide.items[i]);
    }
    return true;
}

bool view_build(struct view *view, struct plan *plan, const struct view_spec *spec,
                struct error *err)
{
    AUTO_STRLIST struct strlist readable = {0};

    plan->home = find_home();
    system_add(plan);
    plan_mount(plan, spec->home ? MOUNT_WRITE : MOUNT_SCRATCH, plan->home, spec->home);
    plan_mount(plan, MOUNT_READ, PLAN_SESSION_DIRECTORY, spec->session);
    TRY(add_requested(view, plan, spec, &readable, err));
    view->path = tools_add(plan, spec->command);
    view->user = system_user_name();
    git_complete_view(plan, &view->repository);
    TRY(git_settings_add(&view->git_files, plan, &view->repository, &spec->hide, err));

    /* From here on the view only narrows. */
    TRY(hide_requested(plan, spec, err));
    system_hide_private(plan);
    TRY(guard_add(view, plan, spec, &readable, err) && add_programs(plan, err));
    git_ignore_checkouts(plan, &view->hidden.ignored);
    sibling_files_forbid(plan);
    expose_drop_needless_links(plan);
    return !spec->rules || add_home(view, plan, spec, err);
}

void view_free(struct view *view)
{
    strlist_free(&view->roots);
    strlist_free(&view->repositories);
    strlist_free(&view->shared);
    guard_record_free(&view->guards);
    watcher_free(view->watcher);
    mem_free(view->path);
    mem_free(view->user);
    strlist_free(&view->git_files);
    repository_free(&view->repository);
    file_close(&view->home_lock);
    home_files_free(view->home_files);
    hidden_free(&view->hidden);
    *view = VIEW_EMPTY;
}
