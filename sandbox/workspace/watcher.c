#include "sandbox/workspace/watcher.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/table.h"
#include "sandbox/init/author.h"
#include "sandbox/note.h"
#include "sandbox/view/survey.h"
#include "sandbox/workspace/activity.h"
#include "sandbox/workspace/events.h"
#include "sandbox/workspace/guard_copy.h"
#include "sandbox/workspace/overlay.h"

/* A survey's own reads would overflow the queue, which holds 16,384 events by default. */
#define DIRECTORIES_PER_READ 512
/* An editor writes a file of any name and renames it, so the latest of those are followed too. */
#define RECENT_MAX 1024
/* How long after a new directory more are expected. */
#define SCAN_QUIET_MS 20
#define AUTHOR_TIMEOUT_MS 60000
/* A file's time is set before its event is queued, and some file systems round it down this far. */
#define CTIME_MARGIN_SECONDS 2

struct directory {
    int wd;
    uint64_t key; /* in the table of writes */
    size_t root_length;
    bool is_alone;  /* it lies in no root, and only its listed files count */
    bool is_closed; /* it has a subdirectory that could not be read */
    bool is_known;  /* it was already watched under this path when a survey last came to it */
    bool has_reads; /* they are watched too */
    char *path;
};

/* A name in a directory, by the watch descriptor, which stays the same when a directory moves. */
struct key {
    int wd;
    char name[NAME_MAX + 1];
};

/* What has happened to a file since the host put it there. */
struct history {
    bool has_content, was_read;
    bool awaits_creator;   /* the next open is the one that made it */
    bool has_creator_open; /* and that one has not been closed */
    bool is_open_unused;   /* the latest open has not been followed by a write */
    bool was_rewritten;    /* after it was read, so its content does not tell what was read */
    bool is_suspect;       /* one of its events came while the agent was writing files */
    size_t links;          /* activity.links when it began */
    uint64_t since;        /* and activity.settled */
};

struct entry {
    struct key key;
    char *path; /* while it is pending, in case its directory is removed */
    unsigned reasons;
    struct history history;
    bool is_followed; /* `history` is kept */
    bool is_pending, was_lost, was_lost_read;
    bool is_directory, was_shown;
    bool is_removed; /* the plan has a mount here, but the file is known to be gone */

    bool is_agents;   /* a hidden name: the agent made the file, or wrote it last */
    unsigned writers; /* how many times the agent has it open for writing */
    uint32_t expects; /* the event of the call that init has just made */

    bool is_tainted;       /* a guarded name: the agent may have made or written it */
    bool may_have_writers; /* it was opened while the agent was writing files */
    bool is_modified;      /* since it was last closed */
    bool was_reopened;     /* since its lease was last tried */
    bool needs_lease;      /* it is in watcher.opened */
};

struct watcher {
    struct events events;
    struct activity activity;
    const struct plan *plan; /* NULL until watcher_begin */
    struct words roots;
    struct table listed, configs, directories, entries;
    struct table links;    /* by the path of its target: a link with a hidden name */
    struct table versions; /* by path: the struct writes_file that a shared guarded file last was */
    size_t visits;
    int64_t scanned_at;

    struct key recent[RECENT_MAX];
    size_t recent_count;
    struct entry **pending, **opened;
    size_t pending_count, opened_count;
    uint64_t pending_since; /* activity.settled at the first pending change */
    struct {
        uint32_t cookie;
        struct key from;
        struct history history;
        bool was_lost_read; /* of the entry that it left */
    } move;

    bool is_suspect;           /* some were uncertain since the first pending change */
    struct directory *scanned; /* the one that a survey is in, unless its entries are known */
    char *moved_from;          /* its old path, if they are known under that */
    bool is_resyncing, needs_resync;
    bool ran_in_gap; /* the sandbox may have run while events were dropped */
    bool is_stale;   /* for watcher_take_stale */
    bool has_begun;  /* the command may be running */
    bool was_whole;  /* no survey had failed before this resync */
    char *unknown;   /* a directory in which a hidden file may have come and gone unseen */
    struct error failure;
};

static struct span key_span(const struct key *key)
{
    return span_make(key, sizeof key->wd + strlen(key->name));
}

static void set_key(struct key *key, int wd, const char *name)
{
    key->wd = wd;
    snprintf(key->name, sizeof key->name, "%s", name);
}

static struct entry *find(const struct watcher *watcher, int wd, const char *name)
{
    struct key key;
    set_key(&key, wd, name);
    return table_get(&watcher->entries, key_span(&key));
}

static struct entry *find_or_add(struct watcher *watcher, int wd, const char *name)
{
    struct entry *entry = find(watcher, wd, name);
    if (!entry) {
        entry = NEW(struct entry);
        set_key(&entry->key, wd, name);
        table_put(&watcher->entries, key_span(&entry->key), entry);
    }
    return entry;
}

static void free_entry(void *value)
{
    struct entry *entry = value;
    mem_free(entry->path);
    mem_free(entry);
}

static void free_directory(void *value)
{
    struct directory *directory = value;
    if (directory)
        mem_free(directory->path);
    mem_free(directory);
}

static void forget_if_plain(struct watcher *watcher, struct entry *entry)
{
    if (entry && !entry->is_pending && !entry->is_agents && !entry->writers && !entry->expects &&
        !entry->is_tainted && !entry->needs_lease && !entry->is_removed && !entry->is_modified)
        free_entry(table_remove(&watcher->entries, key_span(&entry->key)));
}

/* The directories. */

