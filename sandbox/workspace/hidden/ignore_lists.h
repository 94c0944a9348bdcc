/*
 * P8: has git in the sandbox ignore the hidden files. Otherwise `git add -A` would commit a
 * stand-in, and `git stash -u` would fail to remove one. No ignore list on the host is changed.
 */
#pragma once

#include "sandbox/git/repository.h"
#include "sandbox/workspace/hidden/hidden_set.h"

/*
 * Before the sandbox is built: adds patterns for `files`, which end with NULL, to `lines`. A
 * repository that will not read the job's global list gets them in a mount over its info/exclude.
 *
 * A `!` pattern in a .gitignore outranks both. In a live workspace such a list gets a mount too,
 * and `covered` gets its path, because git must not commit that list either.
 */
void ignore_add_to_plan(struct plan *plan, const struct hidden_file *const *files,
                        struct buf *lines, struct strlist *covered);
/* The same for the .gitignore of a file in a private copy, once the sandbox is built. */
MUST_USE bool ignore_add_to_copy(const struct plan *plan, int init,
                                 const struct repository *repository,
                                 const struct hidden_file *file, struct error *err);
/* Adds a pattern for a real path, if that is in a repository. */
void ignore_add_path(struct buf *lines, const char *path);
/* Adds those patterns to the job's global ignore lists. */
void ignore_add_to_job(struct job *job, const struct plan *plan, struct buf *lines);
/* For a file that is hidden in mid-run: adds a mount over info/exclude to the plan; or NULL. */
const struct mount *ignore_add_late(struct plan *plan, const struct hidden_file *file);
/* After a live run that began at `began`: logs where a hidden file stopped `git stash -a`. */
void ignore_review(const struct plan *plan, const struct hidden_file *const *files, time_t began);
