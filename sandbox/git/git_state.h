/*
 * The refs and files of one git directory: on the host, in a copy, or as recorded when the copy's
 * run began. The files are read directly, because a run must not start a git for each of hundreds
 * of repositories, and no git may open a directory that an agent wrote.
 */
#pragma once

#include "common/table.h"
#include "sandbox/git/git_layers.h"

#define GIT_FILE_MAX (256 * MIB)
#define GIT_SYMBOLIC "ref: "

struct git_ref {
    char *name;
    char *value; /* an object id, or GIT_SYMBOLIC and a name; NULL if there is no such ref */
    bool is_loose;
};

enum git_file {
    GIT_INDEX,
    GIT_CONFIG,
    GIT_WORKTREE_CONFIG,
    GIT_STASH_LOG,
    GIT_SHALLOW,
    GIT_FILE_COUNT
};
extern const char *const git_file_names[GIT_FILE_COUNT];

/* Zeroed, it is a git directory that does not exist. */
struct git_state {
    char *path;        /* recorded: the git directory */
    struct table refs; /* struct git_ref by name, HEAD among them */
    struct buf files[GIT_FILE_COUNT];
    bool is_busy;      /* in a merge, rebase or the like */
    bool is_from_copy; /* recorded: the copy made it, and the host got it through `apply` */
    size_t layers;     /* recorded: how many layers the copy had when the two sides last agreed */
};

MUST_USE bool git_state_read(struct git_state *state, const struct layered *directory,
                             struct error *err);
/* The state that the agent sees: the files that the copy has, and `base` for the others. */
MUST_USE bool git_state_read_copy(struct git_state *state, const struct layered *directory,
                                  const struct git_state *base, struct error *err);
/* The same without `files`. */
MUST_USE bool git_state_read_copy_refs(struct git_state *state, const struct layered *directory,
                                       const struct git_state *base, struct error *err);
/*
 * Where a ref of the host has a value that the copy had in a frozen layer, sets that value in
 * `base`. Such a value came from applying a copy that shares the layer, and is not the user's work.
 */
MUST_USE bool git_state_catch_up(struct git_state *base, const struct git_state *host,
                                 const struct layered_root *root, const char *path,
                                 struct error *err);
/* Adds the text of a `packed-refs` file. Loose refs are included only if `takes_loose`. */
void git_state_format_packed(const struct git_state *state, bool takes_loose, struct buf *out);
/* An estimate of its size in bytes. */
size_t git_state_size(const struct git_state *state);
void git_state_free(struct git_state *state);
#define AUTO_GIT_STATE AUTO(git_state_free)

/* A ref's value, or NULL. */
const char *git_state_get(const struct git_state *state, const char *name);
struct git_ref *git_state_set(struct git_state *state, const char *name, const char *value);
const char *git_state_head(const struct git_state *state);
/* The commit that the HEAD of `state` resolves to in `refs`; NULL on a branch with no commit. */
const char *git_state_commit(const struct git_state *state, const struct git_state *refs);
/* Adds the names of the refs in either state, sorted, without HEAD. */
void git_state_names(const struct git_state *a, const struct git_state *b, struct strlist *names);

/* Adds the names of the refs, and HEAD, whose values differ. */
void git_state_differences(const struct git_state *a, const struct git_state *b,
                           struct strlist *names);
/* Gives the ref in `to` the value that it has in `from`. */
void git_state_copy_ref(struct git_state *to, const struct git_state *from, const char *name);

/* Git cannot have both refs/heads/a and refs/heads/a/b. `directories` is filled from `refs`. */
bool git_ref_collides(const struct git_state *refs, const struct table *directories,
                      const char *name);
void git_ref_add_directories(struct table *directories, const char *name);
/* The new object id in the last line of a reflog. */
struct span git_reflog_id(struct span log);

/* `text` may be NULL. */
bool git_has_prefix(const char *text, const char *prefix);
/* The ref that a symbolic value names, else NULL. `value` may be NULL. */
const char *git_ref_target(const char *value);
/* Either may be NULL. */
bool git_value_equal(const char *a, const char *b);
bool git_is_object_id(struct span text);
/* The rules of git-check-ref-format(1), for a name under refs/. */
bool git_is_ref_name(const char *name);
/* Whether it is an object id, or GIT_SYMBOLIC and such a name. `value` may be NULL. */
bool git_is_ref_value(const char *value);

/* The names in a git directory that show an unfinished operation. The list ends with NULL. */
extern const char *const git_operation_names[];

/* The record and the plan are lists of fields: a length or "-" for NULL, ":", and the bytes. */
void git_field_add_text(struct buf *out, const char *text);
/* A NULL field has a NULL `ptr`. */
MUST_USE bool git_field_take(struct span *cursor, struct span *field);

/* The record of commits_record.h: a struct git_state for each git directory, by path. */
MUST_USE bool git_record_load(struct table *states, const char *path, struct error *err);
MUST_USE bool git_record_save(const struct table *states, const char *path, struct error *err);
/* The state at `git_dir`, which is added if there is none. */
struct git_state *git_record_get(struct table *states, struct span git_dir);
void git_record_free(struct table *states);
