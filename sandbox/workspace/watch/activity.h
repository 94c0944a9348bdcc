/*
 * Tells whether the agent can have caused a batch of inotify events, which name no process. Init
 * reports the agent's writes (init/write_tracker.h), and the scheduler's counters tell whether any
 * thread of the sandbox has run at all. When unsure, both blame the agent (P7).
 */
#pragma once

#include <time.h>

#include "common/buf.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/writes.h"

struct activity {
    int author, init; /* our end of init's socket, or -1; and a pidfd of init, which is borrowed */
    bool has_lost_author;
    struct sandbox_msg request; /* init's BEGIN or REMOVE, if its fd is open */
    bool is_busy, is_linking;   /* as init last said */
    size_t links;               /* how many batches have had `may_link` */
    struct buf sample; /* freezer_sample's, from before the last read of the queue; or empty */
    struct buf next_sample;
    struct writes *writes;
    uint64_t applied; /* the events of init's calls up to this one are all applied */
    uint64_t next_applied;
    time_t linked_at; /* the last time that a hard link was passed on to the kernel, or 0 */

    /* These describe the batch that is being applied. */
    bool is_uncertain; /* the batch, or the present event, may be the agent's write */
    bool may_link;     /* the agent may have made a hard link to a file that is not known */
    bool was_asleep;   /* the sandbox did not run, unless `needs_sample` finds otherwise */
    bool needs_sample, was_frozen;
    bool woke_later; /* the sandbox may have run since the batch */
};

/* Takes ownership of `author`, and sends init the table of writes. */
MUST_USE bool activity_open(struct activity *activity, int init, int author, struct error *err);
void activity_free(struct activity *activity);

/* Call these around each batch. `was_frozen` means that the sandbox has not run since the last. */
void activity_begin_batch(struct activity *activity, bool was_frozen);
void activity_end_batch(struct activity *activity);

/* Call it before the queue is read to its end, once all earlier events have been applied. */
void activity_advance(struct activity *activity);
/* Reads init's reports. Call it after the batch has been read. */
void activity_read_reports(struct activity *activity);
/* Waits up to `timeout` milliseconds for one report. */
MUST_USE bool activity_receive(struct activity *activity, struct sandbox_msg *message, int timeout);

/* Whether init may have caused an event of the batch on this name. */
bool activity_has_written(const struct activity *activity, uint64_t directory, const char *name);
/* Whether the agent may have reached the file under another name, or still can. */
bool activity_has_alias(const struct activity *activity, struct writes_file file);

/* As watcher_sample. */
bool activity_sample(struct activity *activity);
/* Whether the sandbox cannot have caused any event of the batch. */
bool activity_was_asleep(struct activity *activity);
/* The same, and it has not run up to this moment. */
bool activity_is_still_asleep(struct activity *activity);
