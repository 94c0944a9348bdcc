/*
 * Finds repositories. Git's own search trusts whatever `.git` says, and an agent can write `.git`,
 * so this search checks each claim.
 */
#pragma once

#include "common/error.h"
#include "common/span.h"

/* Real paths, for repository_free. */
struct repository {
    char *top;        /* the working tree; NULL for a bare repository */
    char *git_dir;    /* holds HEAD and the index */
    char *common_dir; /* holds objects, refs and config; differs only for a linked worktree */
};

/*
 * The repository whose `.git` is in the real directory `top`; false if there is none. A `.git` file
 * or link counts only if it leads to somewhere in `top`, if the git directory names `top` in turn,
 * or if that is a separate git directory to which `.git` led before any agent could write it.
 */
bool repository_at(struct repository *repository, const char *top);
/* The same for the nearest `.git` at or above the real `directory`, on one file system. */
bool repository_find(struct repository *repository, const char *directory);
/* Call it before an agent can write `.git`, so that a separate git directory is found again. */
MUST_USE bool repository_remember(const struct repository *repository, struct error *err);
/* What git would make of a git directory. An agent may have chosen the result: only guard by it. */
void repository_of_git_dir(struct repository *repository, const char *git_dir);
/* The absolute path that a `.git` file or link in `top` names, unchecked, for mem_free; or NULL. */
char *repository_link_target(const char *top);
/* The text of a file that names a path, such as `.git` or `commondir`, as git reads it. */
struct span git_path_in(struct span text);
void repository_free(struct repository *repository);
#define AUTO_REPOSITORY AUTO(repository_free)
