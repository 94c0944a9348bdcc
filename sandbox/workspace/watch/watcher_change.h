/* The changes on the host that watcher.h reports. */
#pragma once

#include "common/base.h"

/* Why a path is watched, as bits. */
enum watcher_reason {
    WATCHER_HIDDEN = 1,  /* by its name, or as one of `listed` */
    WATCHER_MOUNTED = 2, /* the plan has a mount there */
    WATCHER_GUARDED = 4, /* a guarded file that only the host has written */
    WATCHER_CONFIG = 8,  /* a git config, into which the host may have put a credential */
    /* A directory, in which a hidden file may have come and gone while events were dropped. */
    WATCHER_UNKNOWN = 16,
    WATCHER_LOCK = 32,      /* a removed lock file of a git config that has a mount */
    WATCHER_MOVED = 64,     /* a directory under an overlay, which has left this path */
    WATCHER_COPIED = 128,   /* below a guarded directory, whose private copy follows the host */
    WATCHER_TARGET = 256,   /* a link with a hidden name leads here, so it is WATCHER_HIDDEN too */
    WATCHER_WORKTREE = 512, /* a file that ties a linked worktree to its repository */
};

struct watcher_change {
    char *path;
    unsigned reasons;
    bool was_read;       /* the agent read it, or that cannot be ruled out */
    bool was_lost;       /* a version of it was removed or replaced before it could be looked at */
    bool was_lost_read;  /* `was_read`, of a version that is gone or overwritten */
    bool is_suspect;     /* the agent may have written this file */
    bool was_shown;      /* with WATCHER_COPIED: the agent saw it under its previous name */
    char *link;          /* a link with a hidden name that leads here, or NULL */
    bool is_agents_link; /* the agent made every such link */
};

struct watcher_changes {
    struct watcher_change *items;
    size_t count;
};
