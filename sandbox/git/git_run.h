/*
 * Finds repositories, and runs the host's git on them. Both happen outside the sandbox, on files
 * that an agent may have written.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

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

#define GIT_OUTPUT_MAX (256 * MIB)
#define GIT_TIMEOUT_SECONDS 60

/* A list of strings for `struct git_call`. */
#define GIT_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Only `arguments` is required. */
struct git_call {
    const struct repository *repository; /* git starts in its top; with NULL it sees none */
    const char *const *arguments;        /* what follows "git" */
    const char *const *environment;      /* NAME=VALUE; these replace the defaults */
    struct span input;
    int input_fd, output_fd; /* unless 0, used in place of `input` and `out` */
    size_t output_max;       /* for `out`; 0 for GIT_OUTPUT_MAX */
    int timeout_seconds;     /* 0 for GIT_TIMEOUT_SECONDS */
    bool reads_user_config;  /* the system's and the user's files, and no overrides of ours */
    int *status;             /* if set, gets the exit status, and any status is a success */
    /* If set, it is called several times a second while git is silent. False ends git. */
    bool (*goes_on)(void *context);
    void *context;
};

/* Whether the host has a git that no agent can have written. */
bool git_is_installed(void);

/*
 * Runs git and adds its standard output to `out`, which may be NULL. The error quotes git's own.
 *
 * Git can start no process and open no socket, so no hook, filter, pager or helper runs, whatever
 * the repository says. Commands that start other git commands (fetch, gc, stash, status with
 * submodules) fail for the same reason: use plumbing. Replace refs are ignored, pathspecs are
 * literal, and optional locks are not taken.
 */
MUST_USE bool git_run(const struct git_call *call, struct buf *out, struct error *err);

#define GIT_RUN(in, out, err, ...) \
    git_run(&(struct git_call){.repository = (in), .arguments = GIT_LIST(__VA_ARGS__)}, out, err)
