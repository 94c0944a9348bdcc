/*
 * What the host had at each path when a copy changed it. That tells the agent's changes from the
 * user's, and shows a conflict where both changed a path.
 *
 * Nothing says when an agent first writes a path. So a run begins with a list of the host's names,
 * and at its end each newly covered path is recorded as the host has it then, or as unknown if the
 * user changed it during the run.
 *
 * An apply moves the base to what it wrote. An apply of a relative (history.h) moves it to the
 * version in the layers that both copies share, as a merge base does in git. A record counts only
 * while the apply that it followed does, so `undo` has nothing to restore here.
 */
#pragma once

#include "common/table.h"
#include "sandbox/workspace/copy/layers.h"

struct baseline {
    struct table bases, marks;
    bool has_applies; /* the copy or a relative has been applied */
};

/* Fills a zeroed baseline. It first ends a run that was killed. */
MUST_USE bool baseline_load(struct baseline *baseline, const struct copy *copy, struct error *err);
void baseline_free(struct baseline *baseline);
#define AUTO_BASELINE AUTO(baseline_free)

/* The base of a change. For a path without a record, the host had nothing. */
struct version baseline_version(const struct baseline *baseline, const struct change *change);
/* Whether that base is what an apply made it. */
bool baseline_is_applied(const struct baseline *baseline, const char *path);

/*
 * Before a copy is resumed, these say which paths keep their base, and with `is_opaque` that the
 * agent will see nothing of the host's under one. Any other path that it writes gets a new base.
 */
void baseline_add_covered(struct buf *covered, const char *path, bool is_opaque);
MUST_USE bool baseline_save_covered(const struct copy *copy, const struct buf *covered,
                                    struct error *err);

/* Adds the directories named .git to `git_dirs`. See changes_begin_run. */
MUST_USE bool baseline_begin_run(const struct copy *copy, const struct strlist *hidden,
                                 const struct strlist *guarded, struct strlist *git_dirs,
                                 struct error *err);
/* Does nothing unless a run has begun. */
MUST_USE bool baseline_end_run(const struct copy *copy, struct error *err);

/* Makes the applies that `origin` has made so far count as those of its new fork. */
MUST_USE bool baseline_inherit(const struct copy *fork, const struct copy *origin,
                               struct error *err);
/*
 * Then, for a fork of a snapshot that was taken at the time `taken`: where the host has lost what a
 * later apply wrote, the base is the snapshot's again, so that its change counts as unapplied.
 */
MUST_USE bool baseline_rewind(const struct copy *fork, uint64_t taken, struct error *err);

/*
 * Makes the copy's version the base, so that the path is no change and is read from the host.
 * Unless `records` is NULL, it gets what baseline_save_records needs to make that last.
 */
void baseline_take_copy(struct baseline *baseline, const struct copy *copy, struct change *change,
                        struct buf *records);
MUST_USE bool baseline_save_records(const struct copy *copy, const struct buf *records,
                                    struct error *err);

/* For held changes, whose base is known at once: records are collected, and then stored. */
void baseline_add_record(struct buf *records, const char *path, struct version host);
MUST_USE bool baseline_append(const struct copy *copy, struct span records, struct error *err);
