/*
 * The open connections of each session, for counting and closing them. A connection to the shared
 * port belongs to session 0 until the broker has identified it.
 */
#pragma once

#include "proxy/io/task.h"

/* Lives inside a connection. */
struct registry_entry {
    struct task *task;
    uint64_t session;
    size_t extra_streams;   /* beyond the first; each counts as a connection */
    bool must_close;        /* its task is woken when this is set */
    bool session_has_ended; /* the reason for `must_close`, if it is not a limit */
    TAILQ_ENTRY(registry_entry) in_session;
};

void registry_add(struct registry_entry *entry, uint64_t session);
void registry_remove(struct registry_entry *entry);
void registry_count_streams(struct registry_entry *entry, size_t count);

size_t registry_count(uint64_t session);
/* A session may hold limits.connections, and no more descriptors than it leaves for the others. */
bool registry_has_room(uint64_t session);

/* Each tells connections to close. The first returns false if all have been told already. */
bool registry_evict_oldest(uint64_t session);
void registry_end_session(uint64_t session);
void registry_end_all(void);

/* Wakes every connection, which from now on closes as soon as it has no request. */
void registry_drain(void);
bool registry_is_draining(void);
bool registry_is_empty(void);
