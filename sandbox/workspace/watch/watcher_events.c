#include "sandbox/workspace/watch/watcher_events.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/writable.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/guard/guard_copy.h"
#include "sandbox/workspace/watch/watcher_change.h"

/* A scan's own reads would overflow the queue, which holds 16,384 events by default. */
#define DIRECTORIES_PER_READ 512

/* Events. */

static void record_departure(const struct watcher *watcher, struct watched_file *entry)
{
    entry->was_lost |= entry->is_pending && entry->history.has_content;
    entry->was_lost_read |= entry->is_pending && watcher_was_read(watcher, &entry->history);
    entry->history.has_content = false;
    entry->is_agents = false;
    entry->writers = 0;
}

static void remember_as_recent(struct watcher *watcher, struct watched_file *entry)
{
    struct watched_name *oldest = &watcher->recent[watcher->recent_count++ % RECENT_MAX];
    struct watched_file *dropped = table_get(&watcher->entries, watcher_key_span(oldest));
    if (dropped != entry)
        watcher_drop_if_idle(watcher, dropped);
    *oldest = entry->key;
    entry->is_followed = true;
}

/* A file or directory has appeared under this name, with this history. */
static void record_arrival(struct watcher *watcher, const struct watched_dir *directory,
                           const char *name, uint32_t mask, struct file_history history)
{
    unsigned reasons = watcher_find_reasons(watcher, directory, name, mask & IN_ISDIR);
    struct watched_file *entry = watcher_get_entry(watcher, directory->wd, name);

    entry->is_removed = false;
    /* P7: only an announced result proves that the file is the agent's: a failed call marks too. */
    if (entry->expects & mask) {
        entry->expects = 0;
        entry->is_agents = true;
        entry->is_tainted |= (reasons & WATCHER_GUARDED) != 0;
        entry->is_followed = entry->is_pending;
        return;
    }
    record_departure(watcher, entry);
    entry->is_directory = mask & IN_ISDIR;
    entry->history = history;
    watcher_make_pending(watcher, directory, entry, reasons);
    if (!entry->is_pending)
        remember_as_recent(watcher, entry);
}

static void record_read(struct watcher *watcher, struct watched_file *entry, uint32_t mask)
{
    struct file_history *history = &entry->history;
    history->is_suspect |= watcher->activity.is_uncertain;
    if ((mask & IN_OPEN) && history->awaits_creator) {
        history->awaits_creator = false;
        history->has_creator_open = true;
        return;
    }
    /* Init may open a file for a thread that sleeps. */
    if ((watcher->activity.was_frozen || !watcher->activity.is_uncertain) &&
        activity_was_asleep(&watcher->activity))
        return;
    /*
     * A file can be mapped without a read event. So an open is harmless only if it is followed by a
     * write, and only if it cannot be the agent's.
     */
    history->was_read |=
        !(mask & IN_OPEN) || history->is_open_unused || watcher->activity.is_uncertain;
    history->is_open_unused = true;
    /* A file that was linked here has content, though nobody has written to it. */
    history->has_content |= (mask & IN_ACCESS) || history->has_creator_open;
}

static void record_write(struct watcher *watcher, const struct watched_dir *directory,
                         const char *name, struct watched_file *entry)
{
    if (entry && entry->is_followed) {
        struct file_history *history = &entry->history;
        history->was_rewritten |= history->has_content && history->was_read;
        history->has_content = true;
        history->is_open_unused &= history->has_creator_open;
        history->is_suspect |= watcher->activity.is_uncertain;
    }
    unsigned reasons = watcher_find_reasons(watcher, directory, name, false);
    /* Init also announces calls on a former link target, which stops being the agent's here. */
    if (!reasons && entry)
        entry->is_agents &= entry->writers > 0;
    /* A file that is written in place keeps its mount. */
    if (!reasons || ((reasons & WATCHER_MOUNTED) && !(entry && entry->is_agents)))
        return;

    entry = watcher_get_entry(watcher, directory->wd, name);
    if (!entry->is_pending)
        entry->history = watcher_new_history(watcher, true, false);
    entry->is_modified = reasons & WATCHER_GUARDED;
    entry->is_tainted |= entry->is_modified && (entry->writers || watcher->activity.is_uncertain) &&
                         plan_lets_write(watcher->plan, directory->path);
    entry->is_agents &= entry->writers > 0;
    /* Setting a file's time raises this event too, so a guarded file waits for its close. */
    if (!entry->writers)
        watcher_make_pending(watcher, directory, entry, reasons & ~(unsigned)WATCHER_GUARDED);
}

