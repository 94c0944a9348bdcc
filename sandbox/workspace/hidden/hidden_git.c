#include "sandbox/workspace/hidden/hidden_git.h"

#include "common/log.h"
#include "common/text.h"
#include "sandbox/control/freeze.h"
#include "sandbox/git/index_edit.h"
#include "sandbox/git/tracked.h"
#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/hidden/ignore_lists.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/hidden/skip_worktree.h"

void hidden_git_announce(const struct plan *plan, const struct strlist *paths)
{
    AUTO_BUF struct buf names = {0};
    hidden_format_paths(&names, plan, paths);
    if (paths->count)
        log_line("until the run ends, git skips %s, outside the sandbox too: it commits no change "
                 "to a hidden or protected file, and refuses a checkout or merge that would "
                 "replace one (--show shows a hidden one)",
                 buf_text(&names));
}

static bool has_live_index(const struct plan *plan, const struct repository *repository)
{
    return plan->guards && guard_record_has_root_over(plan->guards, repository->git_dir) &&
           plan_lets_write(plan, repository->git_dir);
}

/* The git directory whose index has the file, if the agent can write to it; for mem_free. */
static char *find_live_index(const struct plan *plan, const struct hidden_file *file)
{
    AUTO_REPOSITORY struct repository repository = {0};
    bool is_live = file->is_in_index && repository_at(&repository, file->top) &&
                   has_live_index(plan, &repository);
    return is_live ? TAKE(repository.git_dir) : NULL;
}

/* Adds the paths of `git ls-files OPTION` under each read-only mount in a writable tree. */
static void list_protected(const struct plan *plan, const char *option, struct strlist *paths)
{
    for (size_t i = 0; plan->guards && i < plan->mount_count; i++) {
        const struct mount *mount = &plan->mounts[i];
        AUTO_REPOSITORY struct repository repository = {0};
        AUTO_FREE char *parent = path_parent(mount->path);
        if (mount->kind == MOUNT_READ && !strstr(mount->path, "/.git/") &&
            (plan_lets_write(plan, parent) || overlay_holds(plan, parent)) &&
            repository_find(&repository, parent) && has_live_index(plan, &repository))
            tracked_list(&repository, option, mount->path, paths);
    }
}

/*
 * P8: git cannot replace a mount. It would print a warning, go on, and later commit the stand-in as
 * an edit. `added` gets the files that git did not skip before.
 */
static bool skip_tracked(struct hidden *hidden, const struct plan *plan, struct strlist *added,
                         struct error *err)
{
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);
    AUTO_STRLIST struct strlist paths = {0};
    AUTO_STRLIST struct strlist before = hidden->skipped;

    hidden->skipped = (struct strlist){0};
    for (size_t i = 0; files[i]; i++) {
        AUTO_FREE char *git_dir = find_live_index(plan, files[i]);
        if (git_dir)
            STRLIST_ADD(&paths, files[i]->path);
    }
    struct table_cursor cursor = {0};
    for (const struct hidden_file *file; (file = table_next(&hidden->includes, &cursor));) {
        AUTO_FREE char *git_dir =
            hidden_find_mask(plan, file->path) ? find_live_index(plan, file) : NULL;
        if (git_dir)
            STRLIST_ADD(&paths, file->path);
    }
    if (plan->guards)
        strlist_add_all(&paths, (const char *const *)hidden->lists.items);
    strlist_add_all(&paths, (const char *const *)hidden->protected.items);
    if (plan->guards && paths.count && !hidden->state)
        hidden->state = mem_strdup(plan->guards->state);
    hidden->is_index_behind =
        hidden->state && !skip_worktree_for_run(plan->guards, &paths, &hidden->skipped, err);
    for (size_t i = 0; added && i < hidden->skipped.count; i++) {
        const char *path = hidden->skipped.items[i];
        if (hidden_find(hidden, path) && !strlist_has(&before, path))
            STRLIST_ADD(added, path);
    }
    return !hidden->is_index_behind;
}

static void record_untracked(const struct hidden *hidden, const struct plan *plan)
{
    AUTO_FREE const struct hidden_file **files =
        mem_array(hidden->files.count + hidden->includes.count + 1, sizeof files[0]);
    struct table_cursor cursor = {0}, includes = {0};
    size_t count = 0;
    struct error why;

    while ((files[count] = table_next(&hidden->files, &cursor)))
        count++;
    while ((files[count] = table_next(&hidden->includes, &includes)))
        count++;
    if (plan->guards && !index_repair_record(plan->guards, files, &why))
        log_line("warning: after the run, check that git tracks no hidden file: %s", why.text);
}

static bool has_locked_index(const struct hidden *hidden, const struct plan *plan)
{
    struct table_cursor cursor = {0};
    for (const struct hidden_file *file; (file = table_next(&hidden->files, &cursor));) {
        AUTO_FREE char *git_dir = find_live_index(plan, file);
        if (git_dir && index_is_locked(git_dir))
            return true;
    }
    return false;
}

