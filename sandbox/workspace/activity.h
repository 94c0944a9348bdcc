/*
 * What the sandbox was doing during a batch of inotify events, which name no process. Init reports
 * when the agent may be writing (init/author.h), and the scheduler's counters tell whether any
 * thread has run at all. Both err towards the agent (P7).
 */
#pragma once

#include "common/buf.h"
#include "sandbox/note.h"

struct activity {
    int author, init; /* our end of init's socket, or -1; and a pidfd of init, which is borrowed */
    bool has_lost_author;
    struct note request;      /* init's BEGIN or REMOVE, if its fd is open */
    bool is_busy, is_linking; /* as init last said */
    size_t links;             /* how many batches have had `may_link` */
    struct buf sample; /* freezer_sample's, from before the last read of the queue; or empty */
    struct buf next_sample;

    /* Of the batch that is being applied. */
    bool is_uncertain; /* its events may be the agent's writes */
    bool may_link;     /* the agent may have made a hard link, whose source has no event */
    bool was_asleep;   /* the sandbox did not run, unless `needs_sample` finds otherwise */
    bool needs_sample, was_frozen;
    bool woke_later; /* but it may have run since */
};

/* Around each batch. `was_frozen` says that the sandbox has not run since the last one. */
void activity_begin_batch(struct activity *activity, bool was_frozen);
void activity_end_batch(struct activity *activity);

/* Takes in init's reports. Call it after the batch has been read. */
void activity_hear(struct activity *activity);
/* One report, within `timeout` milliseconds. */
MUST_USE bool activity_receive(struct activity *activity, struct note *note, int timeout);

/* As watcher_sample. */
bool activity_sample(struct activity *activity);
/* Whether the sandbox cannot have caused any event of the batch. */
bool activity_was_asleep(struct activity *activity);
/* The same, and it has not run up to this moment. */
bool activity_is_still_asleep(struct activity *activity);
