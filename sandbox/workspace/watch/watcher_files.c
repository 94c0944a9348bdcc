#include "sandbox/workspace/watch/watcher_files.h"

#include <fcntl.h>
#include <unistd.h>

#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/guard/guard_copy.h"
#include "sandbox/workspace/watch/watcher_change.h"
#include "sandbox/workspace/watch/watcher_reasons.h"

static void note_departure(const struct watcher *watcher, struct watched_file *entry)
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

void watcher_note_arrival(struct watcher *watcher, const struct watched_dir *directory,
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
    note_departure(watcher, entry);
    entry->is_directory = mask & IN_ISDIR;
    entry->history = history;
    watcher_make_pending(watcher, directory, entry, reasons);
    if (!entry->is_pending)
        remember_as_recent(watcher, entry);
}

static void note_read(struct watcher *watcher, struct watched_file *entry, uint32_t mask)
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

static void note_write(struct watcher *watcher, const struct watched_dir *directory,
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

static void note_close(struct watcher *watcher, const struct watched_dir *directory,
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

static void note_open_while_busy(struct watcher *watcher, const struct watched_dir *directory,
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

static void note_move_from(struct watcher *watcher, const struct watched_dir *directory,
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

static void note_move_to(struct watcher *watcher, const struct watched_dir *directory,
                         const struct inotify_event *event)
{
    bool is_paired = event->cookie == watcher->move.cookie;
    watcher_note_arrival(watcher, directory, event->name, event->mask,
                         is_paired ? watcher->move.history
                                   : watcher_new_history(watcher, true, false));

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
static void note_lock_removal(struct watcher *watcher, const struct watched_dir *directory,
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

static void note_removal(struct watcher *watcher, const struct watched_dir *directory,
                         const char *name, bool is_directory)
{
    unsigned reasons = watcher_find_reasons(watcher, directory, name, is_directory);
    struct watched_file *entry = reasons & WATCHER_MOUNTED
                                     ? watcher_get_entry(watcher, directory->wd, name)
                                     : watcher_find_entry(watcher, directory->wd, name);
    if (!entry)
        return;
    note_departure(watcher, entry);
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

void watcher_note_event(struct watcher *watcher, struct watched_dir *directory,
                        const struct inotify_event *event)
{
    const uint32_t mask = event->mask;
    const char *name = event->name;

    if (mask & (IN_MOVED_FROM | IN_DELETE))
        note_lock_removal(watcher, directory, name);
    struct watched_file *entry = watcher_find_entry(watcher, event->wd, name);

    watcher_note_links(watcher, directory, entry);
    if ((mask & INOTIFY_READS) && entry && entry->is_followed)
        note_read(watcher, entry, mask);
    if ((mask & IN_OPEN) && watcher->activity.is_uncertain)
        note_open_while_busy(watcher, directory, name);
    if ((mask & IN_MODIFY) && !(mask & IN_ISDIR))
        note_write(watcher, directory, name, entry);
    if ((mask & IN_CLOSE_WRITE) && entry)
        note_close(watcher, directory, entry);
    if (mask & IN_MOVED_FROM)
        note_move_from(watcher, directory, event, entry);
    if (mask & (IN_MOVED_FROM | IN_DELETE))
        note_removal(watcher, directory, name, mask & IN_ISDIR);
    if (mask & IN_CREATE) {
        struct file_history history = watcher_new_history(watcher, false, false);
        history.awaits_creator = true;
        watcher_note_arrival(watcher, directory, name, mask, history);
    }
    if (mask & IN_MOVED_TO)
        note_move_to(watcher, directory, event);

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