static void record_close(struct watcher *watcher, const struct watched_dir *directory,
                         struct watched_file *entry)
{
    entry->history.has_creator_open = false;
    /* A write to a mapping has no event of its own. */
    entry->is_tainted |= entry->may_have_writers;
    /* inotify merges two closes in a row, so the count may stay too high. */
    if (entry->writers && --entry->writers)
        watcher_ask_for_lease(watcher, entry);
    if (!entry->is_modified)
        return;
    entry->is_modified = false;
    unsigned reasons = watcher_find_reasons(watcher, directory, entry->key.name, false);
    watcher_make_pending(watcher, directory, entry, reasons & WATCHER_GUARDED);
}

static void record_open_while_busy(struct watcher *watcher, const struct watched_dir *directory,
                                   const char *name)
{
    const unsigned reasons = watcher_find_reasons(watcher, directory, name, false);
    if (!(reasons & WATCHER_GUARDED) || (reasons & WATCHER_MOUNTED))
        return;
    struct watched_file *entry = watcher_get_entry(watcher, directory->wd, name);
    entry->may_have_writers = true;
    entry->was_reopened = true;
    watcher_ask_for_lease(watcher, entry);
}

static bool is_in_copy(const struct watcher *watcher, const struct watched_dir *directory,
                       const char *name)
{
    AUTO_FREE char *path = path_join(directory->path, name);
    return guard_copy_has(watcher->plan->guards, path);
}

static void record_move_from(struct watcher *watcher, const struct watched_dir *directory,
                             const struct inotify_event *event, struct watched_file *entry)
{
    const unsigned reasons = watcher_find_reasons(watcher, directory, event->name, false);
    watcher->move.cookie = event->cookie;
    watcher_set_key(&watcher->move.from, event->wd, event->name);
    watcher->move.was_lost_read = entry && entry->was_lost_read;
    /* P7: reads of an ordinary file are not tracked, so assume that it was read. */
    watcher->move.history =
        entry && entry->is_followed
            ? entry->history
            : watcher_new_history(watcher, true, !(reasons & (WATCHER_HIDDEN | WATCHER_MOUNTED)));
    /* The agent cannot reach this file, but it may have read its private copy. */
    if (reasons & WATCHER_COPIED)
        watcher->move.history = watcher_new_history(
            watcher, true,
            (entry && entry->was_shown) ||
                (reasons == WATCHER_COPIED && is_in_copy(watcher, directory, event->name)));
    watcher->move.history.is_suspect |=
        watcher->activity.is_uncertain || !(entry && entry->is_followed);
    /* The agent may be moving the file to a name that is not hidden. */
    if (entry && entry->is_pending)
        entry->history.was_read |= watcher->activity.is_uncertain;
}

static void record_move_to(struct watcher *watcher, const struct watched_dir *directory,
                           const struct inotify_event *event)
{
    bool is_paired = event->cookie == watcher->move.cookie;
    record_arrival(watcher, directory, event->name, event->mask,
                   is_paired ? watcher->move.history : watcher_new_history(watcher, true, false));

    /* A file that moves from one hidden name to another is not lost. */
    struct watched_file *source =
        table_get(&watcher->entries, watcher_key_span(&watcher->move.from));
    struct watched_file *target = watcher_find_entry(watcher, event->wd, event->name);
    target->was_shown |= target->is_pending && watcher_was_read(watcher, &target->history);
    if (is_paired && source && source != target && !target->is_agents &&
        (target->reasons & (WATCHER_HIDDEN | WATCHER_CONFIG))) {
        source->was_lost = false;
        source->was_lost_read = watcher->move.was_lost_read;
        source->history = (struct file_history){0};
    }
}

/* P1: git writes a config's whole next version into a lock file, which the agent could take. */
static void record_lock_removal(struct watcher *watcher, const struct watched_dir *directory,
                                const char *name)
{
    struct span lock = span_of(name);
    if (!span_starts_with(lock, SPAN("config")) || !span_ends_with(lock, SPAN(".lock")))
        return;
    AUTO_FREE char *config = span_dup(span_head(lock, lock.len - strlen(".lock")));
    if (!(watcher_find_reasons(watcher, directory, config, false) & WATCHER_MOUNTED))
        return;
    struct watched_file *entry = watcher_get_entry(watcher, directory->wd, name);
    if (!entry->is_followed)
        entry->history = watcher_new_history(watcher, true, true);
    entry->was_lost = true;
    watcher_make_pending(watcher, directory, entry, WATCHER_LOCK);
}

