/*
 * The guards of one live run. The record is stored, so that a run that was killed can be reviewed,
 * and so that another run in the same directory does not trust this agent's files.
 *
 *   STATE/guards/              locked while a run starts or is reviewed
 *   STATE/guards/ID/           locked while the run lives; its mtime is the last heartbeat
 *   STATE/guards/ID/record     this structure, with a version
 *   STATE/guards/ID/private/N  a private copy
 *   STATE/guards/ID/git/ID-N   a private copy of a git config file
 */
#pragma once

#include "common/table.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/path.h"
#include "sandbox/files/saved_tree.h"

/* In the sandbox, each git config file is a link to its private copy in this directory. */
#define GUARDS_GIT_DIRECTORY "/run/postern-config"

enum guard_kind {
    GUARD_PRIVATE, /* the agent has a copy, and cannot reach the host's */
    GUARD_SHARED,  /* the agent can change the host's, which is put back at the end */
    GUARD_FIXED,   /* it is hidden or read-only */
    GUARD_LIVE,    /* --write has given it to the agent */
    GUARD_REMOVED, /* the agent has removed its repository, so the guard is inactive */
};

struct guard {
    char *path; /* no parent directory is a link */
    enum guard_kind kind;
    bool is_config;              /* a git config file */
    struct file_id self, parent; /* zero unless the file is known to be the user's */
    struct saved_tree host;      /* the user's version */
    struct saved_tree given;     /* the private copy as the agent got it */
    uint64_t number;             /* of the private copy */
    uint64_t link_number;        /* the same for a config; it stays, as copies of the link do */
    struct buf kept_back;        /* settings that were removed from the host's config, to hold */
    bool is_late;                /* guarded only during the run, so the agent may have it open */
    bool is_exposed;             /* the agent may have written the present file */

    /* These are not stored. */
    bool has_refused_removal;
    struct buf unfiltered; /* the host's config before the review took settings out of it */
};

struct guard_record {
    char *state, *directory;
    char *workspace, *home;
    struct strlist roots;        /* the paths that the agent can write */
    struct strlist repositories; /* the user's git directories in them */
    struct guard **items;
    size_t count;
    struct table by_path;
    uint64_t copies; /* how many private copies have been made */
    int lock;        /* on `directory`, or -1 */

    /* These real paths are not stored. */
    struct strlist own;     /* the settings and hooks of the workspace's own repository */
    struct strlist hidden;  /* hidden whatever their names; they need not exist yet */
    struct strlist configs; /* git config files, which may have any name */
    struct table plain;     /* from the scan at the start, to shorten the scan at the end */
};

/* Adds an empty guard, or returns the existing guard of this path. Either gets `kind`. */
struct guard *guard_record_add(struct guard_record *guards, const char *path, enum guard_kind kind);
/* Makes the guard GUARD_REMOVED, after which only `guards->items` has it. */
void guard_record_retire(struct guard_record *guards, struct guard *guard);
/* The guard of exactly `path`, or NULL. For these two, `guards` may be NULL. */
struct guard *guard_record_find(const struct guard_record *guards, const char *path);
/* The innermost guard that is responsible for `path`, or NULL. */
struct guard *guard_record_over(const struct guard_record *guards, const char *path);
/* Whether the file that was guarded is still the one at the guard's path. */
bool guard_is_in_place(const struct guard *guard);
/* Where the private copy is on the host, for mem_free. */
ALLOCATES char *guard_private_path(const struct guard_record *guards, const struct guard *guard);
/* Excludes git's sample hooks, and the checkouts in .claude, from the guarded tree at `path`. */
void guard_set_exceptions(struct saved_tree *saved, const char *path);

/* Waits for the lock on all records. Close the descriptor to release it. */
MUST_USE int guard_record_lock_all(const char *state, struct error *err);
/* Adds the directories of all records. This and the next two functions need that lock. */
void guard_record_list(const char *state, struct strlist *directories);
MUST_USE struct guard_record *guard_record_create(const char *state, struct error *err);
/* The result's `lock` is -1 if its run is alive. If no record was saved, it has no roots. */
MUST_USE struct guard_record *guard_record_load(const char *state, const char *directory,
                                                struct error *err);
MUST_USE bool guard_record_save(const struct guard_record *guards, struct error *err);
/* Removes the stored record and the private copies. */
void guard_record_remove(const struct guard_record *guards);
void guard_record_free(struct guard_record **pointer);
#define AUTO_GUARDS AUTO(guard_record_free)
