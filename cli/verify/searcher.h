/* The broker's program as the judge of the secret layer (broker/secrets/commands/search.h), from
 * outside. */
#pragma once

#include "cli/run/search.h"
#include "sandbox/verify/verify_check.h"

/* Starts it on the pipe `input`, and plants in `job` the decoys that it must find. */
MUST_USE bool searcher_start(struct search *searcher, const struct settings *settings, int input,
                             struct job *job, struct error *err);
/* Waits for it, once the pipe has no writer, and adds its checks. */
void searcher_judge(struct search *searcher, json_t *checks);
