/* The three versions of a repository that commits.c compares: the record, the copy and the host. */
#pragma once

#include "sandbox/git/git_index.h"
#include "sandbox/workspace/commits/config_merge.h"
#include "sandbox/workspace/commits/git_dirs.h"

enum ref_action {
    ACTION_NONE,
    ACTION_SET,  /* or delete */
    ACTION_WAIT, /* keep the agent's value under refs/postern/ */
    ACTION_KEEP, /* the host's ref, which the agent deleted */
    ACTION_GUARDED,
};

struct ref_change {
    const char *name, *host, *copy;
    enum ref_action action;
    const char *reason; /* why it waits or is kept */
    char *waiting;      /* the ref under which it waits */
};

/* The three versions of one git directory. */
struct worktree {
    struct git_dir *git_dir;
    struct git_state *base, no_record, copy, host;
    bool is_in_copy;                   /* the agent could work in it */
    bool is_ahead;                     /* the host's HEAD stays, and lacks commits of the copy's */
    struct git_index staged, unstaged; /* the new index entries, and the host's old ones */
    struct strlist conflicts;
    struct git_index committed; /* the tree of the copy's HEAD, if it was needed */
    struct git_index held;      /* entries that replace the agent's at guarded paths */
    struct strlist hidden;      /* the hidden files that the agent added to the index */
    char *waiting;              /* the ref under which the agent's detached HEAD waits */
    struct config_merge configs[GIT_FILE_COUNT];
    struct buf next_base[GIT_FILE_COUNT]; /* without the guarded changes */
};

/* One repository with its worktrees. */
struct merge {
    struct commits *commits;
    struct git_dir *common;
    struct quarantine *quarantine;
    struct worktree **worktrees; /* the common directory's own is the first */
    size_t worktree_count;
    struct strlist names;
    struct ref_change *refs;
    size_t ref_count;
    struct buf stash; /* the host's new stash reflog */
    struct strlist new_stashes;
    size_t dropped_stashes;
    size_t lfs_objects;
    struct git_wanted wanted;
    struct git_state result; /* the host's refs, as far as they are decided */
};

/* The commit that HEAD is at, or NULL. */
const char *merge_copy_commit(const struct merge *merge, const struct worktree *worktree);
const char *merge_host_commit(const struct merge *merge, const struct worktree *worktree);
/* Whether `state`, whose refs are `refs`, is on another branch or commit than the record. */
bool merge_has_moved(const struct merge *merge, const struct worktree *worktree,
                     const struct git_state *state, const struct git_state *refs);
/* Whether the copy is on another branch or commit than the record. */
bool merge_agent_moved(const struct merge *merge, const struct worktree *worktree);
/* The side whose HEAD the host has after the apply. */
const struct git_state *worktree_final_state(const struct worktree *worktree);
void merge_free(struct merge *merge);

/* Fills the worktree's `staged`, `unstaged`, `conflicts`, `held` and `hidden`. */
MUST_USE bool merge_index(struct merge *merge, struct worktree *worktree, struct error *err);
/* P7: `committed` was read from unverified objects, so this checks it after quarantine_verify. */
MUST_USE bool merge_check_committed(const struct merge *merge, const struct worktree *worktree,
                                    struct error *err);
