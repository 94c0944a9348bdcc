/* The open connections of each session. Session 0 has those on the shared port not yet known. */
#pragma once

#include "proxy/io/task.h"

/* Lives inside a connection. */
struct member {
    struct task *task;
    uint64_t session;
    size_t extra;      /* streams beyond the first, which count as connections too */
    bool is_dismissed; /* it must close, and its task has been woken */
    bool is_outlived;  /* and that is because its session has ended, not for lack of room */
    TAILQ_ENTRY(member) in_roll;
};

void roll_join(struct member *member, uint64_t session);
void roll_leave(struct member *member);
void roll_note_streams(struct member *member, size_t count);
size_t roll_count(uint64_t session);
void roll_dismiss(uint64_t session);
/* False if there is none left to dismiss. */
bool roll_dismiss_oldest(uint64_t session);
void roll_dismiss_all(void);

/* Wakes every connection, which from now on closes as soon as it has no request. */
void roll_drain(void);
bool roll_is_draining(void);
bool roll_is_empty(void);
