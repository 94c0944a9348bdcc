#include "sandbox/setup/protect.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/files/tree.h"
#include "sandbox/plan/expose.h"
#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/guard/guards.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/review/guard_review.h"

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
static bool hold_commondir(struct plan *plan, const char *git_dir, struct error *err)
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

bool guard_add(struct view *view, struct plan *plan, const struct view_spec *spec,
               const struct strlist *readable, struct error *err)
{
    AUTO(fs_scan_free) struct fs_scan scan = {0};
    AUTO_FREE char *state = spec->state ? realpath(spec->state, NULL) : NULL;
    AUTO_FD int lock = -1;
    struct search search = {view, &scan};

    if (!state && view->roots.count)
        return FAIL_ERRNO(err, "cannot use the state directory");
    /* What a killed run has left must not pass for the user's own (P7). */
    TRY(!state || guard_review_abandoned(state, err));
    TRY(!view->roots.count || (lock = guard_record_lock_all(state, err)) >= 0);

    TRY(spec->workspace != VIEW_WRITE || hold_commondir(plan, view->repository.common_dir, err));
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
