/*
 * Git's index as a list of entries. An agent's index file never reaches the host, because its
 * cached file times and trees could make `git status` hide a change, or `git commit` record unseen
 * content.
 */
#pragma once

#include "sandbox/git/git_layers.h"
#include "sandbox/git/repository.h"

#define GIT_MODE_LINK "120000"
#define GIT_MODE_SUBMODULE "160000"

/*
 * `entries` has a text for each path, with a line "FLAG MODE ID STAGE" for each stage. FLAG is S
 * for skip-worktree, N for intent-to-add and H otherwise; it is lower case for assume-unchanged.
 * Zeroed, the index is empty.
 */
struct git_index {
    struct table entries;
    struct strlist paths;
};

/*
 * Parses the bytes of an index in the scratch `repository`. A split index has its other half in the
 * git directory `copy` or `host`.
 */
MUST_USE bool git_index_read(struct git_index *index, const struct repository *repository,
                             struct span bytes, const struct layered *copy,
                             const struct layered *host, struct error *err);
/* Reads the present index of `repository`. */
MUST_USE bool git_index_read_current(struct git_index *index, const struct repository *repository,
                                     struct error *err);
/* Reads the index that a checkout of the commit would make. */
MUST_USE bool git_index_read_commit(struct git_index *index, const struct repository *repository,
                                    const char *commit, struct error *err);
const char *git_index_get(const struct git_index *index, const char *path);
/* In a list of changes, `entries` is "" for a path that is to be removed. */
void git_index_set(struct git_index *index, const char *path, const char *entries);
void git_index_free(struct git_index *index);
#define AUTO_GIT_INDEX AUTO(git_index_free)

/* Whether two paths' entries, which may be NULL, differ at most in the flags that hide a change. */
bool git_entries_match(const char *a, const char *b);
/* Removes the entries, but leaves the path in `paths`. */
void git_index_remove(struct git_index *index, const char *path);
/* Adds to `changes` the entries that turn `from` into `to`. */
void git_index_subtract(const struct git_index *from, const struct git_index *to,
                        struct git_index *changes);
/* Adds the ids of the blobs that these entries name. */
void git_index_add_blobs(const char *entries, struct strlist *ids);
/* Adds the bytes of the index that git_index_read last read in `scratch`, with the changes. */
MUST_USE bool git_index_rewrite(const struct repository *scratch, const struct git_index *changes,
                                struct buf *bytes, struct error *err);
/* Makes the changes in the index of `repository`. It is idempotent. */
MUST_USE bool git_index_update(const struct repository *repository, const struct git_index *changes,
                               struct error *err);

/*
 * Edits an index in which the user's or the agent's git may be at work too. It borrows
 * `repository`. Zero the other fields, and then call index_editor_open.
 */
struct index_editor {
    const struct repository *repository;
    struct strlist environment; /* for each git */
    bool is_sparse;
};

void index_editor_open(struct index_editor *editor);
void index_editor_close(struct index_editor *editor);

MUST_USE bool index_editor_run(const struct index_editor *editor, const char *const *arguments,
                               struct span input, struct buf *out, struct error *err);
/* Gives `input`, unless it is empty, to `git update-index OPTION`. It waits for git's lock. */
MUST_USE bool index_editor_update(const struct index_editor *editor, const char *option,
                                  const struct buf *input, struct error *err);

/* Replaces the entries and bits of each path in `changes`. */
MUST_USE bool index_set_entries(const struct repository *repository,
                                const struct git_index *changes, struct error *err);

/*
 * Has git skip the real `path` in the private copy of `repository`, in the sandbox whose root is
 * `root`. Call it before the agent runs. No record is needed: `apply` drops such a bit.
 */
MUST_USE bool index_skip_in_copy(const struct repository *repository, const char *root,
                                 const char *path, struct error *err);

/* Whether git may be ignoring the skip-worktree bits of files that are present. */
bool index_is_sparse(const struct repository *repository);
bool index_is_locked(const char *git_dir);

/* Waits up to a second for git's lock on the index to go, and returns whether it has gone. */
bool index_await_unlock(const char *git_dir);

/* Saves each index in the `directory` of a run or copy, to tell later which entries changed. */
void index_save_all(const char *directory, const struct strlist *git_dirs);

/* The path at which the index of `git_dir` is saved in `directory`, for mem_free. */
char *index_saved_path(const char *directory, const char *git_dir);
/* Moves the saved indexes to another directory, unless that has its own. */
void index_move_saved(const char *from, const char *to);
