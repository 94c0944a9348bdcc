/* Something slow, such as a key derivation or a sync, done on a thread so that the loop goes on. */
#pragma once

#include <event2/event.h>

#include "common/error.h"

struct work;

/*
 * Calls `run` on a new thread, where it must not allocate secret memory, and then `done` from the
 * loop, by when the work is gone. NULL on failure.
 */
MUST_USE struct work *work_start(struct event_base *loop, void (*run)(void *), void (*done)(void *),
                                 void *context, struct error *err);
/* Waits for `run` to return; `done` is not called. Takes NULL. */
void work_abandon(struct work *work);
