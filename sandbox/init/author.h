/*
 * inotify does not say who made a file, so init tells the launcher what the sandbox's processes
 * write (sandbox/workspace/watcher.h). A caller can change a call's arguments after init has read
 * them, so neither kind of report rests on them:
 *
 * - Init makes a call on a hidden name itself, between BEGIN and DONE. That file is the agent's.
 * - Any call that can make or write a file runs between BUSY and IDLE. What changes at other times
 *   is the host's doing.
 *
 * Each report is a NOTE_WRITES with one of these as its `option`.
 */
#pragma once

#include "sandbox/init/notify.h"

enum author_report {
    AUTHOR_BUSY,
    AUTHOR_LINKING, /* as BUSY, and one of the calls makes a hard link */
    AUTHOR_IDLE,
    /* As BUSY. Init waits for it to come back, so the agent cannot overflow a queue of new names.
     */
    AUTHOR_SYNC,
    /* fd: a directory; text: a name. The launcher sends it back, with `number` 1 for "go on". */
    AUTHOR_BEGIN,
    /* As BEGIN, but the launcher removes that mount point, and no DONE follows (remove.h). */
    AUTHOR_REMOVE,
    AUTHOR_DONE, /* number: these bits */
};

#define AUTHOR_CREATED 1U
#define AUTHOR_RENAMED 2U
#define AUTHOR_OPENED 4U /* for writing */

/* Takes the socket to the launcher. Without one, nothing is reported. */
void author_attach(int socket);
bool author_is_attached(void);
/* For notify.c's table. */
bool author_handle(const struct seccomp_notif *call, int listener);
/* For remove_handle. */
bool author_ask_removal(const struct notify_path *path);
/* Call it before each wait. It gives the longest that the wait may be, in milliseconds, or -1. */
int author_tick(void);
