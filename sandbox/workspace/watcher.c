#include "sandbox/workspace/watcher.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/file.h"
#include "common/table.h"
#include "sandbox/init/author.h"
#include "sandbox/note.h"
#include "sandbox/view/survey.h"

#define READS (IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE)
#define ARRIVALS (IN_CREATE | IN_MOVED_TO)
#define EVENTS \
    (READS | ARRIVALS | IN_MOVED_FROM | IN_DELETE | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB)
/* A survey's own reads would overflow the queue, which holds 16,384 events by default. */
#define DIRECTORIES_PER_READ 512
/* An editor writes a file of any name and renames it, so the latest of those are followed too. */
#define RECENT_MAX 256
#define AUTHOR_TIMEOUT_MS 60000
/* A file's time is set before its event is queued, and some file systems round it down this far. */
#define CTIME_MARGIN_SECONDS 2

struct directory {
    int wd;
    size_t root_length;
    bool is_alone;  /* it lies in no root, and only its listed files count */
    bool is_closed; /* it has a subdirectory that could not be read */
    bool is_known;  /* it was already watched under this path when a survey last came to it */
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
    bool awaits_creator; /* the next open is the one that made it */
    bool is_open_unused; /* the latest open has not been followed by a write */
};

struct entry {
    struct key key;
    char *path; /* while it is pending, in case its directory is removed */
    unsigned reasons;
    struct history history;
    bool is_followed; /* `history` is kept */
    bool is_pending, was_lost;
    bool is_removed; /* the plan has a mount here, but the file is known to be gone */

    bool is_agents;   /* a hidden name: the agent made the file, or wrote it last */
    unsigned writers; /* how many times the agent has it open for writing */
    uint32_t expects; /* the event of the call that init has just made */

    bool is_tainted;       /* a guarded name: the agent may have made or written it */
    bool may_have_writers; /* it was opened while the agent was writing files */
};

struct watcher {
    int fd, author;
    const struct plan *plan; /* NULL until watcher_begin */
    struct words roots;
    struct table listed, directories, entries;
    struct buf queue;             /* events that have been read and not yet applied */
    struct timespec read_at, gap; /* the last read; and the one before events were dropped */
    size_t overflows;             /* in `queue` */
    size_t visits;

    struct key recent[RECENT_MAX];
    size_t recent_count;
    struct entry **pending, **opened;
    size_t pending_count, opened_count;
    struct {
        uint32_t cookie;
        struct key from;
        struct history history;
    } move;

    bool is_busy;              /* as init last said */
    bool is_uncertain;         /* the events that are being applied may be the agent's */
    bool was_frozen;           /* they cannot be, and their reads do no harm */
    bool is_suspect;           /* some were uncertain since the first pending change */
    struct note request;       /* init's BEGIN, if its fd is open */
    struct directory *scanned; /* the one that a survey is in, unless its entries are known */
    bool is_resyncing, needs_resync, has_lost_author;
    bool has_begun; /* the command may be running */
    bool was_whole; /* no survey had failed before this resync */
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
        !entry->is_tainted && !entry->may_have_writers && !entry->is_removed)
        free_entry(table_remove(&watcher->entries, key_span(&entry->key)));
}

/* The queue, and the directories. */

static const struct inotify_event *take_event(struct span *events)
{
    const struct inotify_event *event = (const void *)events->ptr;
    return events->len ? (span_take(events, sizeof *event + event->len), event) : NULL;
}