static struct directory *add_directory(struct watcher *watcher, const char *path, int fd,
                                       bool *is_new, struct error *err)
{
    int wd = events_watch_fd(&watcher->events, fd);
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

    struct directory *directory = table_get(&watcher->directories, TABLE_KEY(wd));
    *is_new =
        !directory || directory->is_alone || directory->has_reads != watcher->events.wants_reads;
    bool is_known = !*is_new && strcmp(directory->path, path) == 0;
    if (!directory) {
        directory = NEW(struct directory);
        table_put(&watcher->directories, TABLE_KEY(wd), directory);
    }
    AUTO_FREE char *old_path = directory->path;
    mem_free(watcher->moved_from);
    watcher->moved_from = *is_new || is_known ? NULL : TAKE(old_path);
    *directory =
        (struct directory){wd, writes_directory(fd), .is_known = is_known,
                           .has_reads = watcher->events.wants_reads, .path = mem_strdup(path)};
    return directory;
}

static const char *root_of(const struct watcher *watcher, const char *path)
{
    for (size_t i = 0; i < watcher->roots.count; i++) {
        if (path_is_within(path, watcher->roots.of[i]))
            return watcher->roots.of[i];
    }
    return NULL;
}

bool watcher_directory(void *context, const char *path, int fd, struct error *err)
{
    struct watcher *watcher = context;
    bool is_new;
    struct directory *directory = add_directory(watcher, path, fd, &is_new, err);
    TRY(directory);
    if (!root_of(watcher, path))
        WORDS_ADD(&watcher->roots, path);
    directory->root_length = strlen(root_of(watcher, path));
    watcher->scanned = is_new || watcher->moved_from || watcher->is_resyncing ? directory : NULL;
    if (++watcher->visits % DIRECTORIES_PER_READ == 0)
        events_read(&watcher->events);
    return true;
}

/* What the events mean. */

static bool is_within_listed(const struct watcher *watcher, const char *path)
{
    struct table_cursor cursor = {0};
    for (const char *listed; (listed = table_next(&watcher->listed, &cursor));) {
        if (path_is_within(path, listed))
            return true;
    }
    return false;
}

/* A file that git's settings name has a guard, whatever it is called. */
static bool is_shared(const struct watcher *watcher, const char *path)
{
    const struct guard_record *guards = watcher->plan->guards;
    const struct guard *guard = guards ? table_get(&guards->by_path, span_of(path)) : NULL;
    return guard && guard->kind == GUARD_SHARED;
}

char *watcher_link_target(const char *path)
{
    char text[PATH_MAX] = "";
    if (readlink(path, text, sizeof text - 1) <= 0)
        return NULL;
    AUTO_FREE char *directory = path_parent(path);
    AUTO_FREE char *target = text[0] == '/' ? mem_strdup(text) : path_join(directory, text);
    AUTO_FREE char *parent = path_parent(target);
    AUTO_FREE char *real_parent = realpath(parent, NULL);
    return realpath(path, NULL) ?: path_join(real_parent ?: parent, basename(target));
}

bool watcher_is_copied(const struct guard_record *guards, const char *path)
{
    TRY(guard_copy_covers(guards, path));
    const struct guard *guard = guard_record_over(guards, path);
    return saved_find(&guard->given, path + strlen(guard->path) + 1) != NULL;
}

static bool is_link_target(const struct watcher *watcher, const char *path)
{
    const char *link = table_get(&watcher->links, span_of(path));
    AUTO_FREE char *target = link ? watcher_link_target(link) : NULL;
    return target && strcmp(target, path) == 0;
}

static bool ties_worktree(const char *directory, const char *name)
{
    TRY(strcmp(name, "gitdir") == 0 || strcmp(name, "commondir") == 0);
    AUTO_FREE char *parent = path_parent(directory);
    return strcmp(basename(parent), "worktrees") == 0;
}

static unsigned find_reasons(const struct watcher *watcher, const struct directory *directory,
                             const char *name, bool is_directory)
{
    const struct plan *plan = watcher->plan;
    AUTO_FREE char *path = path_join(directory->path, name);
    const struct mount *mount = plan_mount_over(plan, path);
    const char *relative = path + directory->root_length + (directory->root_length > 1);
    unsigned reasons = table_get(&watcher->listed, span_of(path)) ? WATCHER_HIDDEN : 0;

    const bool is_copied = !plan_shows(plan, directory->path);
    if (is_copied && (!guard_copy_covers(plan->guards, path) || is_within_listed(watcher, path)))
        return 0;
    if (table_get(&watcher->configs, span_of(path)))
        reasons |= WATCHER_CONFIG;
    if (directory->is_alone)
        return reasons;
    if (!is_directory && names_kind_in(directory->path, name) != NAME_ORDINARY)
        reasons |= WATCHER_HIDDEN;
    if (is_copied)
        return reasons | WATCHER_COPIED;
    if (!is_directory && !(reasons & WATCHER_HIDDEN) && is_link_target(watcher, path))
        reasons |= WATCHER_HIDDEN | WATCHER_TARGET;
    if (ties_worktree(directory->path, name))
        reasons |= WATCHER_WORKTREE;
    if (mount && strcmp(mount->path, path) == 0)
        reasons |= WATCHER_MOUNTED;
    if (is_shared(watcher, path) || (names_guarded_length(relative) == strlen(relative) &&
                                     !(is_directory && strcmp(name, ".git") == 0)))
        reasons |= WATCHER_GUARDED;
    if ((reasons & WATCHER_GUARDED) && span_starts_with(span_of(name), SPAN("config")))
        reasons |= WATCHER_CONFIG;
    return reasons;
}

