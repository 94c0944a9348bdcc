/* P7: which of the plain files in a git directory are harmless, guarded, or never applied. */
#pragma once

#include "sandbox/workspace/commits/git_dirs.h"

/* For a path for which commits_add was true. The result overrides that of file_names.h. */
enum commits_treatment commits_treatment(const struct commits *commits, const char *path);

/* False if continuing the unfinished operation in this git directory could run a program, or write
 * files or refs that `diff` does not name. */
bool commits_is_harmless_operation(const struct layered *directory);
/* False if aborting or finishing the agent's rebase would drop commits of its branch in `refs`. */
bool commits_rebase_matches(const struct git_dir *git_dir, const struct git_state *refs);
/* Adds the object ids that the files of an unfinished operation mention. */
MUST_USE bool commits_add_operation_ids(const struct layered *directory, struct strlist *ids,
                                        struct error *err);
