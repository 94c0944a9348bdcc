/*
 * Judges an open request again, after its session or the policy has changed. There is one rule: the
 * request goes on only if it would be allowed now, and the new policy requires nothing of it that
 * the old one did not.
 *
 * - Every check of judge.h is run again, so a new check or setting there needs nothing here.
 * - A step that cannot be repeated, such as an approval, lists its requirements as a function of a
 *   policy, and the two lists are compared. The request has met those of the old policy, because it
 *   was judged or reviewed under it, so it needs to remember none.
 */
#pragma once

#include "broker/authz/inflight.h"

/* Moves the request to the runtime's policy. The one that it had must still exist. */
MUST_USE bool review_inflight(const struct runtime *runtime, const struct token_index *tokens,
                              struct inflight *inflight, struct decision *decision);