static void make_pending(struct watcher *watcher, const struct directory *directory,
                         struct entry *entry, unsigned reasons)
{
    /* P7: a guarded file counts as the user's only if the agent cannot have had a hand in it. */
    entry->is_tainted |= (reasons & WATCHER_GUARDED) && !(reasons & WATCHER_MOUNTED) &&
                         plan_lets_write(watcher->plan, directory->path) &&
                         (watcher->activity.is_uncertain || entry->may_have_writers);
    entry->history.is_suspect |= watcher->activity.is_uncertain;
    if (entry->is_tainted)
        reasons &= ~(unsigned)WATCHER_GUARDED;
    if (!reasons)
        return;
    if (!watcher->pending_count)
        watcher->pending_since = watcher->activity.settled;
    if (!entry->is_pending) {
        *APPEND(watcher->pending, watcher->pending_count) = entry;
        entry->path = path_join(directory->path, entry->key.name);
    }
    entry->reasons |= reasons;
    entry->is_pending = entry->is_followed = true;
}

static struct history new_history(const struct watcher *watcher, bool has_content, bool was_read)
{
    return (struct history){has_content, was_read, .is_suspect = watcher->activity.is_uncertain,
                            .links = watcher->activity.links - watcher->activity.may_link,
                            .since = watcher->activity.settled};
}

/* The source of a hard link has no event. */
static void note_links(const struct watcher *watcher, const struct directory *directory,
                       struct entry *entry)
{
    if (directory && entry && entry->is_followed &&
        writes_has(watcher->activity.writes, WRITES_LINKED, directory->key, entry->key.name,
                   entry->history.since))
        entry->history.was_read = entry->history.is_suspect = true;
}

static bool was_read(const struct watcher *watcher, const struct history *history)
{
    return history->has_content && (history->was_read || history->is_open_unused ||
                                    history->links != watcher->activity.links);
}

static void note_departure(const struct watcher *watcher, struct entry *entry)
{
    entry->was_lost |= entry->is_pending && entry->history.has_content;
    entry->was_lost_read |= entry->is_pending && was_read(watcher, &entry->history);
    entry->history.has_content = false;
    entry->is_agents = false;
    entry->writers = 0;
}

static void remember_as_recent(struct watcher *watcher, struct entry *entry)
{
    struct key *oldest = &watcher->recent[watcher->recent_count++ % RECENT_MAX];
    struct entry *dropped = table_get(&watcher->entries, key_span(oldest));
    if (dropped != entry)
        forget_if_plain(watcher, dropped);
    *oldest = entry->key;
    entry->is_followed = true;
}

/* Init announces only calls on hidden names, and does not know of links to other names. */
static bool is_agents_target(const struct watcher *watcher, const struct directory *directory,
                             const char *name, unsigned reasons)
{
    return (reasons & WATCHER_TARGET) && !(reasons & WATCHER_MOUNTED) &&
           activity_has_written(&watcher->activity, directory->key, name);
}

