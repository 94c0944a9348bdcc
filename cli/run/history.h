/*
 * P1: a secret that was ever committed can be read with `git show`, however well its file is
 * hidden. So before a command starts, every object of the repositories that it can see is searched
 * by the broker's program (broker/secrets/commands/search.h). What was found clean is remembered,
 * by repository and by set of secrets, so a start reads only the objects that are new.
 */
#pragma once

#include "cli/run/settings.h"

#define STATE_HISTORY "history"

struct history_search {
    const struct settings *settings;
    const struct plan *plan;
    const struct view *view;
    /* Called between steps of a long search. False gives it up, with no error. */
    bool (*goes_on)(void *context);
    void *context;
};

/* False if a secret is there, or if that cannot be ruled out. */
MUST_USE bool history_search(const struct history_search *search, struct error *err);
