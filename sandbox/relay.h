/*
 * Carries the command's output to a pipe or socket of the caller's, but only once the launcher has
 * dealt with all that happened to hidden files before it was written (P1). Files are not relayed:
 * a program may seek in one, or compare it with its input (P8).
 */
#pragma once

#include <event2/event.h>

#include "common/error.h"

/* Asked after each read of output. While it says no, that output and all after it waits. */
struct relay_gate {
    bool (*is_open)(void *context);
    void *context;
};

struct relay;

/* One for standard output, and one for standard error. */
#define RELAY_COUNT 2

/* Whether `fd` leads to a reader that gets what is written at once. */
bool relay_is_needed(int fd);
/*
 * Makes relays to those of our standard output and error that are `wanted`.
 * `inputs` gets the ends for the command to write to, or -1. Close them, after a failure too.
 */
MUST_USE bool relay_open_outputs(struct event_base *loop, struct relay_gate gate,
                                 const bool wanted[RELAY_COUNT], struct relay *relays[RELAY_COUNT],
                                 int inputs[RELAY_COUNT], struct error *err);
/* These take NULL. The first asks the gate again. */
void relay_resume(struct relay *relay);
/* Takes the last output, and asks the gate for the last time. The loop writes the rest. */
void relay_close(struct relay *relay);
bool relay_is_writing(const struct relay *relay);
void relay_free(struct relay *relay);