/* A file or directory has appeared under this name, with this history. */
static void note_arrival(struct watcher *watcher, const struct directory *directory,
                         const char *name, uint32_t mask, struct history history)
{
    unsigned reasons = find_reasons(watcher, directory, name, mask & IN_ISDIR);
    struct entry *entry = find_or_add(watcher, directory->wd, name);

    entry->is_removed = false;
    if ((entry->expects & mask) || is_agents_target(watcher, directory, name, reasons)) {
        entry->expects = 0;
        entry->is_agents = true;
        entry->is_tainted |= (reasons & WATCHER_GUARDED) != 0;
        entry->is_followed = entry->is_pending;
        return;
    }
    note_departure(watcher, entry);
    entry->is_directory = mask & IN_ISDIR;
    entry->history = history;
    make_pending(watcher, directory, entry, reasons);
    if (!entry->is_pending)
        remember_as_recent(watcher, entry);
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

/* P7: in doubt it is false. An agent can time an overflow, so the margin holds once one runs. */
static bool predates_gap(const struct watcher *watcher, int fd, const char *name)
{
    struct stat status;
    TRY(fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (watcher->has_begun || !status.st_ctim.tv_nsec)
        status.st_ctim.tv_sec += CTIME_MARGIN_SECONDS;
    return is_before(status.st_ctim, watcher->events.gap);
}

/*
 * Whether no dropped event can have changed this name. Covering every file again would run git in
 * every repository, and git's reads would overflow the queue again (P8).
 */
static bool is_untouched(const struct watcher *watcher, int fd, const char *name)
{
    const struct entry *entry = find(watcher, watcher->scanned->wd, name);
    return watcher->is_resyncing && watcher->was_whole && watcher->scanned->is_known &&
           !(entry && entry->is_pending) && predates_gap(watcher, fd, ".") &&
           predates_gap(watcher, fd, name);
}

/* A directory has moved with its watches and mounts. Gives what is new about one of its entries. */
static unsigned note_new_path(struct watcher *watcher, const char *name, unsigned reasons)
{
    const struct directory *directory = watcher->scanned;
    /* P7: the agent may have filled it under a name that is not guarded. */
    if ((reasons & WATCHER_GUARDED) && watcher->activity.is_uncertain)
        find_or_add(watcher, directory->wd, name)->is_tainted = true;
    /* An overlay's masks stay at the old path. */
    bool is_uncovered =
        overlay_holds(watcher->plan, directory->path) ||
        overlay_holds(watcher->plan, watcher->moved_from) ||
        (!watcher->activity.is_uncertain && !names_kind_in(watcher->moved_from, name));
    return reasons & (WATCHER_COPIED | (is_uncovered ? WATCHER_HIDDEN | WATCHER_CONFIG : 0U));
}

/* A file that was not watched counts as read, unless the sandbox has not run since it came (P7). */
static void note_scanned(struct watcher *watcher, int fd, const char *name, unsigned type)
{
    const struct directory *directory = watcher->scanned;
    unsigned reasons = find_reasons(watcher, directory, name, type == DT_DIR);
    if (reasons && watcher->moved_from && !watcher->is_resyncing)
        reasons = note_new_path(watcher, name, reasons);
    if (!reasons || is_untouched(watcher, fd, name))
        return;

    struct entry *entry = find_or_add(watcher, directory->wd, name);
    if (watcher->is_resyncing && !has_changed_in_gap(watcher, fd, name)) {
        reasons &= ~(unsigned)WATCHER_GUARDED;
        if (entry->is_agents)
            return;
    }
    if (entry->is_agents && entry->writers)
        return;
    entry->was_lost_read |= entry->is_pending && entry->history.was_rewritten;
    bool is_read = (entry->is_pending && was_read(watcher, &entry->history)) ||
                   ((reasons & (WATCHER_HIDDEN | WATCHER_CONFIG)) &&
                    !activity_is_still_asleep(&watcher->activity));
    entry->history = new_history(watcher, true, is_read);
    entry->is_directory = type == DT_DIR;
    make_pending(watcher, directory, entry, reasons);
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

    for (struct directory *directory; (directory = table_next(&watcher->directories, &cursor));) {
        directory->is_closed |= strcmp(directory->path, parent) == 0;
        is_watched |= strcmp(directory->path, path) == 0;
    }
    /* P7: both sides could use names in it, or in its subdirectories. */
    if (!is_watched && plan_shows(watcher->plan, path) && access(path, X_OK) == 0 &&
        (access(path, W_OK) == 0 || (stat(path, &status) == 0 && status.st_nlink > 2)))
        error_format(&watcher->failure,
                     "%s cannot be listed, and so cannot be watched for new credential files; make "
                     "it readable with `chmod u+r`",
                     path);
}

/* A directory that has only moved keeps its watches, and gets its new path. */
static void scan(struct watcher *watcher, const char *path)
{
    AUTO(survey_free)
    struct survey survey = {watcher_directory, on_scanned_entry, watcher};
    struct error err;
    if (!survey_tree(&survey, path, watcher->plan->home, &err))
        watcher->failure = err;
    watcher->scanned_at = clock_steady();
    for (size_t i = 0; i < survey.closed.count; i++)
        mark_closed(watcher, survey.closed.of[i]);
}

/* What a scan misses: a file outside the roots, and one that was replaced, read and removed. */
static void recheck(struct watcher *watcher, const struct table *directories, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    const struct directory *directory = table_get(directories, span_of(parent));
    if (!directory || !has_changed_in_gap(watcher, AT_FDCWD, parent))
        return;
    const char *name = basename(path);
    const struct entry *entry = find(watcher, directory->wd, name);
    unsigned reasons = find_reasons(watcher, directory, name, false);
    bool is_there = faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    bool has_gone = !is_there && (reasons & WATCHER_MOUNTED) && !(entry && entry->is_removed);

    if ((reasons & WATCHER_HIDDEN) && (has_gone || (is_there && directory->is_alone))) {
        note_arrival(watcher, directory, name, IN_CREATE,
                     new_history(watcher, true, !activity_is_still_asleep(&watcher->activity)));
        find(watcher, directory->wd, name)->is_removed = has_gone;
    }
}

/* P7: whatever lay open while reads were dropped counts as read, even if it is gone again. */
static void assume_reads(struct watcher *watcher)
{
    struct table_cursor cursor = {0};
    for (struct entry *entry; (entry = table_next(&watcher->entries, &cursor));) {
        struct history *history = &entry->history;
        history->was_read = history->was_rewritten = history->is_suspect = true;
        history->has_content |= history->awaits_creator || history->has_creator_open;
    }
    struct span rest = buf_span(&watcher->events.arrivals);
    for (const struct inotify_event *event; (event = events_next(&rest));) {
        const struct directory *in = table_get(&watcher->directories, TABLE_KEY(event->wd));
        unsigned reasons = in ? find_reasons(watcher, in, event->name, event->mask & IN_ISDIR) : 0;
        if (!(reasons & WATCHER_HIDDEN))
            continue;
        struct entry *entry = find_or_add(watcher, in->wd, event->name);
        entry->is_agents = false;
        entry->history = new_history(watcher, true, true);
        /* Two versions may have come in a row, and inotify merges their events. */
        entry->history.was_rewritten = true;
        make_pending(watcher, in, entry, reasons);
    }

    cursor = (struct table_cursor){0};
    for (const struct directory *each; watcher->events.lacks_arrivals && !watcher->unknown &&
                                       (each = table_next(&watcher->directories, &cursor));) {
        if (access(each->path, F_OK) == 0 && !predates_gap(watcher, AT_FDCWD, each->path))
            watcher->unknown = mem_strdup(each->path);
    }
}

/* Events were dropped, so the files themselves must tell. */
static void resync(struct watcher *watcher)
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
        scan(watcher, watcher->roots.of[i]);

    struct table_cursor cursor = {0};
    struct table by_path = {0};
    for (struct directory *each; (each = table_next(&watcher->directories, &cursor));)
        table_put(&by_path, span_of(each->path), each);
    cursor = (struct table_cursor){0};
    for (const char *path; (path = table_next(&watcher->listed, &cursor));)
        recheck(watcher, &by_path, path);
    for (size_t i = 0; i < watcher->plan->mount_count; i++) {
        if (watcher->plan->mounts[i].kind == MOUNT_TEXT)
            recheck(watcher, &by_path, watcher->plan->mounts[i].path);
    }
    table_free(&by_path, NULL);
    watcher->is_resyncing = false;
    events_end_gap(&watcher->events);
}

static void note_read(struct watcher *watcher, struct entry *entry, uint32_t mask)
{
    struct history *history = &entry->history;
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
     * A file can be mapped without a read. Only an open that is used to write is harmless, and only
     * if it cannot be the agent's.
     */
    history->was_read |=
        !(mask & IN_OPEN) || history->is_open_unused || watcher->activity.is_uncertain;
    history->is_open_unused = true;
    /* A file that was linked here has content, though nobody has written to it. */
    history->has_content |= (mask & IN_ACCESS) || history->has_creator_open;
}

static void note_write(struct watcher *watcher, const struct directory *directory, const char *name,
                       struct entry *entry)
{
    if (entry && entry->is_followed) {
        struct history *history = &entry->history;
        history->was_rewritten |= history->has_content && history->was_read;
        history->has_content = true;
        history->is_open_unused &= history->has_creator_open;
        history->is_suspect |= watcher->activity.is_uncertain;
    }
    unsigned reasons = find_reasons(watcher, directory, name, false);
    /* A file that is written in place keeps its mount. */
    if (!reasons || ((reasons & WATCHER_MOUNTED) && !(entry && entry->is_agents)))
        return;

    entry = find_or_add(watcher, directory->wd, name);
    if (!entry->is_pending)
        entry->history = new_history(watcher, true, false);
    entry->is_modified = reasons & WATCHER_GUARDED;
    entry->is_tainted |= entry->is_modified && (entry->writers || watcher->activity.is_uncertain) &&
                         plan_lets_write(watcher->plan, directory->path);
    entry->is_agents &= entry->writers > 0;
    /* Setting a file's time raises this event too, so a guarded file waits for its close. */
    if (!entry->writers)
        make_pending(watcher, directory, entry, reasons & ~(unsigned)WATCHER_GUARDED);
}

static void ask_for_lease(struct watcher *watcher, struct entry *entry)
{
    if (!entry->needs_lease)
        *APPEND(watcher->opened, watcher->opened_count) = entry;
    entry->needs_lease = true;
}

static void note_close(struct watcher *watcher, const struct directory *directory,
                       struct entry *entry)
{
    entry->history.has_creator_open = false;
    /* A write to a mapping has no event of its own. */
    entry->is_tainted |= entry->may_have_writers;
    /* inotify merges two closes in a row, so the count may stay too high. */
    if (entry->writers && --entry->writers)
        ask_for_lease(watcher, entry);
    if (!entry->is_modified)
        return;
    entry->is_modified = false;
    unsigned reasons = find_reasons(watcher, directory, entry->key.name, false);
    make_pending(watcher, directory, entry, reasons & WATCHER_GUARDED);
}

static void note_open_while_busy(struct watcher *watcher, const struct directory *directory,
                                 const char *name)
{
    const unsigned reasons = find_reasons(watcher, directory, name, false);
    bool is_guarded = (reasons & WATCHER_GUARDED) && !(reasons & WATCHER_MOUNTED);
    bool is_target = is_agents_target(watcher, directory, name, reasons);
    if (!is_guarded && !is_target)
        return;
    struct entry *entry = find_or_add(watcher, directory->wd, name);
    entry->may_have_writers |= is_guarded;
    entry->writers += is_target;
    entry->was_reopened = true;
    ask_for_lease(watcher, entry);
}

static bool has_writer(const struct watcher *watcher, const struct entry *entry)
{
    const struct directory *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
    AUTO_FREE char *path = in ? path_join(in->path, entry->key.name) : NULL;
    AUTO_FD int fd = in ? open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;
    /* A read lease is refused while there is a writer. SIGURG, which ends it, is ignored. */
    return fd < 0 || fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_RDLCK) < 0;
}

