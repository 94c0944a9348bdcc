/*
 * Runs the host's git, outside the sandbox, on files that an agent may have written.
 *
 * This directory has all that Postern knows about git's own formats, and nothing about runs:
 *
 *   repository                  finds repositories without trusting `.git`
 *   git_config                  parses config files
 *   git_keys                    says which settings run a program or hold a credential
 *   git_index                   reads and edits an index
 *   tracked                     says whether git already holds a file's content
 *   git_layers, git_state       read the refs and files of a git directory in a private copy
 *   git_objects                 verifies the objects that an agent made
 */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/git/repository.h"

#define GIT_OUTPUT_MAX (256 * MIB)
#define GIT_TIMEOUT_SECONDS 60
/* For a git that a run waits for. An agent can leave a FIFO where git expects a file. */
#define GIT_SHORT_SECONDS 10

/* Only `arguments` is required. */
struct git_call {
    const struct repository *repository; /* git starts in its top; NULL for none */
    const char *const *arguments;        /* the words after "git" */
    const char *const *environment;      /* NAME=VALUE; these replace the defaults */
    struct span input;
    int input_fd, output_fd; /* unless 0, used in place of `input` and `out` */
    size_t output_max;       /* for `out`; 0 for GIT_OUTPUT_MAX */
    int timeout_seconds;     /* 0 for GIT_TIMEOUT_SECONDS */
    bool reads_user_config;  /* read the system's and the user's files, with no overrides */
    int *status;             /* if set, gets the exit status, and any status is a success */
    /* If set, it is called several times a second while git is silent. False kills git. */
    bool (*goes_on)(void *context);
    void *context;
};

/* Whether the host has a git that no agent can have written. */
bool git_is_installed(void);

/*
 * Runs git and adds its standard output to `out`, which may be NULL. The error quotes git's
 * message.
 *
 * Git can start no process and open no socket, so no hook, filter, pager or helper runs, whatever
 * the repository says. Commands that start other git commands (fetch, gc, stash, status with
 * submodules) fail for the same reason: use plumbing. Replace refs are ignored, pathspecs are
 * literal, and optional locks are not taken.
 */
MUST_USE bool git_run(const struct git_call *call, struct buf *out, struct error *err);

/* For a query whose failure needs no message: the caller takes it as "no" or "nothing". */
bool git_query(const struct git_call *call, struct buf *out);
/* Runs a query that prints NUL-terminated paths, and adds each as a path under `top`. */
bool git_query_paths(const struct git_call *call, const char *top, struct strlist *paths);

#define GIT_QUERY(in, out, ...) \
    git_query(&(struct git_call){.repository = (in), .arguments = GIT_LIST(__VA_ARGS__)}, out)
#define GIT_RUN(in, out, err, ...) \
    git_run(&(struct git_call){.repository = (in), .arguments = GIT_LIST(__VA_ARGS__)}, out, err)
