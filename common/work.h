/* Threads, for slow work such as a key derivation or a sync, so that the loop goes on. */
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "common/error.h"

/* Starts a thread with all signals blocked. Returns 0 or an errno, as pthread_create does. */
MUST_USE int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

struct work;

/*
 * Calls `run` on a new thread, where it must not allocate secure memory. Then it frees the work and
 * calls `done` from the loop. NULL on failure.
 */
MUST_USE struct work *work_start(struct event_base *loop, void (*run)(void *), void (*done)(void *),
                                 void *context, struct error *err);
/* Waits for `run` to return; `done` is not called. Takes NULL. */
void work_abandon(struct work *work);
/* The same without the wait: `discard` gets the context once `run` has returned, on any thread. */
void work_detach(struct work *work, void (*discard)(void *));