static bool is_in_copy(const struct watcher *watcher, const struct directory *directory,
                       const char *name)
{
    AUTO_FREE char *path = path_join(directory->path, name);
    return watcher_is_copied(watcher->plan->guards, path);
}

static void note_move_from(struct watcher *watcher, const struct directory *directory,
                           const struct inotify_event *event, struct entry *entry)
{
    const unsigned reasons = find_reasons(watcher, directory, event->name, false);
    watcher->move.cookie = event->cookie;
    set_key(&watcher->move.from, event->wd, event->name);
    watcher->move.was_lost_read = entry && entry->was_lost_read;
    /* P7: nothing tells who has read an ordinary file that is not followed. */
    watcher->move.history =
        entry && entry->is_followed
            ? entry->history
            : new_history(watcher, true, !(reasons & (WATCHER_HIDDEN | WATCHER_MOUNTED)));
    /* The agent cannot reach this file, and nothing tells whether it has read its copy. */
    if (reasons & WATCHER_COPIED)
        watcher->move.history = new_history(
            watcher, true,
            (entry && entry->was_shown) ||
                (reasons == WATCHER_COPIED && is_in_copy(watcher, directory, event->name)));
    watcher->move.history.is_suspect |=
        watcher->activity.is_uncertain || !(entry && entry->is_followed);
    /* The agent may be taking it to a name that is not hidden. */
    if (entry && entry->is_pending)
        entry->history.was_read |= watcher->activity.is_uncertain;
}

static void note_move_to(struct watcher *watcher, const struct directory *directory,
                         const struct inotify_event *event)
{
    bool is_paired = event->cookie == watcher->move.cookie;
    note_arrival(watcher, directory, event->name, event->mask,
                 is_paired ? watcher->move.history : new_history(watcher, true, false));

    /* A file that moves from one hidden name to another is not lost. */
    struct entry *source = table_get(&watcher->entries, key_span(&watcher->move.from));
    struct entry *target = find(watcher, event->wd, event->name);
    target->was_shown |= target->is_pending && was_read(watcher, &target->history);
    if (is_paired && source && source != target && !target->is_agents &&
        (target->reasons & (WATCHER_HIDDEN | WATCHER_CONFIG))) {
        source->was_lost = false;
        source->was_lost_read = watcher->move.was_lost_read;
        source->history = (struct history){0};
    }
}