/* One read takes all that was queued when it began, however fast more arrives. */
static void read_queue(struct watcher *watcher)
{
    struct timespec before = watcher->read_at;
    int size = 0;

    /* The clock that files get their times from. */
    clock_gettime(CLOCK_REALTIME_COARSE, &watcher->read_at);
    if (ioctl(watcher->fd, FIONREAD, &size) < 0 || size <= 0)
        return;
    AUTO_FREE char *bytes = mem_alloc((size_t)size);
    ssize_t got = TEMP_FAILURE_RETRY(read(watcher->fd, bytes, (size_t)size));
    struct span events = span_make(bytes, (size_t)MAX(got, 0));

    for (const struct inotify_event *event; (event = take_event(&events));) {
        if ((event->mask & IN_Q_OVERFLOW) && !watcher->gap.tv_sec)
            watcher->gap = before;
        watcher->overflows += (event->mask & IN_Q_OVERFLOW) != 0;
        /* Before the command starts, no read can be the agent's. */
        if (!(event->mask & READS) || (watcher->plan && !(event->mask & IN_ISDIR)))
            buf_add(&watcher->queue, span_make(event, sizeof *event + event->len));
    }
}

static int add_watch(const struct watcher *watcher, int fd)
{
    char path[sizeof "/proc/self/fd/2147483647"];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return inotify_add_watch(watcher->fd, path, EVENTS | IN_ONLYDIR);
}

static struct directory *add_directory(struct watcher *watcher, const char *path, int fd,
                                       bool *is_new, struct error *err)
{
    int wd = add_watch(watcher, fd);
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
    *is_new = !directory || directory->is_alone;
    bool is_known = !*is_new && strcmp(directory->path, path) == 0;
    if (!directory) {
        directory = NEW(struct directory);
        table_put(&watcher->directories, TABLE_KEY(wd), directory);
    }
    mem_free(directory->path);
    *directory = (struct directory){wd, .is_known = is_known, .path = mem_strdup(path)};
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
    watcher->scanned = is_new || watcher->is_resyncing ? directory : NULL;
    if (++watcher->visits % DIRECTORIES_PER_READ == 0)
        read_queue(watcher);
    return true;
}

/* What the events mean. */

static unsigned find_reasons(const struct watcher *watcher, const struct directory *directory,
                             const char *name, bool is_directory)
{
    const struct plan *plan = watcher->plan;
    AUTO_FREE char *path = path_join(directory->path, name);
    const struct mount *mount = plan_mount_over(plan, path);
    const char *relative = path + directory->root_length + (directory->root_length > 1);
    unsigned reasons = table_get(&watcher->listed, span_of(path)) ? WATCHER_HIDDEN : 0;

    if (!plan_shows(plan, directory->path))
        return 0;
    if (directory->is_alone)
        return reasons;
    if (!is_directory && names_kind_in(directory->path, name) != NAME_ORDINARY)
        reasons |= WATCHER_HIDDEN;
    if (mount && strcmp(mount->path, path) == 0)
        reasons |= WATCHER_MOUNTED;
    if (names_guarded_length(relative) == strlen(relative) &&
        !(is_directory && strcmp(name, ".git") == 0))
        reasons |= WATCHER_GUARDED;
    return reasons;
}

static void make_pending(struct watcher *watcher, const struct directory *directory,
                         struct entry *entry, unsigned reasons)
{
    /* P7: a guarded file counts as the user's only if the agent cannot have had a hand in it. */
    entry->is_tainted |= (reasons & WATCHER_GUARDED) && !(reasons & WATCHER_MOUNTED) &&
                         plan_lets_write(watcher->plan, directory->path) &&
                         (watcher->is_uncertain || entry->may_have_writers);
    if (entry->is_tainted)
        reasons &= ~(unsigned)WATCHER_GUARDED;
    if (!reasons)
        return;
    if (!entry->is_pending) {
        *APPEND(watcher->pending, watcher->pending_count) = entry;
        entry->path = path_join(directory->path, entry->key.name);
    }
    entry->reasons |= reasons;
    entry->is_pending = entry->is_followed = true;
}

