/*
 * P1: a secret that was ever committed can be read with `git show`, however well its file is
 * hidden. So before a command starts, every object of the repositories that it can see is searched
 * by the broker's program (broker/secrets/commands/secret_search.c). The clean objects are cached
 * by repository and by set of secrets, so a start reads only new ones.
 *
 * The search has a process of its own. In the run's broker it would read the agent's bytes beside
 * the keys, and stall the loop; and it also looks for secrets that the agent is not granted.
 */
#pragma once

#include "cli/run/settings.h"

#define STATE_HISTORY "history"

struct history_options {
    const struct run_settings *settings;
    const struct plan *plan;
    const struct view *view;
    /* Called between steps of a long search. False abandons the search, with no error. */
    bool (*should_continue)(void *context);
    void *context;
};

/* False if a secret is there, or if that cannot be ruled out. */
MUST_USE bool history_search(const struct history_options *options, struct error *err);
