/* What `postern doctor` tries. Each uses the code that a run uses, and leaves nothing behind. */
#pragma once

#include "common/error.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_LIMITED, /* runs work without it */
    OUTCOME_FAILED,
};

/* Unless the outcome is OK, `why` gets the cause and the cure. */
enum outcome trial_secret_memory(struct error *why);
enum outcome trial_proxy(struct error *why);
enum outcome trial_sandbox(struct error *why);
enum outcome trial_terminal(struct error *why);
enum outcome trial_host_sockets(struct error *why);
enum outcome trial_memory(struct error *why);
enum outcome trial_pids(struct error *why);
enum outcome trial_copy(struct error *why);
