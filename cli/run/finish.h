/* At the end of a run: keeps or discards the workspace's copy, and advises the user. */
#pragma once

#include "cli/run/settings.h"
#include "sandbox/workspace/copy/copy.h"

/*
 * A run in the user's own files holds its guarded changes in a copy too. This closes such a copy,
 * so that guard_finish can open it. It leaves a private copy alone.
 */
void finish_release_held(struct copy **copy, bool has_run);
/*
 * Takes a private copy, or NULL, once the sandbox has no process left. A copy that the user did not
 * name is discarded if it has no changes, or if the job was not the user's.
 */
void finish_copy(struct copy *copy, const struct run_settings *settings, bool was_users_job);
/* On a terminal, shows the held changes and asks. Otherwise logs the command that applies them. */
void finish_offer_held(const char *state, const char *name);
