/* Edits the index of a repository in which the user's or the agent's git may be running too. */
#pragma once

#include "sandbox/git/git_index.h"

/* Borrows `repository`. Zero the other fields, and then call index_editor_open. */
struct index_editor {
    const struct repository *repository;
    struct strlist options, environment; /* for each git */
    bool is_sparse;
};

void index_editor_open(struct index_editor *editor);
void index_editor_close(struct index_editor *editor);
#define AUTO_INDEX_EDITOR AUTO(index_editor_close)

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
