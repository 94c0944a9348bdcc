#include "sandbox/workspace/watch/watcher_scan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/path_set.h"
#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/watch/watcher_change.h"
#include "sandbox/workspace/watch/watcher_files.h"
#include "sandbox/workspace/watch/watcher_reasons.h"

/* A scan's own reads would overflow the queue, which holds 16,384 events by default. */
#define DIRECTORIES_PER_READ 512

void watcher_free_directory(void *value)
{
    struct watched_dir *directory = value;
    if (directory)
        mem_free(directory->path);
    mem_free(directory);
}

static struct watched_dir *add_directory(struct watcher *watcher, const char *path, int fd,
                                         bool *is_new, struct error *err)
{
    int wd = inotify_queue_watch_fd(&watcher->events, fd);
    if (wd < 0 && errno == ENOSPC)
        error_format(err,
                     "%s cannot be watched for new credential files: with %zu directories of this "
                     "run, the limit on inotify watches is reached; show fewer directories, or run "
                     "`sudo sysctl fs.inotify.max_user_watches=1048576`",
                     path, watcher->directories.count);
    else if (wd < 0)
        error_format_errno(err, "cannot watch %s for new credential files", path);
    if (wd < 0)
        return NULL;

    struct watched_dir *directory = table_get(&watcher->directories, TABLE_KEY(wd));
    *is_new = !directory || directory->is_outside_roots ||
              directory->has_reads != watcher->events.wants_reads;
    bool is_known = !*is_new && strcmp(directory->path, path) == 0;
    if (!directory) {
        directory = NEW(struct watched_dir);
        table_put(&watcher->directories, TABLE_KEY(wd), directory);
    }
    AUTO_FREE char *old_path = directory->path;
    mem_free(watcher->moved_from);
    watcher->moved_from = *is_new || is_known ? NULL : TAKE(old_path);
    *directory =
        (struct watched_dir){wd, writes_directory(fd), .is_known = is_known,
                             .has_reads = watcher->events.wants_reads, .path = mem_strdup(path)};
    return directory;
}

static const char *root_of(const struct watcher *watcher, const char *path)
{
    for (size_t i = 0; i < watcher->roots.count; i++) {
        if (path_is_within(path, watcher->roots.items[i]))
            return watcher->roots.items[i];
    }
    return NULL;
}

bool watcher_scan_directory(void *context, const char *path, int fd, struct error *err)
{
    struct watcher *watcher = context;
    bool is_new;
    struct watched_dir *directory = add_directory(watcher, path, fd, &is_new, err);
    TRY(directory);
    if (!root_of(watcher, path))
        STRLIST_ADD(&watcher->roots, path);
    directory->root_length = strlen(root_of(watcher, path));
    watcher->scanned = is_new || watcher->moved_from || watcher->is_resyncing ? directory : NULL;
    if (++watcher->visits % DIRECTORIES_PER_READ == 0)
        inotify_queue_read(&watcher->events);
    return true;
}

static bool is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

static bool has_changed_in_gap(const struct watcher *watcher, int fd, const char *name)
{
    struct stat status;
    return fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
           !is_before(status.st_ctim, watcher->events.gap);
}

