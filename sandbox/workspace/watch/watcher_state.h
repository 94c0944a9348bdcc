/*
 * The watcher's state: the watched directories, an entry for each name of interest, and the reasons
 * why a name is watched.
 */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/watch/activity.h"
#include "sandbox/workspace/watch/inotify_queue.h"

/* An editor writes a file of any name and renames it, so this many new files are tracked too. */
#define RECENT_MAX 1024

struct watched_dir {
    int wd;
    uint64_t key; /* in the table of writes */
    size_t root_length;
    bool is_outside_roots; /* it lies in no root, and only its listed files count */
    bool is_closed;        /* it has a subdirectory that could not be read */
    bool is_known;         /* it was already watched under this path at the last scan */
    bool has_reads;        /* reads are watched too */
    char *path;
};

/* A name in a directory, by the watch descriptor, which stays the same when a directory moves. */
struct watched_name {
    int wd;
    char name[NAME_MAX + 1];
};

/* The events on a file since the host put it there. */
struct file_history {
    bool has_content, was_read;
    bool awaits_creator;   /* the next open is the one that created the file */
    bool has_creator_open; /* the creator has not closed the file yet */
    bool is_open_unused;   /* the latest open has not been followed by a write */
    bool was_rewritten;    /* after it was read, so the content that was read is unknown */
    bool is_suspect;       /* one of its events came while the agent was writing files */
    size_t links;          /* activity.links when the history began */
    uint64_t since;        /* activity.applied at that time */
};

struct watched_file {
    struct watched_name key;
    char *path; /* while it is pending, in case its directory is removed */
    unsigned reasons;
    struct file_history history;
    bool is_followed; /* `history` is being kept */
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

/* A symbolic link with a hidden name. It may be gone, or lead elsewhere by now. */
struct watched_link {
    struct watched_link *next; /* with the same target */
    char *path, *target;
    bool is_agents;   /* an announced call made it */
    bool is_outdated; /* it has been seen to lead elsewhere */
};

struct watcher {
    struct inotify_queue events;
    struct activity activity;
    const struct plan *plan; /* NULL until watcher_begin */
    struct strlist roots;
    struct table listed, configs, directories, entries;
    struct table links;    /* by the path of their target: the first struct watched_link */
    struct table versions; /* by path: the struct writes_file that a shared guarded file last was */
    size_t visits;
    int64_t scanned_at;

    struct watched_name recent[RECENT_MAX];
    size_t recent_count;
    struct watched_file **pending, **opened;
    size_t pending_count, opened_count;
    uint64_t pending_since; /* activity.applied at the first pending change */
    struct {
        uint32_t cookie;
        struct watched_name from;
        struct file_history history;
        bool was_lost_read; /* of the entry that it left */
    } move;

    bool is_suspect;             /* the agent may have written since the first pending change */
    struct watched_dir *scanned; /* the directory being scanned, unless it is known */
    char *moved_from;            /* its old path, if it has only moved */
    bool is_resyncing, needs_resync;
    bool ran_in_gap; /* the sandbox may have run while events were dropped */
    bool is_stale;   /* for watcher_take_stale */
    bool has_begun;  /* the command may be running */
    bool was_whole;  /* no scan had failed before this resync */
    char *unknown;   /* a directory in which a hidden file may have come and gone unseen */
    struct error failure;
};

struct span watcher_key_span(const struct watched_name *key);
void watcher_set_key(struct watched_name *key, int wd, const char *name);
struct watched_file *watcher_find_entry(const struct watcher *watcher, int wd, const char *name);
struct watched_file *watcher_get_entry(struct watcher *watcher, int wd, const char *name);
void watcher_free_entry(void *value);
void watcher_drop_if_idle(struct watcher *watcher, struct watched_file *entry);
void watcher_make_pending(struct watcher *watcher, const struct watched_dir *directory,
                          struct watched_file *entry, unsigned reasons);
struct file_history watcher_new_history(const struct watcher *watcher, bool has_content,
                                        bool was_read);
/* Creating a hard link raises no event on its source, so this asks init's table of writes. */
void watcher_record_links(const struct watcher *watcher, const struct watched_dir *directory,
                          struct watched_file *entry);
bool watcher_was_read(const struct watcher *watcher, const struct file_history *history);
void watcher_ask_for_lease(struct watcher *watcher, struct watched_file *entry);

/* P1: a write through a link with a hidden name raises events only on the link's target. */
void watcher_record_link(struct watcher *watcher, const char *path, bool is_agents);
/* P1: any new name can change a link's target. For the user's link, that counts as a change. */
void watcher_resolve_links(struct watcher *watcher);
/* A link that still leads to `target`, preferably the user's; or NULL. */
const struct watched_link *watcher_find_link(const struct watcher *watcher, const char *target);
/* Tells init of the links that were noted before the table of writes existed. */
void watcher_mark_targets(struct watcher *watcher);
void watcher_free_links(void *value);

/* Whether the path is GUARD_SHARED. A file that git's settings name may have any name. */
bool watcher_is_shared(const struct watcher *watcher, const char *path);
unsigned watcher_find_reasons(const struct watcher *watcher, const struct watched_dir *directory,
                              const char *name, bool is_directory);
