/*
 * One instance's broker, as main.c drives it. The files of this directory assemble the layers below
 * it, and are the only ones that see the whole broker (internal.h).
 */
#pragma once

#include <event2/event.h>

#include "broker/options.h"
#include "common/error.h"

/* NULL on failure; `bad_policy` then says whether the policy or a secret is at fault. */
MUST_USE struct broker *broker_new(struct event_base *loop, const struct broker_options *options,
                                   bool *bad_policy, struct error *err);
/* Stops cleanly. Sessions stay saved. Takes NULL. */
void broker_free(struct broker *broker);

/* After each turn of the loop: writes the audit log, and then all that is queued for the proxy. */
void broker_end_turn(struct broker *broker);
