/*
 * postern-broker for one command, such as `postern secret set`. `postern` becomes it
 * (cli/client/broker_command.h), so it has the user's terminal, and no other program ever holds the
 * store's key. A command is a function and a row in once.c.
 */
#pragma once

#include <jansson.h>

#include "broker/secrets/sources/sources.h"

/* The program's status for a mistake of the user's, as in the policy. */
#define EXIT_USAGE 2

struct once {
    struct sources *sources; /* with the loop and the policy, which is empty if there is no file */
    const json_t *arguments;
};

/* Failure prints the error and exits with status 1; or 2, if the command sets `*is_misuse`. */
typedef bool once_fn(struct once *once, bool *is_misuse, struct error *err);

/* Runs the loop until the errand has ended. False, with its error, unless it is OK. */
MUST_USE bool once_wait(struct once *once, struct errand *errand, struct error *err);

/* Whether it can be read with no program, prompt or network. */
bool once_is_local(const struct once *once, const struct source *source);

/* The program's main, for the request in its argument. */
int oneshot_main(const char *text);
