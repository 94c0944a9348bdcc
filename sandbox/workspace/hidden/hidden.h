/*
 * P1: hides credential files from the agent, and gives it a stand-in for each.
 *
 *   stand_in        writes the text that replaces a file
 *   remembered      the files that earlier runs hid for more than their names
 *   authored        the contents that agents wrote themselves, which need no hiding
 *   hidden_set      decides which files are hidden
 *   ignore_lists    has git in the sandbox ignore an untracked hidden file
 *   skip_worktree   has git skip a tracked one
 *   index_repair    takes a hidden file out of the index again after a run
 *   hidden          the steps of a run
 */
#pragma once

#include "sandbox/workspace/hidden/hidden_set.h"

/*
 * P8: keeps git from committing a stand-in, or from failing half-way on one. Git ignores an
 * untracked hidden file (ignore_lists.h), and skips a tracked one (skip_worktree.h).
 */

/* While `is_index_behind`, call this periodically with the sandbox running. It does not wait. */
void hidden_retry(struct hidden *hidden, const struct plan *plan);

/*
 * Call it before the command starts in a private copy, whose first process is `init`. It has git
 * there skip each tracked file whose stand-in looks like an edit, and ignore the untracked files.
 * It fails if git could commit the stand-in for a file with a merge conflict.
 */
MUST_USE bool hidden_skip_in_copy(const struct hidden *hidden, const struct plan *plan, int init,
                                  struct error *err);

/* Once the sandbox has ended: logs where git has failed on a hidden or protected file. */
void hidden_review(const struct hidden *hidden, const struct plan *plan);

/*
 * Decides on one path during the run. Returns its entry, or NULL if it is not to be hidden. In a
 * live workspace it has git skip a tracked file.
 */
const struct hidden_file *hidden_check(struct hidden *hidden, const struct plan *plan,
                                       const char *path);

/* Adds the policy's secrets that come from variables and plain files. */
void hidden_list_secrets(const struct policy *policy, struct strlist *secrets);

/* Adds the text that stands in for the file. */
void hidden_text(const struct hidden *hidden, const struct hidden_file *file, struct buf *text);

/*
 * At the start: calls hidden_set_decide on `paths`, which are the scan's `hidden` list and the
 * remembered files. Each file that is hidden gets an empty late mount, and patterns for git.
 */
MUST_USE bool hidden_cover(struct hidden *hidden, struct plan *plan, const struct strlist *paths,
                           struct error *err);
/* Once the broker is ready: gives those mounts their text, and has git skip tracked files. */
void hidden_fill(struct hidden *hidden, struct plan *plan, struct job *job, json_t *ready);
/* Logs one line that names the hidden files, if any, and one for the files that git skips. */
void hidden_announce(const struct hidden *hidden, const struct plan *plan);

/* Call it once the run's guard record is gone, so that git stops skipping the run's files. */
void hidden_free(struct hidden *hidden);