/* Git writes all of a config's next version into a lock file, which the agent could take (P1). */
static void note_lock_removal(struct watcher *watcher, const struct directory *directory,
                              const char *name)
{
    struct span lock = span_of(name);
    if (!span_starts_with(lock, SPAN("config")) || !span_ends_with(lock, SPAN(".lock")))
        return;
    AUTO_FREE char *config = span_dup(span_head(lock, lock.len - strlen(".lock")));
    if (!(find_reasons(watcher, directory, config, false) & WATCHER_MOUNTED))
        return;
    struct entry *entry = find_or_add(watcher, directory->wd, name);
    if (!entry->is_followed)
        entry->history = new_history(watcher, true, true);
    entry->was_lost = true;
    make_pending(watcher, directory, entry, WATCHER_LOCK);
}

static void note_removal(struct watcher *watcher, const struct directory *directory,
                         const char *name, bool is_directory)
{
    unsigned reasons = find_reasons(watcher, directory, name, is_directory);
    struct entry *entry = reasons & WATCHER_MOUNTED ? find_or_add(watcher, directory->wd, name)
                                                    : find(watcher, directory->wd, name);
    if (!entry)
        return;
    note_departure(watcher, entry);
    /* After RENAME_EXCHANGE the name is still there. */
    AUTO_FREE char *path = entry->is_tainted ? path_join(directory->path, name) : NULL;
    entry->is_tainted = path && faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    entry->is_modified = false;
    entry->is_removed = reasons & WATCHER_MOUNTED;
    /* Only the host can remove what is mounted on. */
    if ((reasons & WATCHER_MOUNTED) && (reasons & WATCHER_GUARDED))
        make_pending(watcher, directory, entry, reasons);
    forget_if_plain(watcher, entry);
}

static void note_event(struct watcher *watcher, struct directory *directory,
                       const struct inotify_event *event)
{
    const uint32_t mask = event->mask;
    const char *name = event->name;

    if (mask & (IN_MOVED_FROM | IN_DELETE))
        note_lock_removal(watcher, directory, name);
    struct entry *entry = find(watcher, event->wd, name);

    note_links(watcher, directory, entry);
    if ((mask & EVENTS_READS) && entry && entry->is_followed)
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
        struct history history = new_history(watcher, false, false);
        history.awaits_creator = true;
        note_arrival(watcher, directory, name, mask, history);
    }
    if (mask & IN_MOVED_TO)
        note_move_to(watcher, directory, event);

    if ((mask & (EVENTS_ARRIVALS | IN_MOVED_FROM | IN_DELETE | IN_ATTRIB)) &&
        overlay_holds(watcher->plan, directory->path)) {
        watcher->is_stale = true;
        if ((mask & IN_MOVED_FROM) && (mask & IN_ISDIR))
            make_pending(watcher, directory, find_or_add(watcher, event->wd, name), WATCHER_MOVED);
    }

    if ((mask & (IN_MOVED_FROM | IN_DELETE | IN_ATTRIB)) &&
        !plan_shows(watcher->plan, directory->path) &&
        find_reasons(watcher, directory, name, false))
        make_pending(watcher, directory, find_or_add(watcher, event->wd, name), WATCHER_COPIED);

    bool may_open = (mask & IN_ATTRIB) && directory->is_closed;
    if ((mask & IN_ISDIR) && ((mask & EVENTS_ARRIVALS) || may_open) && !directory->is_alone) {
        AUTO_FREE char *path = path_join(directory->path, name);
        /* The agent may have filled it long ago. */
        watcher->activity.is_uncertain |= may_open;
        scan(watcher, path);
    }
}

/* Batches of events. */

static void apply(struct watcher *watcher, const struct inotify_event *event)
{
    struct directory *directory = table_get(&watcher->directories, TABLE_KEY(event->wd));
    struct activity *activity = &watcher->activity;
    const bool was_uncertain = activity->is_uncertain;

    if (event->mask & IN_Q_OVERFLOW) {
        watcher->needs_resync = true;
        watcher->ran_in_gap |= !activity_is_still_asleep(activity);
        watcher->events.overflows--;
    }
    if (event->mask & IN_IGNORED)
        free_directory(table_remove(&watcher->directories, TABLE_KEY(event->wd)));
    if (!directory || !event->len)
        return;
    activity->is_uncertain |= activity_has_written(activity, directory->key, event->name);
    note_event(watcher, directory, event);
    activity->is_uncertain = was_uncertain;
}

static void apply_all(struct watcher *watcher, struct buf *events)
{
    AUTO_BUF struct buf taken = *events;
    *events = (struct buf){0};
    struct span rest = buf_span(&taken);
    for (const struct inotify_event *event; (event = events_next(&rest));)
        apply(watcher, event);
}

/* Applies all that has happened so far. */
static void drain(struct watcher *watcher)
{
    activity_settle(&watcher->activity);
    do {
        /* BUSY is sent before a call's events, so it is looked for after them; IDLE the other way.
         */
        events_read(&watcher->events);
        activity_hear(&watcher->activity);
        if (watcher->activity.is_uncertain && !watcher->activity.is_busy) {
            events_read(&watcher->events);
            activity_hear(&watcher->activity);
        }
        watcher->activity.needs_sample = !watcher->activity.was_frozen;
        apply_all(watcher, &watcher->events.queue);
        if (watcher->needs_resync)
            resync(watcher);
    } while (buf_len(&watcher->events.queue)); /* a scan has read ahead */
    watcher->is_suspect =
        watcher->pending_count && (watcher->is_suspect || watcher->activity.is_uncertain);
}

