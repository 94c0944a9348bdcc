/* Names of environment variables. */
#pragma once

#include "common/error.h"
#include "common/span.h"

/* Letters, digits and '_', with no digit first: the names that every shell can set. */
bool variable_is_valid(struct span name);

/* Fails unless it is valid, and is not one that a session needs for itself, such as PATH. */
MUST_USE bool variable_check(struct span name, struct error *err);

/* Whether it may be a pasted key, and so must not be shown. Many keys are valid names too. */
bool variable_looks_random(struct span name);

/* Whether this process has it, with a value that is not empty. */
bool variable_is_set(const char *name);
