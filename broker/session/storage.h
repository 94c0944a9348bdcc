/*
 * Sessions on disk, as STATE/serve/ID.json. A file holds no token and no password, only their
 * digests, and nothing of minted tokens.
 */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Calls of one session that wait for the disk. */
#define SAVED_WAITERS_MAX 1024

struct broker;
struct session;

/* `is_safe` is false if a power cut may yet undo the change. */
typedef void saved_answer_fn(struct broker *broker, uint64_t call, bool is_safe);

struct saved_waiter {
    saved_answer_fn *answer;
    uint64_t call;
    uint64_t change; /* the last that it waits for */
};

/* A session's changes, by number, on their way to the disk. */
struct saving {
    uint64_t written, syncing;
    struct work *work; /* NULL unless one is being synced */
    bool has_failed;   /* the last sync has; the thread's, while there is one */
    struct saved_waiter *waiters;
    size_t waiter_count;
};

MUST_USE bool saved_write(const struct session *session, struct error *err);
/*
 * For a change that an agent makes, which must not hold the loop up: a thread waits for the disk.
 * The change survives a crash of Postern at once, and a power cut once saved_await says so.
 */
MUST_USE bool saved_write_soon(struct session *session, struct error *err);
/* Answers, now or from the loop, when all changes so far are on the disk. */
void saved_await(struct session *session, saved_answer_fn *answer, uint64_t call);
/* For a new proxy, which numbers its calls afresh. */
void saved_drop_waiters(struct session *session);
/* Waits for that thread, before the session is freed. */
void saved_finish(struct session *session);
MUST_USE bool saved_remove(const struct session *session, struct error *err);

/* A new object with the session's settings, as its file and the admin API both have them. */
json_t *saved_settings(const struct session *session);