/* A descriptor that the agent kept could write later, when the change would pass for the host's. */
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
        struct entry *entry = watcher->opened[i];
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
    writes_note_freeze(watcher->activity.writes);
    buf_clear(&watcher->activity.sample);
    buf_clear(&watcher->activity.next_sample);
    events_read_part(&watcher->events, marks.asleep, &before);
    events_read_part(&watcher->events, marks.stopped - marks.asleep, &during);

    watcher->activity.was_frozen = watcher->activity.is_uncertain = watcher->activity.may_link =
        false;
    activity_hear(&watcher->activity);
    watcher->activity.needs_sample = false;
    watcher->activity.was_asleep = watcher->activity.woke_later = true;
    apply_all(watcher, &before);
    watcher->activity.was_asleep = false;
    apply_all(watcher, &during);
    /* A call that was under way can still have its effect, but nothing can read the result. */
    watcher->activity.was_asleep = watcher->activity.was_frozen = true;
    watcher->activity.woke_later = false;
    drain(watcher);
    return true;
}

bool watcher_serve_author(struct watcher *watcher, struct guard_record *guards, struct plan *plan)
{
    AUTO_FD int fd = file_take(&watcher->activity.request.fd);
    struct note note = watcher->activity.request;
    struct error ignored;
    TRY(fd >= 0);

    if (note.option == AUTHOR_REMOVE) {
        bool is_removed = guard_copy_remove(guards, plan, fd, note.text.text);
        (void)!note_send(watcher->activity.author,
                         &(struct note){NOTE_WRITES, AUTHOR_REMOVE, is_removed}, &ignored);
        return true;
    }
    int wd = events_find(&watcher->events, fd);
    bool is_watched = table_get(&watcher->directories, TABLE_KEY(wd));
    if (wd >= 0 && !is_watched)
        inotify_rm_watch(watcher->events.fd, wd);
    if (!note_send(watcher->activity.author, &(struct note){NOTE_WRITES, AUTHOR_BEGIN, is_watched},
                   &ignored) ||
        !is_watched)
        return true;

    struct entry *entry = find_or_add(watcher, wd, note.text.text);
    if (!activity_receive(&watcher->activity, &note, AUTHOR_TIMEOUT_MS))
        return true;
    entry->expects = (note.number & AUTHOR_CREATED ? IN_CREATE : 0U) |
                     (note.number & AUTHOR_RENAMED ? IN_MOVED_TO : 0U);
    entry->writers += (note.number & AUTHOR_OPENED) != 0;
    entry->is_agents |= entry->writers > 0;

    const struct key key = entry->key;
    if (entry->expects)
        events_forget_arrival(&watcher->events, key.wd, key.name);
    watcher_update(watcher, false);
    if ((entry = find(watcher, key.wd, key.name))) {
        entry->expects = 0;
        /* Whatever the host did in that moment, the agent may have the file open. */
        entry->history.was_read |= entry->is_pending;
    }
    return true;
}

bool watcher_has_lost_author(const struct watcher *watcher)
{
    return watcher->activity.has_lost_author;
}

/* The owner's side. */

bool watcher_has_news(const struct watcher *watcher)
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
static void list_written(const struct watcher *watcher, struct words *paths)
{
    const struct writes *writes = watcher->activity.writes;
    struct table_cursor cursor = {0};
    for (const struct directory *each; (each = table_next(&watcher->directories, &cursor));) {
        if (writes_has(writes, WRITES_CHANGED, each->key, WRITES_ANY, watcher->pending_since) ||
            writes_has(writes, WRITES_LINKED, each->key, WRITES_ANY, watcher->pending_since))
            WORDS_ADD(paths, each->path);
    }
}

static bool holds_any(const char *top, const struct words *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        if (path_is_within(paths->of[i], top))
            return true;
    }
    return false;
}

/* Gives whether the version before had another name. An editor carries its content over (P7). */
static bool note_version(struct watcher *watcher, const char *path, struct writes_file file)
{
    struct writes_file *now = NEW(struct writes_file);
    *now = file;
    if (file.links > 1)
        writes_mark_alias(watcher->activity.writes, file);
    AUTO_FREE struct writes_file *before = table_put(&watcher->versions, span_of(path), now);
    return before && activity_has_alias(&watcher->activity, *before);
}

/* P1: what the user writes through a link with a hidden name raises events only on its target. */
static void watch_link_target(struct watcher *watcher, const char *link)
{
    AUTO_FREE char *target = watcher_link_target(link);
    if (!target)
        return;
    mem_free(table_put(&watcher->links, span_of(target), mem_strdup(link)));

    /* The agent may have it open for writing already, which the lease will tell. */
    AUTO_FREE char *parent = path_parent(target);
    struct table_cursor cursor = {0};
    for (const struct directory *each; (each = table_next(&watcher->directories, &cursor));) {
        if (strcmp(each->path, parent) != 0 || access(target, F_OK) < 0 ||
            !(find_reasons(watcher, each, basename(target), false) & WATCHER_TARGET))
            continue;
        struct entry *entry = find_or_add(watcher, each->wd, basename(target));
        entry->writers = MAX(entry->writers, 1U);
        ask_for_lease(watcher, entry);
    }
}