static void note_departure(struct entry *entry)
{
    entry->was_lost |= entry->is_pending && entry->history.has_content;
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

/* A file or directory has appeared under this name, with this history. */
static void note_arrival(struct watcher *watcher, const struct directory *directory,
                         const char *name, uint32_t mask, struct history history)
{
    unsigned reasons = find_reasons(watcher, directory, name, mask & IN_ISDIR);
    struct entry *entry = find_or_add(watcher, directory->wd, name);

    entry->is_removed = false;
    if (entry->expects & mask) {
        entry->expects = 0;
        entry->is_agents = true;
        entry->is_tainted |= (reasons & WATCHER_GUARDED) != 0;
        entry->is_followed = entry->is_pending;
        return;
    }
    note_departure(entry);
    history.was_read |= entry->is_pending && entry->history.has_content &&
                        (entry->history.was_read || entry->history.is_open_unused);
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
           !is_before(status.st_ctim, watcher->gap);
}

/* P7: in doubt it is false. An agent can time an overflow, so the margin holds once one runs. */
static bool predates_gap(const struct watcher *watcher, int fd, const char *name)
{
    struct stat status;
    TRY(fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (watcher->has_begun || !status.st_ctim.tv_nsec)
        status.st_ctim.tv_sec += CTIME_MARGIN_SECONDS;
    return is_before(status.st_ctim, watcher->gap);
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

/* Nothing is known of who has read a file that was not watched (P7). */
static bool on_scanned_entry(void *context, const char *path, int fd, const char *name,
                             unsigned type, struct error *err)
{
    (void)path, (void)err;
    struct watcher *watcher = context;
    const struct directory *directory = watcher->scanned;
    unsigned reasons = directory ? find_reasons(watcher, directory, name, type == DT_DIR) : 0;
    if (!reasons || is_untouched(watcher, fd, name))
        return true;

    struct entry *entry = find_or_add(watcher, directory->wd, name);
    if (watcher->is_resyncing && !has_changed_in_gap(watcher, fd, name)) {
        reasons &= ~(unsigned)WATCHER_GUARDED;
        if (entry->is_agents)
            return true;
    }
    if (entry->is_agents && entry->writers)
        return true;
    entry->history =
        (struct history){true, .was_read = watcher->is_resyncing || !watcher->was_frozen};
    make_pending(watcher, directory, entry, reasons);
    return true;
}

static void mark_closed(struct watcher *watcher, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct table_cursor cursor = {0};
    for (struct directory *directory; (directory = table_next(&watcher->directories, &cursor));)
        directory->is_closed |= strcmp(directory->path, parent) == 0;
}

/* A directory that has only moved keeps its watches, and gets its new path. */
static void scan(struct watcher *watcher, const char *path)
{
    AUTO(survey_free)
    struct survey survey = {watcher_directory, on_scanned_entry, watcher};
    struct error err;
    if (!survey_tree(&survey, path, watcher->plan->home, &err))
        watcher->failure = err;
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
        note_arrival(watcher, directory, name, IN_CREATE, (struct history){true, true});
        find(watcher, directory->wd, name)->is_removed = has_gone;
    }
}

/* Events were dropped, so the files themselves must tell. */
static void resync(struct watcher *watcher)
{
    watcher->needs_resync = false;
    watcher->was_whole = !watcher->failure.text[0];
    watcher->failure.text[0] = '\0';
    watcher->is_resyncing = watcher->is_uncertain = watcher->is_suspect = true;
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
    /* The scan may have read another overflow, whose gap must not be taken to start later. */
    if (!watcher->overflows)
        watcher->gap = (struct timespec){0};
}

static void note_read(struct watcher *watcher, struct entry *entry, uint32_t mask)
{
    struct history *history = &entry->history;
    bool is_creator = (mask & IN_OPEN) && history->awaits_creator;
    history->awaits_creator &= !is_creator;
    if (is_creator || watcher->was_frozen)
        return;
    /* A file can be mapped without a read. Only an open that is used to write is harmless. */
    history->was_read |= !(mask & IN_OPEN) || history->is_open_unused;
    history->is_open_unused = true;
}

static void note_write(struct watcher *watcher, const struct directory *directory, const char *name,
                       struct entry *entry)
{
    if (entry && entry->is_followed) {
        entry->history.has_content = true;
        entry->history.is_open_unused = false;
    }
    unsigned reasons = find_reasons(watcher, directory, name, false);
    if (entry && entry->writers)
        reasons &= WATCHER_GUARDED;
    /* A file that is written in place keeps its mount. */
    if (!reasons || ((reasons & WATCHER_MOUNTED) && !(entry && entry->is_agents)))
        return;

    entry = find_or_add(watcher, directory->wd, name);
    if (!entry->is_pending)
        entry->history = (struct history){true};
    entry->is_tainted |= entry->writers && (reasons & WATCHER_GUARDED);
    entry->is_agents &= entry->writers > 0;
    make_pending(watcher, directory, entry, reasons);
}

static void note_open_while_busy(struct watcher *watcher, const struct directory *directory,
                                 const char *name)
{
    if (name[0] != '.' || (find_reasons(watcher, directory, name, false) &
                           (WATCHER_GUARDED | WATCHER_MOUNTED)) != WATCHER_GUARDED)
        return;
    struct entry *entry = find_or_add(watcher, directory->wd, name);
    if (!entry->may_have_writers)
        *APPEND(watcher->opened, watcher->opened_count) = entry;
    entry->may_have_writers = true;
}

/* A descriptor that the agent kept could write later, when the change would pass for the host's. */
static void check_for_writers(struct watcher *watcher)
{
    while (watcher->opened_count) {
        struct entry *entry = watcher->opened[--watcher->opened_count];
        const struct directory *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
        AUTO_FREE char *path = in ? path_join(in->path, entry->key.name) : NULL;
        AUTO_FD int fd = in ? open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;
        /* A read lease is refused while there is a writer. SIGURG, which ends it, is ignored. */
        entry->is_tainted |=
            fd < 0 || fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_RDLCK) < 0;
        entry->may_have_writers = false;
    }
}

static void note_move_from(struct watcher *watcher, const struct inotify_event *event,
                           const struct entry *entry)
{
    watcher->move.cookie = event->cookie;
    set_key(&watcher->move.from, event->wd, event->name);
    watcher->move.history = entry && entry->is_followed ? entry->history : (struct history){true};
}

static void note_move_to(struct watcher *watcher, const struct directory *directory,
                         const struct inotify_event *event)
{
    bool is_paired = event->cookie == watcher->move.cookie;
    note_arrival(watcher, directory, event->name, event->mask,
                 is_paired ? watcher->move.history : (struct history){true});

    /* A file that moves from one hidden name to another is not lost. */
    struct entry *source = table_get(&watcher->entries, key_span(&watcher->move.from));
    const struct entry *target = find(watcher, event->wd, event->name);
    if (is_paired && source && source != target && !target->is_agents &&
        (target->reasons & WATCHER_HIDDEN)) {
        source->was_lost = false;
        source->history = (struct history){0};
    }
}

static void note_removal(struct watcher *watcher, const struct directory *directory,
                         const char *name, bool is_directory)
{
    unsigned reasons = find_reasons(watcher, directory, name, is_directory);
    struct entry *entry = reasons & WATCHER_MOUNTED ? find_or_add(watcher, directory->wd, name)
                                                    : find(watcher, directory->wd, name);
    if (!entry)
        return;
    note_departure(entry);
    entry->is_tainted = false;
    entry->is_removed = reasons & WATCHER_MOUNTED;
    /* Only the host can remove what is mounted on. */
    if ((reasons & WATCHER_MOUNTED) && (reasons & WATCHER_GUARDED))
        make_pending(watcher, directory, entry, reasons);
    forget_if_plain(watcher, entry);
}

static void apply(struct watcher *watcher, const struct inotify_event *event)
{
    struct directory *directory = table_get(&watcher->directories, TABLE_KEY(event->wd));
    const uint32_t mask = event->mask;
    const char *name = event->name;

    watcher->needs_resync |= (mask & IN_Q_OVERFLOW) != 0;
    watcher->overflows -= (mask & IN_Q_OVERFLOW) != 0;
    if (mask & IN_IGNORED)
        free_directory(table_remove(&watcher->directories, TABLE_KEY(event->wd)));
    if (!directory || !event->len)
        return;
    struct entry *entry = find(watcher, event->wd, name);

    if ((mask & READS) && entry && entry->is_followed)
        note_read(watcher, entry, mask);
    if ((mask & IN_OPEN) && watcher->is_uncertain)
        note_open_while_busy(watcher, directory, name);
    if (mask & IN_MODIFY)
        note_write(watcher, directory, name, entry);
    if ((mask & IN_CLOSE_WRITE) && entry && entry->writers)
        entry->writers--;
    if (mask & IN_MOVED_FROM)
        note_move_from(watcher, event, entry);
    if (mask & (IN_MOVED_FROM | IN_DELETE))
        note_removal(watcher, directory, name, mask & IN_ISDIR);
    if (mask & IN_CREATE)
        note_arrival(watcher, directory, name, mask, (struct history){.awaits_creator = true});
    if (mask & IN_MOVED_TO)
        note_move_to(watcher, directory, event);

    bool may_open = (mask & IN_ATTRIB) && directory->is_closed;
    if ((mask & IN_ISDIR) && ((mask & ARRIVALS) || may_open) && !directory->is_alone) {
        AUTO_FREE char *path = path_join(directory->path, name);
        bool was_uncertain = watcher->is_uncertain;
        /* The agent may have filled it long ago. */
        watcher->is_uncertain |= may_open;
        scan(watcher, path);
        watcher->is_uncertain = was_uncertain;
    }
}

/* What init says. */

static bool receive(struct watcher *watcher, struct note *note, int timeout)
{
    if (watcher->author < 0 || watcher->has_lost_author ||
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){watcher->author, POLLIN}, 1, timeout)) <= 0)
        return false;
    watcher->has_lost_author = !note_receive(watcher->author, note);
    return !watcher->has_lost_author;
}