static void record_removal(struct watcher *watcher, const struct watched_dir *directory,
                           const char *name, bool is_directory)
{
    unsigned reasons = watcher_find_reasons(watcher, directory, name, is_directory);
    struct watched_file *entry = reasons & WATCHER_MOUNTED
                                     ? watcher_get_entry(watcher, directory->wd, name)
                                     : watcher_find_entry(watcher, directory->wd, name);
    if (!entry)
        return;
    record_departure(watcher, entry);
    /* After RENAME_EXCHANGE the name is still there. */
    AUTO_FREE char *path = entry->is_tainted ? path_join(directory->path, name) : NULL;
    entry->is_tainted = path && faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    entry->is_modified = false;
    entry->is_removed = reasons & WATCHER_MOUNTED;
    /* Only the host can remove a mount point. */
    if ((reasons & WATCHER_MOUNTED) && (reasons & WATCHER_GUARDED))
        watcher_make_pending(watcher, directory, entry, reasons);
    watcher_drop_if_idle(watcher, entry);
}

void watcher_record_event(struct watcher *watcher, struct watched_dir *directory,
                          const struct inotify_event *event)
{
    const uint32_t mask = event->mask;
    const char *name = event->name;

    if (mask & (IN_MOVED_FROM | IN_DELETE))
        record_lock_removal(watcher, directory, name);
    struct watched_file *entry = watcher_find_entry(watcher, event->wd, name);

    watcher_record_links(watcher, directory, entry);
    if ((mask & INOTIFY_READS) && entry && entry->is_followed)
        record_read(watcher, entry, mask);
    if ((mask & IN_OPEN) && watcher->activity.is_uncertain)
        record_open_while_busy(watcher, directory, name);
    if ((mask & IN_MODIFY) && !(mask & IN_ISDIR))
        record_write(watcher, directory, name, entry);
    if ((mask & IN_CLOSE_WRITE) && entry)
        record_close(watcher, directory, entry);
    if (mask & IN_MOVED_FROM)
        record_move_from(watcher, directory, event, entry);
    if (mask & (IN_MOVED_FROM | IN_DELETE))
        record_removal(watcher, directory, name, mask & IN_ISDIR);
    if (mask & IN_CREATE) {
        struct file_history history = watcher_new_history(watcher, false, false);
        history.awaits_creator = true;
        record_arrival(watcher, directory, name, mask, history);
    }
    if (mask & IN_MOVED_TO)
        record_move_to(watcher, directory, event);

    if ((mask & (INOTIFY_ARRIVALS | IN_MOVED_FROM | IN_DELETE | IN_ATTRIB)) &&
        overlay_holds(watcher->plan, directory->path)) {
        watcher->is_stale = true;
        if ((mask & IN_MOVED_FROM) && (mask & IN_ISDIR))
            watcher_make_pending(watcher, directory, watcher_get_entry(watcher, event->wd, name),
                                 WATCHER_MOVED);
    }

    if ((mask & (IN_MOVED_FROM | IN_DELETE | IN_ATTRIB)) &&
        !plan_shows(watcher->plan, directory->path) &&
        watcher_find_reasons(watcher, directory, name, false))
        watcher_make_pending(watcher, directory, watcher_get_entry(watcher, event->wd, name),
                             WATCHER_COPIED);
}

/* Scans. */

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

bool watcher_scan_directory(void *context, const char *path, int fd, struct error *err)
{
    struct watcher *watcher = context;
    bool is_new;
    struct watched_dir *directory = add_directory(watcher, path, fd, &is_new, err);
    TRY(directory);
    if (!writable_root_of(&watcher->roots, path))
        STRLIST_ADD(&watcher->roots, path);
    directory->root_length = strlen(writable_root_of(&watcher->roots, path));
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

/* P7: false when unsure. An agent can time an overflow, so a margin applies once the agent runs. */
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
static unsigned record_new_path(struct watcher *watcher, const char *name, unsigned reasons)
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
static void record_scanned(struct watcher *watcher, int fd, const char *name, unsigned type)
{
    const struct watched_dir *directory = watcher->scanned;
    unsigned reasons = watcher_find_reasons(watcher, directory, name, type == DT_DIR);
    if (type == DT_LNK && (reasons & WATCHER_HIDDEN)) {
        const struct watched_file *known = watcher_find_entry(watcher, directory->wd, name);
        AUTO_FREE char *path = path_join(directory->path, name);
        watcher_record_link(watcher, path, known && known->is_agents);
    }
    if (reasons && watcher->moved_from && !watcher->is_resyncing)
        reasons = record_new_path(watcher, name, reasons);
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
    record_scanned(watcher, fd, name, type);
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
        record_arrival(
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
    char *path = tree_resolve(given);
    mem_free(table_put(&watcher->listed, span_of(path), path));

    AUTO_FREE char *parent = path_parent(path);
    if (writable_root_of(&watcher->roots, parent) || !plan_shows(watcher->plan, parent))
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
