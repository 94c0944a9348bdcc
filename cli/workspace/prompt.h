/* Asks the user at the terminal, on which an agent may have written anything just before. */
#pragma once

#include "sandbox/workspace/copy/changes.h"

/* Whether standard input and standard error are a terminal, and this process may read it. */
bool prompt_is_possible(void);
/* Prints the question and "[y/N]". Only a "y" or "yes" that is typed after that is true. */
bool prompt_confirm(const char *question);
/*
 * Shows the copy's changes and asks. Nothing scrolls away unseen: a patch that does not fit the
 * screen gives way to a line for each path, and either is shown a page at a time.
 */
MUST_USE bool prompt_review(const struct copy *copy, const struct changes_options *options,
                            const char *question, bool *is_accepted, struct error *err);
