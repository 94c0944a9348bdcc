/* Finds repositories. An agent can write `.git`, so unlike git this checks where it leads. */
#pragma once

#include "common/error.h"
#include "common/table.h"

/* Real paths, for repository_free. */
struct repository {
    char *top;        /* the working tree; NULL for a bare repository */
    char *git_dir;    /* holds HEAD and the index */
    char *common_dir; /* holds objects, refs and config; differs only for a linked worktree */
};

/*
 * Finds the repository whose `.git` is in the real directory `top`. A `.git` file or link counts
 * only if it leads to a place inside `top`, or to a git directory that names `top` in turn, or to a
 * separate git directory to which it led before any agent could write it.
 */
bool repository_at(struct repository *repository, const char *top);
/* The same for the nearest `.git` at or above the real `directory`, on one file system. */
bool repository_find(struct repository *repository, const char *directory);
/* Call it before an agent can write `.git`, so that a separate git directory is found again. */
MUST_USE bool repository_remember(const struct repository *repository, struct error *err);
/* The repository as git would see it. An agent may have chosen it: use it only to guard more. */
void repository_of_git_dir(struct repository *repository, const char *git_dir);
/* The absolute path that a `.git` file or link in `top` names, unchecked, for mem_free; or NULL. */
char *repository_link_target(const char *top);
/* Whether that path resolves to the real `git_dir`. */
bool repository_leads_to(const char *top, const char *git_dir);
/* The path in a file such as `.git` or `commondir`, trimmed as git trims it. */
struct span git_path_in(struct span text);
void repository_free(struct repository *repository);
#define AUTO_REPOSITORY AUTO(repository_free)

/*
 * Groups paths by repository. An entry is a struct of the caller's, of `entry_size` bytes, that
 * starts with a struct repository. The caller sets the first two fields.
 */
struct repository_cache {
    size_t entry_size;
    void (*clear_entry)(void *entry); /* frees the caller's fields; may be NULL */
    struct table by_top, by_directory;
};

/* The entry for repository_find(directory), which is zeroed if it is new; or NULL. */
void *repository_cache_find(struct repository_cache *cache, const char *directory);
void repository_cache_free(struct repository_cache *cache);
#define AUTO_REPOSITORY_CACHE AUTO(repository_cache_free)
