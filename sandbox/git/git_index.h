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
 * Adds each filter.NAME.required key, for the caller to turn off. Git filters recently changed
 * files whenever it writes the index, and the git of git_run.h cannot start a filter.
 */
void git_index_list_required_filters(const struct repository *repository, struct strlist *keys);
