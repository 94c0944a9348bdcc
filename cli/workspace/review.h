/*
 * Shows, applies and undoes a copy's changes for a person. An agent chose the names and contents,
 * so they are printed only as text. Results go to `out`, and messages to the log.
 */
#pragma once

#include <stdio.h>

#include "sandbox/workspace/changes.h"

/* A patch, or with `is_stat` a line for each path and the totals. */
MUST_USE bool review_diff(const struct copy *copy, const struct changes_options *options,
                          bool is_stat, FILE *out, struct error *err);

/* These need COPY_WRITE. Where there are conflicts, they name them, change nothing and fail. */
MUST_USE bool review_apply(const struct copy *copy, const struct changes_options *options,
                           FILE *out, struct error *err);
MUST_USE bool review_undo(const struct copy *copy, FILE *out, struct error *err);
