/* The broker's program as a search for a run's secrets (broker/secrets/commands/search.h), from
 * outside. */
#pragma once

#include "cli/run/settings.h"

struct search {
    pid_t pid;
    int outcome; /* a file in memory, or -1 */
};

#define SEARCH_NONE ((struct search){.outcome = -1})

/* Starts `command` on `input`. It takes `arguments`, which may be NULL. */
MUST_USE bool search_start(struct search *search, const char *command,
                           const struct settings *settings, json_t *arguments, int input,
                           struct error *err);
/* Waits for it, once its input has no writer. Gives its outcome, or NULL if it has failed. */
MUST_USE json_t *search_wait(struct search *search);
void search_stop(struct search *search);
