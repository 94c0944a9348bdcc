/*
 * Edits the index of one of the user's repositories, while the user's or the agent's git may be
 * running there too.
 */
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

/* Gives each path of `changes` those entries and bits, whatever it has. */
MUST_USE bool index_set_entries(const struct repository *repository,
                                const struct git_index *changes, struct error *err);

/*
 * Has git skip the real path in the private copy of `repository` that a sandbox has under `root`,
 * before any agent runs there. It needs no record, since `apply` takes no such bit to the host.
 */
MUST_USE bool index_skip_in_copy(const struct repository *repository, const char *root,
                                 const char *path, struct error *err);

/* Whether git may be ignoring the skip-worktree bits of files that are present. */
bool index_is_sparse(const struct repository *repository);
bool index_is_locked(const char *git_dir);

/* Waits a second at most for git's lock on the index to go, and says whether it has. */
bool index_await_unlock(const char *git_dir);

/* Keeps the index of each git directory in a copy's `directory`, to tell what its work changes. */
void index_save_all(const char *directory, const struct strlist *git_dirs);

/* Where the index of `git_dir` is kept in the `directory` of a run or copy, for mem_free. */
char *index_saved_path(const char *directory, const char *git_dir);
/* Moves the saved indexes to another directory, unless that has its own. */
void index_move_saved(const char *from, const char *to);
