#include "sandbox/workspace/watch/watcher.h"

#include <signal.h>
#include <unistd.h>

#include "common/clock.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"
#include "sandbox/init/write_tracker.h"
#include "sandbox/workspace/guard/guard_copy.h"
#include "sandbox/workspace/watch/watcher_events.h"
#include "sandbox/workspace/watch/watcher_state.h"

/* For this long after a new directory, more new directories are expected. */
#define SCAN_QUIET_MS 20
#define AUTHOR_TIMEOUT_MS 60000

/* A directory that arrives, or that becomes readable, has contents that raised no events. */
static void scan_if_new(struct watcher *watcher, const struct watched_dir *directory, uint32_t mask,
                        const char *name)
{
    bool may_open = (mask & IN_ATTRIB) && directory->is_closed;
    if ((mask & IN_ISDIR) && ((mask & INOTIFY_ARRIVALS) || may_open) &&
        !directory->is_outside_roots) {
        AUTO_FREE char *path = path_join(directory->path, name);
        /* The agent may have filled a closed directory long ago. */
        watcher->activity.is_uncertain |= may_open;
        watcher_scan(watcher, path);
    }
}

static void apply_event(struct watcher *watcher, const struct inotify_event *event)
{
    struct watched_dir *directory = table_get(&watcher->directories, TABLE_KEY(event->wd));
    struct activity *activity = &watcher->activity;
    const bool was_uncertain = activity->is_uncertain;

    if (event->mask & IN_Q_OVERFLOW) {
        watcher->needs_resync = true;
        watcher->ran_in_gap |= !activity_is_still_asleep(activity);
        watcher->events.overflows--;
    }
    if (event->mask & IN_IGNORED)
        watcher_free_directory(table_remove(&watcher->directories, TABLE_KEY(event->wd)));
    if (!directory || !event->len)
        return;
    activity->is_uncertain |= activity_has_written(activity, directory->key, event->name);
    watcher_record_event(watcher, directory, event);
    scan_if_new(watcher, directory, event->mask, event->name);
    activity->is_uncertain = was_uncertain;
}

static bool may_have_arrivals(struct span events)
{
    for (const struct inotify_event *event; (event = inotify_queue_next(&events));) {
        if (event->mask & (INOTIFY_ARRIVALS | IN_Q_OVERFLOW))
            return true;
    }
    return false;
}

static void apply_events(struct watcher *watcher, struct buf *events)
{
    AUTO_BUF struct buf taken = *events;
    *events = (struct buf){0};
    struct span rest = buf_span(&taken);
    /* Resolve links first, so that the events on a new target count. */
    if (may_have_arrivals(rest))
        watcher_resolve_links(watcher);
    for (const struct inotify_event *event; (event = inotify_queue_next(&rest));)
        apply_event(watcher, event);
}

/* Applies every event so far. */
static void drain(struct watcher *watcher)
{
    activity_advance(&watcher->activity);
    do {
        /* Init sends BUSY before a call's events and IDLE after them, so read again after IDLE. */
        inotify_queue_read(&watcher->events);
        activity_read_reports(&watcher->activity);
        if (watcher->activity.is_uncertain && !watcher->activity.is_busy) {
            inotify_queue_read(&watcher->events);
            activity_read_reports(&watcher->activity);
        }
        watcher->activity.needs_sample = !watcher->activity.was_frozen;
        apply_events(watcher, &watcher->events.queue);
        if (watcher->needs_resync)
            watcher_resync(watcher);
    } while (buf_len(&watcher->events.queue)); /* a scan has read ahead */
    watcher->is_suspect =
        watcher->pending_count && (watcher->is_suspect || watcher->activity.is_uncertain);
}

static bool has_writer(const struct watcher *watcher, const struct watched_file *entry)
{
    const struct watched_dir *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
    AUTO_FREE char *path = in ? path_join(in->path, entry->key.name) : NULL;
    AUTO_FD int fd = in ? open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;
    /* A read lease is refused while the file has a writer. Its signal, SIGURG, is ignored. */
    return fd < 0 || fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_RDLCK) < 0;
}

