/*
 * What the host had at each path when a copy changed it. That tells the agent's changes from the
 * user's, and shows a conflict where both changed a path.
 *
 * Nothing says when an agent first writes a path. So a run begins with a list of the host's names,
 * and at its end each newly covered path is recorded as the host has it then, or as unknown if the
 * user changed it during the run.
 */
#pragma once

#include "common/table.h"
#include "sandbox/workspace/layers.h"

struct base {
    struct version original;
    struct version applied;   /* what the last `apply` of this path left on the host */
    struct version inherited; /* the same, for the copy that this one was forked from */
    bool is_applied, is_inherited;
    bool was_opaque; /* so names that the host gained under it were never shown to the agent */
    bool is_kept;
    char path[];
};

enum mark {
    MARK_HIDDEN = 1,
    MARK_GUARDED = 2,
    MARK_LEADS_TO_GUARDED = 4, /* a link here would decide what a guarded path names */
};

struct baseline {
    struct table bases, marks;
};

/* Fills a zeroed baseline. It first ends a run that was killed. */
MUST_USE bool baseline_load(struct baseline *baseline, const struct copy *copy, struct error *err);
void baseline_free(struct baseline *baseline);
#define AUTO_BASELINE AUTO(baseline_free)

/* Never NULL: for a path without a record, the host had nothing. */
const struct base *baseline_find(const struct baseline *baseline, const char *path);
/* A set of `enum mark`. */
unsigned baseline_marks(const struct baseline *baseline, const char *path);

/* Adds the directories named .git to `git_dirs`. See changes_begin_run. */
MUST_USE bool baseline_begin_run(const struct copy *copy, const struct words *hidden,
                                 const struct words *guarded, struct words *git_dirs,
                                 struct error *err);
/* Does nothing unless a run has begun. */
MUST_USE bool baseline_end_run(const struct copy *copy, struct error *err);

/* Gives a new fork the part of `from`, the baseline of its origin, that its layers cover. */
MUST_USE bool baseline_inherit(const struct copy *fork, struct baseline *from, struct error *err);

/* For held changes, whose base is known at once: records are collected, and then stored. */
void baseline_add_record(struct buf *records, const char *path, struct version host);
MUST_USE bool baseline_append(const struct copy *copy, struct span records, struct error *err);
