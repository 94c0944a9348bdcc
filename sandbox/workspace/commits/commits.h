/*
 * Brings the git work in a private copy back to the host. Git directories are not applied file by
 * file. Objects are verified, and refs, HEAD, the index and the config are merged with the user's
 * later work. Only the remaining files (hooks, the state of an unfinished merge) are left to the
 * caller. The copy is hostile input throughout. The modules, in the order in which they act:
 *
 *   before a run   commits_record     records the host's state, and updates a resumed copy
 *   diff, apply    git_dirs           finds the git directories among the changed paths, and says
 *                                     which of git's other files the caller may apply
 *                  commits            compares record, copy and host, and decides which refs move
 *                  merge_state        does the same for each entry of the index
 *                  config_merge       and for each setting, by the rules of config_allowlist
 *                  commits_plan       turns the decisions into steps
 *                  commits_describe   and into lines for the user
 *   apply, undo    git_steps          takes the steps, forwards or backwards
 *
 * No git on the host opens a directory that the agent wrote. The agent's files are read only
 * through git_layers.h, which follows no link, and its objects pass the quarantine of
 * git_objects.h.
 *
 * `diff` and `apply` call commits_open, commits_add for every changed path, commits_compare, and
 * then commits_treatment for every changed path. All paths are absolute paths on the host.
 */
#pragma once

#include "sandbox/workspace/commits/git_dirs.h"

ALLOCATES struct commits *commits_open(const struct layered_copy *copy,
                                       const struct commits_options *options);
void commits_free(struct commits **pointer);

/* Decides which changes an apply would make. It changes nothing on the host. */
MUST_USE bool commits_compare(struct commits *commits, struct error *err);

/*
 * Whether the user's commits changed this file of a working tree, and the agent's git lacks them.
 * The agent's `git stash` or `git restore` then writes the version from before those commits.
 */
bool commits_is_outdated(const struct commits *commits, const char *path);

/* Adds escaped lines that describe the changes and conflicts. `is_brief` lists no commits. */
void commits_describe(const struct commits *commits, bool is_brief, struct buf *out);

/*
 * The first step of `apply`: checks the LFS objects, and saves the plan in the directory `journal`.
 * It changes nothing on the host. `files` are the paths that the caller will change. The caller
 * then saves its own journal, applies the files, and calls git_steps_apply.
 */
MUST_USE bool commits_prepare(struct commits *commits, const struct strlist *files,
                              const char *journal, struct error *err);