/* P7: the agent could keep a descriptor and write later, which would pass for the user's write. */
static void check_for_writers(struct watcher *watcher)
{
    const size_t count = watcher->opened_count;
    AUTO_FREE bool *is_open = mem_array(count, sizeof *is_open);
    for (size_t i = 0; i < count; i++) {
        watcher->opened[i]->was_reopened = false;
        is_open[i] = has_writer(watcher, watcher->opened[i]);
    }
    /* The last events of a descriptor that was closed just now are still the agent's. */
    watcher->activity.is_uncertain = false;
    drain(watcher);
    if (watcher->activity.is_uncertain)
        return;
    size_t left = 0;
    for (size_t i = 0; i < watcher->opened_count; i++) {
        struct watched_file *entry = watcher->opened[i];
        if (i >= count || entry->was_reopened) {
            watcher->opened[left++] = entry;
            continue;
        }
        entry->is_tainted |= entry->may_have_writers && is_open[i];
        entry->writers = is_open[i] ? entry->writers : 0;
        entry->may_have_writers = entry->needs_lease = false;
    }
    watcher->opened_count = left;
}

void watcher_update(struct watcher *watcher, bool was_frozen)
{
    activity_begin_batch(&watcher->activity, was_frozen);
    drain(watcher);
    if (!watcher->activity.is_busy && watcher->opened_count)
        check_for_writers(watcher);
    activity_end_batch(&watcher->activity);
}

bool watcher_sample(struct watcher *watcher)
{
    return activity_sample(&watcher->activity);
}

bool watcher_freeze(struct watcher *watcher, struct freezer *freezer, struct error *err)
{
    struct freezer_marks marks = {watcher->events.fd, buf_span(&watcher->activity.sample)};
    AUTO_BUF struct buf before = {0};
    AUTO_BUF struct buf during = {0};

    TRY(freezer_freeze(freezer, watcher->activity.init, &marks, err));
    writes_record_freeze(watcher->activity.writes);
    buf_clear(&watcher->activity.sample);
    buf_clear(&watcher->activity.next_sample);
    inotify_queue_read_part(&watcher->events, marks.asleep, &before);
    inotify_queue_read_part(&watcher->events, marks.stopped - marks.asleep, &during);

    watcher->activity.was_frozen = watcher->activity.is_uncertain = watcher->activity.may_link =
        false;
    activity_read_reports(&watcher->activity);
    watcher->activity.needs_sample = false;
    watcher->activity.was_asleep = watcher->activity.woke_later = true;
    apply_events(watcher, &before);
    watcher->activity.was_asleep = false;
    apply_events(watcher, &during);
    /* A call that was under way can still have its effect, but nothing can read the result. */
    watcher->activity.was_asleep = watcher->activity.was_frozen = true;
    watcher->activity.woke_later = false;
    drain(watcher);
    return true;
}

static void watch_agents_link(struct watcher *watcher, const struct watched_dir *in,
                              const char *name)
{
    AUTO_FREE char *path = path_join(in->path, name);
    AUTO_FREE char *target = names_kind_in(in->path, name) ? tree_link_target(path) : NULL;
    if (!target)
        return;
    const bool was_watched = watcher_find_link(watcher, target);
    watcher_record_link(watcher, path, true);
    if (was_watched || access(target, F_OK) < 0)
        return;

    /* The agent may have the target open for writing already. A lease will tell. */
    AUTO_FREE char *parent = path_parent(target);
    struct table_cursor cursor = {0};
    for (const struct watched_dir *each; (each = table_next(&watcher->directories, &cursor));) {
        if (strcmp(each->path, parent) != 0 ||
            !(watcher_find_reasons(watcher, each, basename(target), false) & WATCHER_TARGET))
            continue;
        struct watched_file *entry = watcher_get_entry(watcher, each->wd, basename(target));
        entry->writers = MAX(entry->writers, 1U);
        watcher_ask_for_lease(watcher, entry);
    }
}

