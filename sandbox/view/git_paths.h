/* What git needs to see beyond the workspace, and what its settings name that must be guarded. */
#pragma once

#include "sandbox/git/git_run.h"
#include "sandbox/plan/plan.h"

/* The repository that the workspace is, or is a part of. A directory that git ignores has none. */
bool git_find_repository(struct repository *repository, const char *workspace);
/*
 * Call it once the plan shows `repository`, which is zeroed if there is none. It adds what git
 * looks for elsewhere, and warns of what only the user can have shown.
 */
void git_complete_view(struct plan *plan, const struct repository *repository);

/*
 * Adds a pattern of gitignore(5) if the plan mounts an empty .claude/worktrees. Otherwise
 * `git stash -u` and `git clean -d` would try to remove the mount, and fail.
 */
void git_ignore_checkouts(const struct plan *plan, struct buf *patterns);

/*
 * Adds the hook directories, included files and scripts that a repository's settings name. `top` is
 * its working tree, or NULL for the one that `git_dir` names.
 */
void git_add_named(struct strlist *paths, const char *git_dir, const char *top, const char *home);
/* The same for `top`, whose `.git` is a file or link. Git follows it, whatever `gitdir` says. */
void git_add_named_by_link(struct strlist *paths, const char *top, const char *home);
/* The same for the caller's and the system's settings alone, with the files that hold them. */
void git_add_named_by_user(struct strlist *paths, const char *worktree, const char *home);
