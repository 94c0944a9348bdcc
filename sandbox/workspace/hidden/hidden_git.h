/*
 * P8: keeps git from committing a stand-in, or from failing half-way on one. Git ignores an
 * untracked hidden file (ignore_lists.h), and skips a tracked one (skip_worktree.h).
 */
#pragma once

#include "sandbox/workspace/hidden/hidden_set.h"

/* Before the job starts: has git ignore or skip the hidden and the protected files. */
void hidden_git_begin_run(struct hidden *hidden, struct plan *plan, struct job *job);
/* During the run, after hidden_set_decide has been given the real path. */
void hidden_git_update(struct hidden *hidden, const struct plan *plan, const char *real);
/* Logs that git skips these paths, unless there are none. */
void hidden_git_announce(const struct plan *plan, const struct strlist *paths);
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
