/*
 * A resumed copy shows the host as it is, plus those of the agent's changes that the host lacks. So
 * a file that was applied, or only touched, is read from the host again.
 *
 * overlayfs cannot see through a layer, and the stored layers must stay whole for `undo`, snapshots
 * and forks. So such a run gets an empty upper layer, and in place of the others a temporary layer
 * with hard links to the unapplied files. Git directories stay as the layers have them, because
 * commits_record.h brings those up to date.
 */
#pragma once

#include "sandbox/workspace/copy/copy.h"

/* Before a run, with COPY_WRITE. */
MUST_USE bool resume_prepare(struct copy *copy, struct error *err);
/* Removes the temporary layer, if there is one. */
MUST_USE bool resume_end(const struct copy *copy, struct error *err);