bool watcher_serve_author(struct watcher *watcher, struct guard_record *guards, struct plan *plan)
{
    AUTO_FD int fd = file_take(&watcher->activity.request.fd);
    struct sandbox_msg message = watcher->activity.request;
    struct error ignored;
    REQUIRE(fd >= 0);

    if (message.option == WRITE_REPORT_REMOVE) {
        bool is_removed = guard_removal_try(guards, plan, fd, message.path);
        (void)!SANDBOX_SEND(watcher->activity.author, &ignored, SANDBOX_MSG_WRITES,
                            WRITE_REPORT_REMOVE, is_removed);
        return true;
    }
    int wd = inotify_queue_find(&watcher->events, fd);
    bool is_watched = table_get(&watcher->directories, TABLE_KEY(wd));
    if (wd >= 0 && !is_watched)
        inotify_rm_watch(watcher->events.fd, wd);
    if (!SANDBOX_SEND(watcher->activity.author, &ignored, SANDBOX_MSG_WRITES, WRITE_REPORT_BEGIN,
                      is_watched) ||
        !is_watched)
        return true;

    struct watched_file *entry = watcher_get_entry(watcher, wd, message.path);
    if (!activity_receive(&watcher->activity, &message, AUTHOR_TIMEOUT_MS))
        return true;
    entry->expects = (message.number & WRITE_CREATED ? IN_CREATE : 0U) |
                     (message.number & WRITE_RENAMED ? IN_MOVED_TO : 0U);
    entry->writers += (message.number & WRITE_OPENED) != 0;
    entry->is_agents |= entry->writers > 0;

    const struct watched_name key = entry->key;
    if (entry->expects) {
        inotify_queue_forget_arrival(&watcher->events, key.wd, key.name);
        /* This must precede the update, which lets init go on to a call on the link's target. */
        watch_agents_link(watcher, table_get(&watcher->directories, TABLE_KEY(wd)), key.name);
    }
    watcher_update(watcher, false);
    if ((entry = watcher_find_entry(watcher, key.wd, key.name))) {
        entry->expects = 0;
        /* If the host changed the file in that moment, the agent may have the new file open. */
        entry->history.was_read |= entry->is_pending;
    }
    return true;
}

bool watcher_has_lost_author(const struct watcher *watcher)
{
    return watcher->activity.has_lost_author;
}

bool watcher_has_changes(const struct watcher *watcher)
{
    return watcher->pending_count || watcher->unknown || watcher->failure.text[0];
}

bool watcher_can_wait(struct watcher *watcher)
{
    return clock_steady() < watcher->scanned_at + SCAN_QUIET_MS && !watcher->failure.text[0] &&
           !watcher->activity.is_busy && activity_is_still_asleep(&watcher->activity);
}

bool watcher_take_stale(struct watcher *watcher)
{
    bool is_stale = watcher->is_stale;
    watcher->is_stale = false;
    return is_stale;
}

/* The directories that init has used since the first pending change, or is about to use. */
static void list_written(const struct watcher *watcher, struct strlist *paths)
{
    const struct writes *writes = watcher->activity.writes;
    struct table_cursor cursor = {0};
    for (const struct watched_dir *each; (each = table_next(&watcher->directories, &cursor));) {
        if (writes_has(writes, WRITES_CHANGED, each->key, WRITES_ANY, watcher->pending_since) ||
            writes_has(writes, WRITES_LINKED, each->key, WRITES_ANY, watcher->pending_since))
            STRLIST_ADD(paths, each->path);
    }
}

static bool holds_any(const char *top, const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        if (path_is_within(paths->items[i], top))
            return true;
    }
    return false;
}

/* P7: returns whether the previous version had a hard link. An editor copies its content. */
static bool record_version(struct watcher *watcher, const char *path, struct writes_file file)
{
    struct writes_file *now = NEW(struct writes_file);
    *now = file;
    if (file.links > 1)
        writes_mark_alias(watcher->activity.writes, file);
    AUTO_FREE struct writes_file *before = table_put(&watcher->versions, span_of(path), now);
    return before && activity_has_alias(&watcher->activity, *before);
}

static struct watcher_change take_change(struct watcher *watcher, struct watched_file *entry,
                                         const struct strlist *written)
{
    const struct watched_dir *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
    struct file_history *history = &entry->history;
    AUTO_FREE char *old_path = TAKE(entry->path);
    char *path = in ? path_join(in->path, entry->key.name) : TAKE(old_path);
    const struct writes_file file = writes_file(AT_FDCWD, path);
    const bool has_alias = activity_has_alias(&watcher->activity, file);

    watcher_record_links(watcher, in, entry);
    history->was_read |= has_alias;
    if ((entry->reasons & WATCHER_GUARDED) && record_version(watcher, path, file))
        entry->is_tainted |= watcher_is_shared(watcher, path);
    if (entry->reasons & WATCHER_HIDDEN)
        watcher_record_link(watcher, path, entry->is_agents);
    const struct watched_link *link = entry->reasons & (WATCHER_TARGET | WATCHER_COPIED)
                                          ? watcher_find_link(watcher, path)
                                          : NULL;
    return (struct watcher_change){
        .path = path,
        .link = link ? mem_strdup(link->path) : NULL,
        .is_agents_link = link && link->is_agents,
        .was_shown = entry->was_shown,
        .reasons = entry->reasons,
        .was_read = watcher_was_read(watcher, history),
        .was_lost = entry->was_lost,
        .was_lost_read = entry->was_lost_read || (history->has_content && history->was_rewritten),
        /* The files in a directory have their own events. */
        .is_suspect = history->is_suspect || entry->is_tainted || has_alias ||
                      history->links != watcher->activity.links ||
                      (entry->is_directory && (watcher->is_suspect || holds_any(path, written))),
    };
}

