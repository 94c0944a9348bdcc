/*
 * Decides which secrets a request gets, from what it holds in the places where credentials go.
 * Whatever stands elsewhere is no business of ours, even a token.
 */
#pragma once

#include "broker/authz/decision.h"

struct broker;

/* Fills in the ruling's uses and what it says of the host, or refuses. Nothing is spent. */
MUST_USE bool claims_judge(struct broker *broker, const struct request *request,
                           struct decision *decision);