/* P7: false in doubt. An agent can time an overflow, so a margin applies once the agent runs. */
static bool predates_gap(const struct watcher *watcher, int fd, const char *name)
{
    struct stat status;
    REQUIRE(fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (watcher->has_begun || !status.st_ctim.tv_nsec)
        status.st_ctim.tv_sec += VERSION_CTIME_MARGIN_SECONDS;
    return is_before(status.st_ctim, watcher->events.gap);
}

/*
 * Whether no dropped event can have changed this name. Protecting every file again would run git in
 * every repository, and git's reads would overflow the queue again (P8).
 */
static bool is_untouched(const struct watcher *watcher, int fd, const char *name)
{
    const struct watched_file *entry = watcher_find_entry(watcher, watcher->scanned->wd, name);
    return watcher->is_resyncing && watcher->was_whole && watcher->scanned->is_known &&
           !(entry && entry->is_pending) && predates_gap(watcher, fd, ".") &&
           predates_gap(watcher, fd, name);
}

/* A directory has moved with its watches and mounts. Returns the entry's reasons that are new. */
static unsigned note_new_path(struct watcher *watcher, const char *name, unsigned reasons)
{
    const struct watched_dir *directory = watcher->scanned;
    /* P7: the agent may have filled it under a name that is not guarded. */
    if ((reasons & WATCHER_GUARDED) && watcher->activity.is_uncertain)
        watcher_get_entry(watcher, directory->wd, name)->is_tainted = true;
    /* An overlay's masks stay at the old path. */
    bool is_uncovered =
        overlay_holds(watcher->plan, directory->path) ||
        overlay_holds(watcher->plan, watcher->moved_from) ||
        (!watcher->activity.is_uncertain && !names_kind_in(watcher->moved_from, name));
    return reasons & (WATCHER_COPIED | (is_uncovered ? WATCHER_HIDDEN | WATCHER_CONFIG : 0U));
}

/* P7: a file that was not watched counts as read, unless the sandbox has slept since it came. */
static void note_scanned(struct watcher *watcher, int fd, const char *name, unsigned type)
{
    const struct watched_dir *directory = watcher->scanned;
    unsigned reasons = watcher_find_reasons(watcher, directory, name, type == DT_DIR);
    if (type == DT_LNK && (reasons & WATCHER_HIDDEN)) {
        const struct watched_file *known = watcher_find_entry(watcher, directory->wd, name);
        AUTO_FREE char *path = path_join(directory->path, name);
        watcher_note_link(watcher, path, known && known->is_agents);
    }
    if (reasons && watcher->moved_from && !watcher->is_resyncing)
        reasons = note_new_path(watcher, name, reasons);
    if (!reasons || is_untouched(watcher, fd, name))
        return;

    struct watched_file *entry = watcher_get_entry(watcher, directory->wd, name);
    if (watcher->is_resyncing && !has_changed_in_gap(watcher, fd, name)) {
        reasons &= ~(unsigned)WATCHER_GUARDED;
        if (entry->is_agents)
            return;
    }
    if (entry->is_agents && entry->writers)
        return;
    entry->was_lost_read |= entry->is_pending && entry->history.was_rewritten;
    bool is_read = (entry->is_pending && watcher_was_read(watcher, &entry->history)) ||
                   ((reasons & (WATCHER_HIDDEN | WATCHER_CONFIG)) &&
                    !activity_is_still_asleep(&watcher->activity));
    entry->history = watcher_new_history(watcher, true, is_read);
    entry->is_directory = type == DT_DIR;
    watcher_make_pending(watcher, directory, entry, reasons);
}

static bool on_scanned_entry(void *context, const char *path, int fd, const char *name,
                             unsigned type, struct error *err)
{
    (void)path, (void)err;
    struct watcher *watcher = context;
    struct activity *activity = &watcher->activity;
    const bool was_uncertain = activity->is_uncertain;
    if (!watcher->scanned)
        return true;
    activity->is_uncertain |= activity_has_written(activity, watcher->scanned->key, name);
    note_scanned(watcher, fd, name, type);
    activity->is_uncertain = was_uncertain;
    return true;
}

/* inotify cannot watch a directory that cannot be listed. */
static void mark_closed(struct watcher *watcher, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct table_cursor cursor = {0};
    bool is_watched = false;
    struct stat status;

    for (struct watched_dir *directory; (directory = table_next(&watcher->directories, &cursor));) {
        directory->is_closed |= strcmp(directory->path, parent) == 0;
        is_watched |= strcmp(directory->path, path) == 0;
    }
    /* P7: the user and the agent could both use names in it, or in its subdirectories. */
    if (!is_watched && plan_shows(watcher->plan, path) && access(path, X_OK) == 0 &&
        (access(path, W_OK) == 0 || (stat(path, &status) == 0 && status.st_nlink > 2)))
        error_format(&watcher->failure,
                     "%s cannot be listed, and so cannot be watched for new credential files; make "
                     "it readable with `chmod u+r`",
                     path);
}

void watcher_scan(struct watcher *watcher, const char *path)
{
    AUTO(fs_scan_free)
    struct fs_scan scan = {watcher_scan_directory, on_scanned_entry, watcher};
    struct error err;
    if (!fs_scan_tree(&scan, path, watcher->plan->home, &err))
        watcher->failure = err;
    watcher->scanned_at = clock_steady();
    for (size_t i = 0; i < scan.closed.count; i++)
        mark_closed(watcher, scan.closed.items[i]);
}

/* Finds two cases that a scan misses: a file outside the roots, and a mounted file that is gone. */
static void recheck(struct watcher *watcher, const struct table *directories, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    const struct watched_dir *directory = table_get(directories, span_of(parent));
    if (!directory || !has_changed_in_gap(watcher, AT_FDCWD, parent))
        return;
    const char *name = basename(path);
    const struct watched_file *entry = watcher_find_entry(watcher, directory->wd, name);
    unsigned reasons = watcher_find_reasons(watcher, directory, name, false);
    bool is_there = faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    bool has_gone = !is_there && (reasons & WATCHER_MOUNTED) && !(entry && entry->is_removed);

    if ((reasons & WATCHER_HIDDEN) && (has_gone || (is_there && directory->is_outside_roots))) {
        watcher_note_arrival(
            watcher, directory, name, IN_CREATE,
            watcher_new_history(watcher, true, !activity_is_still_asleep(&watcher->activity)));
        watcher_find_entry(watcher, directory->wd, name)->is_removed = has_gone;
    }
}

/* P7: a file that was unprotected while events were dropped counts as read, even if it is gone. */
static void assume_reads(struct watcher *watcher)
{
    struct table_cursor cursor = {0};
    for (struct watched_file *entry; (entry = table_next(&watcher->entries, &cursor));) {
        struct file_history *history = &entry->history;
        history->was_read = history->was_rewritten = history->is_suspect = true;
        history->has_content |= history->awaits_creator || history->has_creator_open;
    }
    struct span rest = buf_span(&watcher->events.arrivals);
    for (const struct inotify_event *event; (event = inotify_queue_next(&rest));) {
        const struct watched_dir *in = table_get(&watcher->directories, TABLE_KEY(event->wd));
        unsigned reasons =
            in ? watcher_find_reasons(watcher, in, event->name, event->mask & IN_ISDIR) : 0;
        if (!(reasons & WATCHER_HIDDEN))
            continue;
        struct watched_file *entry = watcher_get_entry(watcher, in->wd, event->name);
        entry->is_agents = false;
        entry->history = watcher_new_history(watcher, true, true);
        /* Two versions may have come in a row, and inotify merges their events. */
        entry->history.was_rewritten = true;
        watcher_make_pending(watcher, in, entry, reasons);
    }

    cursor = (struct table_cursor){0};
    for (const struct watched_dir *each; watcher->events.lacks_arrivals && !watcher->unknown &&
                                         (each = table_next(&watcher->directories, &cursor));) {
        if (access(each->path, F_OK) == 0 && !predates_gap(watcher, AT_FDCWD, each->path))
            watcher->unknown = mem_strdup(each->path);
    }
}

void watcher_resync(struct watcher *watcher)
{
    watcher->needs_resync = false;
    watcher->was_whole = !watcher->failure.text[0];
    watcher->failure.text[0] = '\0';
    watcher->is_resyncing = watcher->is_stale = true;
    watcher->activity.was_asleep &= !watcher->ran_in_gap && watcher->was_whole;
    watcher->activity.is_uncertain = !activity_is_still_asleep(&watcher->activity);
    watcher->is_suspect |= watcher->activity.is_uncertain;
    if (watcher->ran_in_gap)
        assume_reads(watcher);
    watcher->ran_in_gap = false;
    for (size_t i = 0; i < watcher->roots.count; i++)
        watcher_scan(watcher, watcher->roots.items[i]);

    struct table_cursor cursor = {0};
    AUTO_PATH_TABLE struct table by_path = {0};
    for (struct watched_dir *each; (each = table_next(&watcher->directories, &cursor));)
        table_put(&by_path, span_of(each->path), each);
    cursor = (struct table_cursor){0};
    for (const char *path; (path = table_next(&watcher->listed, &cursor));)
        recheck(watcher, &by_path, path);
    for (size_t i = 0; i < watcher->plan->mount_count; i++) {
        if (watcher->plan->mounts[i].kind == MOUNT_TEXT)
            recheck(watcher, &by_path, watcher->plan->mounts[i].path);
    }
    watcher->is_resyncing = false;
    inotify_queue_end_gap(&watcher->events);
}

bool watcher_add_listed(struct watcher *watcher, const char *given, struct error *err)
{
    AUTO_FREE char *given_parent = path_parent(given);
    AUTO_FREE char *real_parent = realpath(given_parent, NULL);
    char *path = realpath(given, NULL) ?: path_join(real_parent ?: given_parent, basename(given));
    mem_free(table_put(&watcher->listed, span_of(path), path));

    AUTO_FREE char *parent = path_parent(path);
    if (root_of(watcher, parent) || !plan_shows(watcher->plan, parent))
        return true;
    AUTO_FD int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_new;
    if (fd < 0)
        return true;
    struct watched_dir *directory = add_directory(watcher, parent, fd, &is_new, err);
    TRY(directory);
    directory->is_outside_roots = true;
    return true;
}

bool watcher_watch_reads(struct watcher *watcher, struct error *err)
{
    struct table_cursor cursor = {0};
    watcher->events.wants_reads = true;
    for (struct watched_dir *each; (each = table_next(&watcher->directories, &cursor));) {
        int wd = inotify_queue_watch(&watcher->events, each->path);
        each->has_reads = wd == each->wd;
        /* A directory that has moved or gone has an event in its parent, which leads to a scan. */
        bool has_left = wd >= 0 || errno == ENOENT || errno == ENOTDIR;
        if (!each->has_reads && (!has_left || strlen(each->path) == each->root_length))
            return FAIL(err, "%s changed while the run was starting; run the command again",
                        each->path);
    }
    return true;
}
