/*
 * Before a run in a copy, records the host's state of each git directory. The agent sees only that
 * state, and the record is the base of the later three-way merge.
 */
#pragma once

#include "sandbox/git/git_layers.h"

/*
 * Records the host's refs, HEAD, index and config, so that the user's later changes can be told
 * from the agent's, and brings a resumed copy up to date with them. `git_dirs` has every directory
 * named .git under the roots. Their submodules and worktrees are found here, as are roots that are
 * git directories. In the first run of a copy it starts no program.
 */
MUST_USE bool commits_record(const struct layered_copy *copy, const struct strlist *git_dirs,
                             struct error *err);

/* `type` is S_IFREG, S_IFDIR for a directory that hides the host's, or S_IFCHR for a whiteout. */
typedef bool commits_pin_writer(void *context, const char *path, mode_t type, struct span text,
                                struct error *err);
/*
 * Gives `write` the files with the recorded refs, HEAD and index, to be mounted between the copy's
 * layers and the host. Otherwise a commit by the user during the run would give the agent a new
 * HEAD with an old index, and the agent's next commit would revert the user's (P8).
 */
MUST_USE bool commits_pin(const char *record, commits_pin_writer *write, void *context,
                          struct error *err);
