/*
 * The base of each path: the host's version at the time when the copy changed the path. The base
 * tells the agent's changes from the user's, and reveals a conflict where both changed a path.
 *
 * No event tells when an agent first writes a path. So a run begins by listing the host's names. At
 * its end, the base of each newly changed path is the host's version then, or VERSION_UNKNOWN if
 * the user changed the path during the run.
 *
 * An apply moves the base to the version that it wrote. An apply of a relative (apply_journal.h)
 * moves it to the version in the layers that both copies share, like a merge base in git. A record
 * counts only while the apply before it does, so `undo` has nothing to restore here.
 */
#pragma once

#include "common/table.h"
#include "sandbox/workspace/copy/layers.h"

struct baseline {
    struct table bases, marks;
    bool has_applies; /* the copy or a relative has been applied */
};

/* Fills a zeroed baseline. If a run was killed, it first calls baseline_end_run. */
MUST_USE bool baseline_load(struct baseline *baseline, const struct copy *copy, struct error *err);
void baseline_free(struct baseline *baseline);
#define AUTO_BASELINE AUTO(baseline_free)

/* The base of a change. For a path without a record, the host had nothing. */
struct version baseline_version(const struct baseline *baseline, const struct change *change);
/* Whether an apply set the path's base. */
bool baseline_is_applied(const struct baseline *baseline, const char *path);

/*
 * Before a copy is resumed, these record which paths keep their base. `is_opaque` means that the
 * copy hides the host's files under the path. Any other path that the agent writes gets a new base.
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
 * For a fork of a snapshot from the time `taken`. Where the host has lost the result of a later
 * apply, this restores the snapshot's base, so that the change counts as unapplied.
 */
MUST_USE bool baseline_rewind(const struct copy *fork, uint64_t taken, struct error *err);

/*
 * Makes the copy's version the base, so that the path is not a change and is read from the host.
 * Unless `records` is NULL, it gets a record for baseline_save_records.
 */
void baseline_take_copy(struct baseline *baseline, const struct copy *copy, struct change *change,
                        struct buf *records);
MUST_USE bool baseline_save_records(const struct copy *copy, const struct buf *records,
                                    struct error *err);

/* The base of a held change is known at once. Collect its records, and then append them. */
void baseline_add_record(struct buf *records, const char *path, struct version host);
MUST_USE bool baseline_append(const struct copy *copy, struct span records, struct error *err);