static void skip_tracked_late(struct hidden *hidden, const struct plan *plan)
{
    AUTO_STRLIST struct strlist added = {0};
    struct error why;

    /* The agent's git may have been frozen while it held the lock. Only that case is retried. */
    if (!skip_tracked(hidden, plan, &added, &why) && !has_locked_index(hidden, plan)) {
        log_line("warning: %s", why.text);
        hidden->is_index_behind = false;
    }
    hidden_git_announce(plan, &added);
}

void hidden_git_begin_run(struct hidden *hidden, struct plan *plan, struct job *job)
{
    AUTO_STRLIST struct strlist deleted = {0};
    struct error why;

    if (plan->guards)
        skip_worktree_begin_run(plan->guards, &deleted);
    for (size_t i = 0; i < deleted.count; i++)
        ignore_add_path(&hidden->ignored, deleted.items[i]);
    record_untracked(hidden, plan);
    ignore_add_to_job(job, plan, &hidden->ignored);
    AUTO_STRLIST struct strlist protected = {0};
    list_protected(plan, "--cached", &protected);
    for (size_t i = 0; i < protected.count; i++) {
        /* Leave out a file in a `write` path below the mount, and a submodule. */
        if (!plan_lets_write(plan, protected.items[i]) &&
            !hidden_find(hidden, protected.items[i]) &&
            !S_ISDIR(version_at(protected.items[i]).mode))
            STRLIST_ADD(&hidden->protected, protected.items[i]);
    }
    if (!skip_tracked(hidden, plan, NULL, &why))
        log_line("warning: %s", why.text);
}

void hidden_git_update(struct hidden *hidden, const struct plan *plan, const char *real)
{
    const struct hidden_file *file = hidden_find(hidden, real);
    record_untracked(hidden, plan);
    if ((file && file->is_in_index) != strlist_has(&hidden->skipped, real))
        skip_tracked_late(hidden, plan);
}

void hidden_retry(struct hidden *hidden, const struct plan *plan)
{
    if (!has_locked_index(hidden, plan))
        skip_tracked_late(hidden, plan);
}

/* A stand-in has passed through no filter such as git-crypt's, so git sees it as an edit. */
static bool looks_edited(const struct hidden_file *file, const struct repository *repository)
{
    return !file->is_tracked || tracked_has_filter(repository, file->path);
}

bool hidden_skip_in_copy(const struct hidden *hidden, const struct plan *plan, int init,
                         struct error *err)
{
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);

    for (size_t i = 0; files[i]; i++) {
        AUTO_REPOSITORY struct repository repository = {0};
        if (!files[i]->top || !repository_at(&repository, files[i]->top))
            continue;
        const struct mount *over = plan_mount_over(plan, repository.git_dir);
        AUTO_BUF struct buf word = {0};
        text_add_shell(&word, span_of(files[i]->path));
        /* P8: git cannot set the skip-worktree bit on a file with a conflict. */
        if (files[i]->is_unmerged && over &&
            (over->kind == MOUNT_COPY || plan_lets_write(plan, repository.git_dir)))
            return FAIL(err,
                        "%s has a merge conflict and must be hidden, so git could commit its "
                        "stand-in; resolve the conflict and `git add` it, which lets the "
                        "agent read it, or keep it hidden with `git reset -- %s`. If another run "
                        "is using this repository, end that first",
                        files[i]->path, buf_text(&word));
        if (!over || over->kind != MOUNT_COPY)
            continue;
        TRY(ignore_add_to_copy(plan, init, &repository, files[i], err));
        if (!files[i]->is_in_index || !looks_edited(files[i], &repository))
            continue;
        AUTO_FREE char *root = freezer_root(init);
        TRY(index_skip_in_copy(&repository, root, files[i]->path, err));
    }
    return true;
}

void hidden_review(const struct hidden *hidden, const struct plan *plan)
{
    AUTO_FREE const struct hidden_file **files = hidden_set_list(hidden);
    AUTO_STRLIST struct strlist missing = {0};
    AUTO_BUF struct buf names = {0};

    if (!hidden->began)
        return;
    ignore_review(plan, files, hidden->began);
    /* No bit can keep a checkout from adding a new file to the index, so warn afterwards. */
    AUTO_STRLIST struct strlist deleted = {0};
    list_protected(plan, "--deleted", &deleted);
    for (size_t i = 0; i < deleted.count; i++) {
        if (!strlist_has(&hidden->protected, deleted.items[i]))
            STRLIST_ADD(&missing, deleted.items[i]);
    }
    hidden_format_paths(&names, plan, &missing);
    if (missing.count)
        log_line(
            "warning: git could not make %s in a protected directory, so `git commit -a` would "
            "commit a deletion; `git restore` makes what is missing",
            buf_text(&names));
}
