/*
 * Shows, applies and undoes a copy's changes for a person. An agent chose the names and contents,
 * so they are printed only as text. Results go to `out`, and messages to the log.
 */
#pragma once

#include <stdio.h>

#include "sandbox/workspace/copy/changes.h"

enum review_detail {
    REVIEW_PATCH,
    REVIEW_PATHS,  /* a line for each path, and the totals */
    REVIEW_GROUPS, /* the same, with one line for the ordinary files of a new directory */
};

MUST_USE bool review_diff(const struct copy *copy, const struct changes_options *options,
                          enum review_detail detail, FILE *out, struct error *err);

/*
 * These need COPY_WRITE. Where there are conflicts, they name them, change nothing and fail. So
 * does an apply whose every change is guarded and left out.
 */
MUST_USE bool review_apply(const struct copy *copy, const struct changes_options *options,
                           FILE *out, struct error *err);
MUST_USE bool review_undo(const struct copy *copy, bool is_forced, FILE *out, struct error *err);
/* Drops the copy's changes at and under the paths of `options`. */
MUST_USE bool review_drop(const struct copy *copy, const struct changes_options *options, FILE *out,
                          struct error *err);
