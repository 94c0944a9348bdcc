/* The end of a run in a private copy: what became of the copy, and what to type next. */
#pragma once

#include "cli/run/settings.h"
#include "sandbox/workspace/copy/copy.h"

/*
 * Before guard_finish: takes `*copy` if it is that of a live run (rest.h), which the review of the
 * guarded files goes on with.
 */
void copying_release_held(struct copy **copy, bool has_run);
/*
 * Once nothing in the sandbox lives. It takes `copy`, which may be NULL. One that the user did not
 * name is discarded if it changes nothing, or if the job was not the user's.
 */
void copying_finish(struct copy *copy, const struct settings *settings, bool was_users_job);
