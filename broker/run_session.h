/* The one session of a `postern run`, and the broker's dealings with that run's launcher. */
#pragma once

#include "broker/api/router.h"
#include "broker/options.h"

/* Starts the session. */
MUST_USE struct broker_run *run_open(const struct session_setup *setup,
                                     const struct broker_options *options, struct error *err);
/* Ends the session. Takes NULL. */
void run_close(struct broker_run *run);

/* NULL once it has ended: the operator may end it like any other. */
struct session *run_session(const struct broker_run *run);
struct sandbox_freeze *run_freeze(struct broker_run *run);
/* The keys that the API adds to the session's description. It is borrowed. */
json_t *run_description(struct broker_run *run);
/* Has the launcher open the listeners that the new policy's rules need. */
void run_note_reload(struct broker_run *run);

/* The READY document, with the session's variables and placeholders. There is only one. */
json_t *run_take_ready(struct broker_run *run);
/*
 * The next STATUS document, or NULL. It has the launcher freeze, thaw or end the sandbox, or gives
 * it all granted "rules" after a change.
 */
json_t *run_take_status(struct broker_run *run);
/* Handles an ADOPT, CAPTURED, FROZEN or DECLARE. */
MUST_USE bool run_handle(struct broker_run *run, const struct message *message, struct error *err);

/* Whether the running sandbox fits the policy `next`. The error says what to do if not. */
MUST_USE bool run_can_follow(const struct broker_run *run, const char *config, struct policy *last,
                             struct policy *next, struct error *err);