/* Gives whether the agent was busy at any time since the last call. */
static bool hear_author(struct watcher *watcher)
{
    bool was_busy = watcher->is_busy;
    for (struct note note; receive(watcher, &note, 0);) {
        watcher->is_busy = note.option != AUTHOR_IDLE;
        was_busy |= watcher->is_busy;
        if (note.option == AUTHOR_BEGIN)
            watcher->request = note;
    }
    return was_busy;
}

static void apply_queue(struct watcher *watcher)
{
    AUTO_BUF struct buf queue = watcher->queue;
    watcher->queue = (struct buf){0};
    struct span events = buf_span(&queue);
    for (const struct inotify_event *event; (event = take_event(&events));)
        apply(watcher, event);
    if (watcher->needs_resync)
        resync(watcher);
}

void watcher_update(struct watcher *watcher, bool was_frozen)
{
    /* BUSY is sent before a call's events, so it is looked for after them; IDLE the other way. */
    read_queue(watcher);
    bool was_busy = hear_author(watcher);
    if (was_busy && !watcher->is_busy) {
        read_queue(watcher);
        hear_author(watcher);
    }
    watcher->was_frozen = was_frozen;
    watcher->is_uncertain = was_busy && !was_frozen;
    apply_queue(watcher);
    /* A scan has read ahead. */
    while (buf_len(&watcher->queue)) {
        watcher->is_uncertain |= hear_author(watcher) && !was_frozen;
        read_queue(watcher);
        apply_queue(watcher);
    }
    watcher->is_suspect = watcher->pending_count && (watcher->is_suspect || watcher->is_uncertain);
    if (!watcher->is_busy)
        check_for_writers(watcher);
}

