/*
 * inotify does not say who made a file, so init tells the launcher what the sandbox's processes
 * write (sandbox/workspace/watch/watcher.h). A caller can change a call's arguments after init has
 * read them, so no report rests on them:
 *
 * - Init makes each call on a plain or absent file itself, and records it in the table of writes.h.
 *   A call on a hidden name also runs between BEGIN and DONE, and that file is the agent's.
 * - It also reopens a caller's pipe or terminal, as for /dev/stderr, which changes no file.
 * - Any other call that can make or write a file is passed on to the kernel, between BUSY and IDLE.
 *   Whatever changes in that time may be the agent's doing.
 *
 * Each report is a SANDBOX_MSG_WRITES with one of these as its `option`.
 */
#pragma once

#include "sandbox/init/call.h"

enum write_report {
    WRITE_REPORT_BUSY,
    WRITE_REPORT_LINKING, /* as BUSY, and one of the calls makes a hard link */
    WRITE_REPORT_IDLE,
    /* Init waits for it to come back, so the agent cannot overflow a queue of new names. */
    WRITE_REPORT_SYNC,
    /* fd: a directory; path: a name. The launcher sends it back, with `number` 1 for "go on". */
    WRITE_REPORT_BEGIN,
    /* As BEGIN, but the launcher removes that mount point, and no DONE follows. */
    WRITE_REPORT_REMOVE,
    /* number: a thread that init may not inspect. It comes back as 1 if that is in no file call. */
    WRITE_REPORT_INSPECT,
    WRITE_REPORT_DONE, /* number: these bits */
};

#define WRITE_CREATED 1U
#define WRITE_RENAMED 2U
#define WRITE_OPENED 4U /* for writing */

/*
 * Takes the socket to the launcher, whose first message has the table. Without a socket, nothing is
 * reported.
 */
MUST_USE bool write_tracker_attach(int socket, struct error *err);
bool write_tracker_is_attached(void);
/* For notify.c's table. */
bool write_tracker_handle(const struct seccomp_notif *call, int listener);
/* Both for remove_handle. The first is for a name that is about to go. */
void write_tracker_record_removal(const struct notify_path *path);
bool write_tracker_ask_removal(const struct notify_path *path);
/* Call it before each wait. It gives the longest that the wait may be, in milliseconds, or -1. */
int write_tracker_tick(void);
