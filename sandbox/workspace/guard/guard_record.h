/*
 * What a live run knows of its guarded files. It is stored, so that the run can be reviewed after
 * it was killed, and so that another run in the same directory does not trust this agent's files.
 *
 *   STATE/guards/              locked while a run starts or is reviewed
 *   STATE/guards/ID/           locked while the run lives; its time says when it last did
 *   STATE/guards/ID/record     this structure, with a version
 *   STATE/guards/ID/private/N  a private copy
 *   STATE/guards/ID/git/ID-N   a private copy of a git config file
 */
#pragma once

#include "common/table.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/saved_tree.h"

/* Inside, each git config file is a link to its private copy in this directory. */
#define GUARDS_GIT_DIRECTORY "/run/postern-config"

enum guard_kind {
    GUARD_PRIVATE, /* the agent has a copy, and cannot reach the host's */
    GUARD_SHARED,  /* the agent can change the host's, which is put back at the end */
    GUARD_FIXED,   /* it is hidden or read-only */
    GUARD_LIVE,    /* --write has given it to the agent */
    GUARD_REMOVED, /* the agent has removed its repository, so it answers for its path no longer */
};

struct guard {
    char *path; /* with no link on the way */
    enum guard_kind kind;
    bool is_config;              /* git's */
    struct file_id self, parent; /* of what was covered; zero unless it is known as the user's */
    struct saved_tree host;      /* the user's version */
    struct saved_tree given;     /* what the private copy began as */
    uint64_t number;             /* of the private copy */
    uint64_t link_number;        /* of a config's, even once removed: copies of the link remain */
    struct buf kept_back;        /* settings that were taken out of the host's config, to hold */
    bool is_late;    /* it was covered during the run, so the agent may have a descriptor of it */
    bool is_exposed; /* the agent can have had a hand in what is at the path now */

    /* These are not stored. */
    bool has_refused_removal;
    struct buf unfiltered; /* the host's config before the review took settings out of it */
};

struct guard_record {
    char *state, *directory;
    char *workspace, *home;
    struct strlist roots;        /* what the agent can write */
    struct strlist repositories; /* the user's git directories in them */
    struct guard **items;
    size_t count;
    struct table by_path;
    uint64_t copies; /* how many private copies have been made */
    int lock;        /* on `directory`, or -1 */

    /* These real paths are not stored. */
    struct strlist own;     /* the settings and hooks of the workspace's own repository */
    struct strlist hidden;  /* what is hidden whatever its name, and need not exist yet */
    struct strlist configs; /* git's, which may have any name */
    struct table plain;     /* of the survey at the start, to shorten the one at the end */
};

/* Adds an empty guard, or gives the one that has this path. */
struct guard *guard_record_add(struct guard_record *guards, const char *path, enum guard_kind kind);
/* Makes it GUARD_REMOVED, after which only `guards->of` has it. */
void guard_record_retire(struct guard_record *guards, struct guard *guard);
/* The innermost guard that answers for `path`, or NULL. */
struct guard *guard_record_over(const struct guard_record *guards, const char *path);
/* Whether what was covered at the start is still at its path. */
bool guard_is_in_place(const struct guard *guard);
bool guard_record_has_root_over(const struct guard_record *guards, const char *path);
/* Where the private copy is on the host, for mem_free. */
ALLOCATES char *guard_private_path(const struct guard_record *guards, const struct guard *guard);
/* Sets what is no part of a guarded tree at `path`: git's samples, and checkouts in .claude. */
void guard_set_exceptions(struct saved_tree *saved, const char *path);

/* Waits for the lock on all records. Close the descriptor to release it. */
MUST_USE int guard_record_lock_all(const char *state, struct error *err);
/* The directories of all records. These three need that lock. */
void guard_record_list(const char *state, struct strlist *directories);
MUST_USE struct guard_record *guard_record_create(const char *state, struct error *err);
/* `lock` is -1 if its run still lives. Without a stored record, the result has no roots. */
MUST_USE struct guard_record *guard_record_load(const char *state, const char *directory,
                                                struct error *err);
MUST_USE bool guard_record_save(const struct guard_record *guards, struct error *err);
/* Removes the stored record and the private copies. */
void guard_record_remove(const struct guard_record *guards);
void guard_record_free(struct guard_record **pointer);
#define AUTO_GUARDS AUTO(guard_record_free)