static struct watcher_change take_change(struct watcher *watcher, struct entry *entry,
                                         const struct words *written)
{
    const struct directory *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
    struct history *history = &entry->history;
    AUTO_FREE char *old_path = TAKE(entry->path);
    char *path = in ? path_join(in->path, entry->key.name) : TAKE(old_path);
    const struct writes_file file = writes_file(AT_FDCWD, path);
    const bool has_alias = activity_has_alias(&watcher->activity, file);

    note_links(watcher, in, entry);
    history->was_read |= has_alias;
    if ((entry->reasons & WATCHER_GUARDED) && note_version(watcher, path, file))
        entry->is_tainted |= is_shared(watcher, path);
    if (entry->reasons & WATCHER_HIDDEN)
        watch_link_target(watcher, path);
    const char *link =
        entry->reasons & WATCHER_TARGET ? table_get(&watcher->links, span_of(path)) : NULL;
    return (struct watcher_change){
        .path = path,
        .link = link ? mem_strdup(link) : NULL,
        .was_shown = entry->was_shown,
        .reasons = entry->reasons,
        .was_read = was_read(watcher, history),
        .was_lost = entry->was_lost,
        .was_lost_read = entry->was_lost_read || (history->has_content && history->was_rewritten),
        /* What is in a directory has events of its own. */
        .is_suspect = history->is_suspect || entry->is_tainted || has_alias ||
                      history->links != watcher->activity.links ||
                      (entry->is_directory && (watcher->is_suspect || holds_any(path, written))),
    };
}

bool watcher_take(struct watcher *watcher, struct watcher_changes *changes, struct error *err)
{
    AUTO_WORDS struct words written = {0};
    if (watcher->failure.text[0]) {
        watcher->events.gap = watcher->events.read_at;
        resync(watcher);
    }
    if (watcher->pending_count)
        list_written(watcher, &written);
    for (size_t i = 0; i < watcher->pending_count; i++) {
        struct entry *entry = watcher->pending[i];
        *APPEND(changes->of, changes->count) = take_change(watcher, entry, &written);
        entry->is_pending = entry->is_followed = entry->was_lost = entry->was_lost_read = false;
        entry->was_shown = false;
        entry->reasons = 0;
        forget_if_plain(watcher, entry);
    }
    if (watcher->unknown)
        *APPEND(changes->of, changes->count) =
            (struct watcher_change){TAKE(watcher->unknown), WATCHER_UNKNOWN};
    watcher->pending_count = 0;
    watcher->is_suspect = false;
    if (!watcher->failure.text[0])
        return true;
    *err = watcher->failure;
    return false;
}

void watcher_list_agents_files(const struct watcher *watcher, struct words *paths)
{
    struct table_cursor cursor = {0};
    if (watcher->needs_resync || watcher->failure.text[0])
        return;
    for (const struct entry *entry; (entry = table_next(&watcher->entries, &cursor));) {
        const struct directory *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
        if (in && entry->is_agents && !entry->is_pending && !entry->writers)
            words_take(paths, path_join(in->path, entry->key.name));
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
        watcher_change_free(&changes->of[i]);
    mem_free(changes->of);
    *changes = (struct watcher_changes){0};
}

struct watcher *watcher_new(struct error *err)
{
    struct watcher *watcher = NEW(struct watcher);
    watcher->activity.author = watcher->activity.request.fd = -1;
    if (events_open(&watcher->events, err))
        return watcher;
    mem_free(watcher);
    return NULL;
}

/* It need not exist yet, and may lie in a directory of the system, which no survey enters. */
static bool add_listed(struct watcher *watcher, const char *given, struct error *err)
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
    struct directory *directory = add_directory(watcher, parent, fd, &is_new, err);
    TRY(directory);
    directory->is_alone = true;
    return true;
}

/* Not sooner, because our own reads, and git's for us, would overflow the queue. */
static bool watch_reads(struct watcher *watcher, struct error *err)
{
    struct table_cursor cursor = {0};
    watcher->events.wants_reads = true;
    for (struct directory *each; (each = table_next(&watcher->directories, &cursor));) {
        int wd = events_watch(&watcher->events, each->path);
        each->has_reads = wd == each->wd;
        /* One that has moved or gone has an event in its parent, which leads to a scan. */
        bool has_left = wd >= 0 || errno == ENOENT || errno == ENOTDIR;
        if (!each->has_reads && (!has_left || strlen(each->path) == each->root_length))
            return FAIL(err, "%s changed while the run was starting; run the command again",
                        each->path);
    }
    return true;
}

bool watcher_begin(struct watcher *watcher, const struct plan *plan, const struct words *listed,
                   int init, int author, struct error *err)
{
    watcher->plan = plan;
    TRY(activity_open(&watcher->activity, init, author, err) && watch_reads(watcher, err));
    for (size_t i = 0; plan->guards && i < plan->guards->count; i++) {
        const struct guard *guard = plan->guards->of[i];
        if (guard->kind == GUARD_SHARED)
            note_version(watcher, guard->path, writes_file(AT_FDCWD, guard->path));
    }
    for (size_t i = 0; i < listed->count; i++)
        TRY(add_listed(watcher, listed->of[i], err));
    watcher_update(watcher, true);
    watcher->has_begun = true;
    return true;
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
    events_close(&watcher->events);
}

void watcher_free(struct watcher *watcher)
{
    if (!watcher)
        return;
    watcher_end(watcher);
    activity_free(&watcher->activity);
    table_free(&watcher->versions, mem_free);
    table_free(&watcher->links, mem_free);
    words_free(&watcher->roots);
    table_free(&watcher->listed, mem_free);
    table_free(&watcher->configs, NULL);
    table_free(&watcher->directories, free_directory);
    table_free(&watcher->entries, free_entry);
    mem_free(watcher->moved_from);
    mem_free(watcher->unknown);
    mem_free(watcher->pending);
    mem_free(watcher->opened);
    mem_free(watcher);
}
