/*
 * The real broker in a fuzz target's own process, with the policy of oracle.h. It lives from one
 * input to the next, and each input gets two new sessions. Its clock moves only when told to. It
 * has no TCP port and no worker thread, and to start a program or open a network socket is a fault.
 */
#pragma once

#include <event2/event.h>

#include "tests/fuzz/fuzz.h"

void instance_start(struct event_base *loop);
/* Gives the proxy's end of a new channel, which the caller takes. */
int instance_attach(void);

/*
 * Ends a turn of the broker's loop: records are written and answers sent. True if either end of the
 * channel has something to read, or the broker has work left for the loop.
 */
bool instance_end_turn(void);

/* Makes the sessions: the first for agent number `agent`, and a neighbour. */
void instance_begin_input(unsigned agent);
/* Ends them, and undoes what the operator did. */
void instance_end_input(void);
/* Once the proxy has had its last turn: the broker holds nothing more for the input. */
void instance_check_idle(void);

bool instance_has_approvals(void);

/*
 * What the operator does to the first session, or to the instance. Other letters do nothing.
 *
 *   y, Y, n   approves the oldest request that waits, for the session too, or rejects it
 *   p, P      pauses or resumes             o   narrows to ONLY_RULE      e   ends the session
 *   r, R      reloads the other policy, or a broken one                   k   revokes the last
 * token f         the audit disk fills, or has room again                     t   a minute passes
 */
void instance_operate(unsigned letter);
