/*
 * What a copy did to the git repositories in it, and how that comes back to the host. Git's own
 * directories are not applied file by file: objects are verified, refs, HEAD, the index and the
 * configuration are merged with what the user did meanwhile, and only the remaining files (hooks,
 * the state of an unfinished merge) are left to the caller. The copy is hostile input throughout.
 *
 * In the order in which things happen:
 *
 *   before a run   commits_record.c    notes the host's refs, HEAD and index: the record
 *                  commits_resume.c    brings a resumed copy up to date, where that is safe
 *   diff, apply    commits.c           finds the git directories among the changed paths
 *                  commits_merge.c     compares record, copy and host, and decides what moves
 *                  commits_index.c     does the same for each entry of the index
 *                  commits_plan.c      turns that into steps
 *                  commits_describe.c  and into lines for the user
 *                  commits_files.c     says which of git's other files the caller may apply
 *   apply, undo    git_steps.c         takes the steps, forwards or backwards
 *
 * No git on the host opens a directory that the agent wrote. What it wrote is read only through
 * git_layers.h, which follows no link. Refs are parsed by git_state.h, the index is rebuilt by
 * git_index.h, and objects pass the quarantine of git_objects.h.
 *
 * `diff` and `apply` call commits_open, commits_add for every changed path, commits_compare, and
 * then commits_treatment for every changed path. All paths are absolute paths on the host.
 */
#pragma once

#include "sandbox/git/git_layers.h"
#include "sandbox/workspace/commits/commits_types.h"

struct commits;

ALLOCATES struct commits *commits_open(const struct layered_copy *copy,
                                       const struct commits_options *options);
void commits_free(struct commits **pointer);
#define AUTO_COMMITS AUTO(commits_free)

/* Takes note of a path that the layers change. False if it is none of git's, and so not of this
 * module. */
bool commits_add(struct commits *commits, const char *path);
/* Works out what would be applied. It changes nothing on the host. */
MUST_USE bool commits_compare(struct commits *commits, struct error *err);

/*
 * Whether the user's commits changed this file of a working tree, and the agent's git lacks them.
 * The agent's `git stash` or `git restore` then writes the version from before those commits.
 */
bool commits_is_outdated(const struct commits *commits, const char *path);

struct commits_summary commits_summarize(const struct commits *commits);
/* Adds lines, safe for a terminal, that say what `apply` would do or why it would not. `is_brief`
 * lists no commits. */
void commits_describe(const struct commits *commits, bool is_brief, struct buf *out);
/* Adds a line for each conflict. */
void commits_describe_conflicts(const struct commits *commits, struct buf *out);

/*
 * The steps of `apply`. `journal` is a directory for this module alone, which is kept for `undo`.
 *
 * 1. commits_prepare, before anything else changes: verifies the objects and writes the plan to
 *    `journal`. It changes nothing on the host. `files` are the paths that the caller will change.
 * 2. The caller commits its own journal and applies the files.
 * 3. git_steps_apply. After a crash, call it again, or call git_steps_undo.
 *
 * To undo: git_steps_check_undo, which fails if the user changed since what would be restored; then
 * git_steps_undo, which also may be repeated; then the caller's files. All three do nothing if
 * `journal` has no plan.
 */
MUST_USE bool commits_prepare(struct commits *commits, const struct strlist *files,
                              const char *journal, struct error *err);