bool watcher_take(struct watcher *watcher, struct watcher_changes *changes, struct error *err)
{
    AUTO_STRLIST struct strlist written = {0};
    if (watcher->failure.text[0]) {
        watcher->events.gap = watcher->events.read_at;
        watcher_resync(watcher);
    }
    if (watcher->pending_count)
        list_written(watcher, &written);
    for (size_t i = 0; i < watcher->pending_count; i++) {
        struct watched_file *entry = watcher->pending[i];
        *APPEND(changes->items, changes->count) = take_change(watcher, entry, &written);
        entry->is_pending = entry->is_followed = entry->was_lost = entry->was_lost_read = false;
        entry->was_shown = false;
        entry->reasons = 0;
        watcher_drop_if_idle(watcher, entry);
    }
    if (watcher->unknown)
        *APPEND(changes->items, changes->count) =
            (struct watcher_change){TAKE(watcher->unknown), WATCHER_UNKNOWN};
    watcher->pending_count = 0;
    watcher->is_suspect = false;
    if (!watcher->failure.text[0])
        return true;
    *err = watcher->failure;
    return false;
}

void watcher_list_agents_files(const struct watcher *watcher, struct strlist *paths)
{
    struct table_cursor cursor = {0};
    if (watcher->needs_resync || watcher->failure.text[0])
        return;
    for (const struct watched_file *entry; (entry = table_next(&watcher->entries, &cursor));) {
        const struct watched_dir *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
        if (in && entry->is_agents && !entry->is_pending && !entry->writers)
            strlist_take(paths, path_join(in->path, entry->key.name));
    }
}

void watcher_change_free(struct watcher_change *change)
{
    mem_free(change->path);
    mem_free(change->link);
}

void watcher_changes_free(struct watcher_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        watcher_change_free(&changes->items[i]);
    mem_free(changes->items);
    *changes = (struct watcher_changes){0};
}

struct watcher *watcher_new(struct error *err)
{
    struct watcher *watcher = NEW(struct watcher);
    watcher->activity.author = watcher->activity.request.fd = -1;
    if (inotify_queue_open(&watcher->events, err))
        return watcher;
    mem_free(watcher);
    return NULL;
}

bool watcher_begin(struct watcher *watcher, const struct plan *plan, const struct strlist *listed,
                   int init, int author, struct error *err)
{
    watcher->plan = plan;
    TRY(activity_open(&watcher->activity, init, author, err) && watcher_watch_reads(watcher, err));
    watcher_mark_targets(watcher);
    for (size_t i = 0; plan->guards && i < plan->guards->count; i++) {
        const struct guard *guard = plan->guards->items[i];
        if (guard->kind == GUARD_SHARED)
            record_version(watcher, guard->path, writes_file(AT_FDCWD, guard->path));
    }
    for (size_t i = 0; i < listed->count; i++)
        TRY(watcher_add_listed(watcher, listed->items[i], err));
    watcher_update(watcher, true);
    watcher->has_begun = true;
    return true;
}

bool watcher_directory(void *context, const char *path, int fd, struct error *err)
{
    return watcher_scan_directory(context, path, fd, err);
}

void watcher_add_link(struct watcher *watcher, const char *path)
{
    watcher_record_link(watcher, path, false);
}

void watcher_add_config(struct watcher *watcher, const char *path)
{
    table_put(&watcher->configs, span_of(path), watcher);
}

int watcher_fd(const struct watcher *watcher)
{
    return watcher->events.fd;
}

void watcher_end(struct watcher *watcher)
{
    file_close(&watcher->activity.author);
    /* The review of guarded files reads every directory, which is slower while it is watched. */
    inotify_queue_close(&watcher->events);
}

void watcher_free(struct watcher *watcher)
{
    if (!watcher)
        return;
    watcher_end(watcher);
    activity_free(&watcher->activity);
    table_free(&watcher->versions, mem_free);
    table_free(&watcher->links, watcher_free_links);
    strlist_free(&watcher->roots);
    table_free(&watcher->listed, mem_free);
    table_free(&watcher->configs, NULL);
    table_free(&watcher->directories, watcher_free_directory);
    table_free(&watcher->entries, watcher_free_entry);
    mem_free(watcher->moved_from);
    mem_free(watcher->unknown);
    mem_free(watcher->pending);
    mem_free(watcher->opened);
    mem_free(watcher);
}