bool watcher_serve_author(struct watcher *watcher)
{
    AUTO_FD int fd = file_take(&watcher->request.fd);
    struct note note = watcher->request;
    struct error ignored;
    TRY(fd >= 0);

    int wd = add_watch(watcher, fd);
    bool is_watched = table_get(&watcher->directories, TABLE_KEY(wd));
    if (wd >= 0 && !is_watched)
        inotify_rm_watch(watcher->fd, wd);
    if (!note_send(watcher->author, &(struct note){NOTE_WRITES, AUTHOR_BEGIN, is_watched},
                   &ignored) ||
        !is_watched)
        return true;

    struct entry *entry = find_or_add(watcher, wd, note.text.text);
    if (!receive(watcher, &note, AUTHOR_TIMEOUT_MS))
        return true;
    entry->expects = (note.number & AUTHOR_CREATED ? IN_CREATE : 0U) |
                     (note.number & AUTHOR_RENAMED ? IN_MOVED_TO : 0U);
    entry->writers += (note.number & AUTHOR_OPENED) != 0;
    entry->is_agents |= entry->writers > 0;

    const struct key key = entry->key;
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
    return watcher->has_lost_author;
}

/* The owner's side. */

bool watcher_has_news(const struct watcher *watcher)
{
    return watcher->pending_count || watcher->failure.text[0];
}

bool watcher_take(struct watcher *watcher, struct watcher_changes *changes, struct error *err)
{
    if (watcher->failure.text[0]) {
        watcher->gap = watcher->read_at;
        resync(watcher);
    }
    for (size_t i = 0; i < watcher->pending_count; i++) {
        struct entry *entry = watcher->pending[i];
        const struct directory *in = table_get(&watcher->directories, TABLE_KEY(entry->key.wd));
        const struct history *history = &entry->history;
        AUTO_FREE char *old_path = TAKE(entry->path);

        *APPEND(changes->of, changes->count) = (struct watcher_change){
            .path = in ? path_join(in->path, entry->key.name) : TAKE(old_path),
            .reasons = entry->reasons,
            .was_read = history->has_content && (history->was_read || history->is_open_unused),
            .was_lost = entry->was_lost,
            .is_suspect = watcher->is_suspect,
        };
        entry->is_pending = entry->is_followed = entry->was_lost = false;
        entry->reasons = 0;
        forget_if_plain(watcher, entry);
    }
    watcher->pending_count = 0;
    watcher->is_suspect = false;
    if (!watcher->failure.text[0])
        return true;
    *err = watcher->failure;
    return false;
}

void watcher_changes_free(struct watcher_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        mem_free(changes->of[i].path);
    mem_free(changes->of);
    *changes = (struct watcher_changes){0};
}

struct watcher *watcher_new(struct error *err)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0) {
        error_format(err,
                     "cannot watch for new credential files (inotify: %s); end other programs that "
                     "watch files, or run `sudo sysctl fs.inotify.max_user_instances=1024`",
                     strerror(errno));
        return NULL;
    }
    struct watcher *watcher = NEW(struct watcher);
    watcher->fd = fd;
    watcher->author = watcher->request.fd = -1;
    read_queue(watcher);
    return watcher;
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

bool watcher_begin(struct watcher *watcher, const struct plan *plan, const struct words *listed,
                   int author, struct error *err)
{
    read_queue(watcher);
    watcher->plan = plan;
    watcher->author = author;
    for (size_t i = 0; i < listed->count; i++)
        TRY(add_listed(watcher, listed->of[i], err));
    watcher_update(watcher, true);
    watcher->has_begun = true;
    return true;
}

int watcher_fd(const struct watcher *watcher)
{
    return watcher->fd;
}

void watcher_end(struct watcher *watcher)
{
    file_close(&watcher->author);
}

void watcher_free(struct watcher *watcher)
{
    if (!watcher)
        return;
    file_close(&watcher->fd);
    file_close(&watcher->author);
    file_close(&watcher->request.fd);
    words_free(&watcher->roots);
    table_free(&watcher->listed, mem_free);
    table_free(&watcher->directories, free_directory);
    table_free(&watcher->entries, free_entry);
    buf_free(&watcher->queue);
    mem_free(watcher->pending);
    mem_free(watcher->opened);
    mem_free(watcher);
}
