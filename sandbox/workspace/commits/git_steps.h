/*
 * The plan that `apply` follows in git directories. Each step holds the value before and after, so
 * a plan can be repeated after a crash, and run backwards by `undo`.
 */
#pragma once

#include "sandbox/git/repository.h"

#define GIT_RECORD_BEFORE "record-before"
#define GIT_RECORD_AFTER "record-after"

enum git_step_kind {
    STEP_CREATE, /* a new git directory */
    STEP_OBJECT, /* `after` is the file to install as `name`; it stays after an undo */
    STEP_FILE,
    STEP_CONFIG, /* a file that is merged if the user changed it since */
    STEP_REF,    /* HEAD too; a step with no change pins the ref for git_steps_check_undo */
    STEP_INDEX,  /* `name` is a path in the index */
    STEP_REFLOG, /* written after the refs in both directions, since git appends to it */
    STEP_RECORD, /* `name` is the copy's record, whose two versions are in the journal */
    STEP_KIND_COUNT
};

/* Values are text, and NULL where there is no such file, ref or entry. */
struct git_step {
    enum git_step_kind kind;
    char *git_dir, *common_dir;
    char *top; /* the working tree, if it is known */
    char *name, *before, *after;
};

struct git_steps {
    struct git_step *items;
    size_t count;
};

/* Copies the strings. */
void git_steps_add(struct git_steps *steps, const struct git_step *step);
/* Adds steps that change nothing, by which `undo` sees that the repository's HEAD has moved. */
void git_steps_pin_head(struct git_steps *steps, const struct repository *repository);
void git_steps_remove(struct git_steps *steps, size_t index);
/* Drops all but the first `count`. */
void git_steps_truncate(struct git_steps *steps, size_t count);
void git_steps_free(struct git_steps *steps);

/* Writes the plan in `journal`, unless a lock file shows that git is running on the host. */
MUST_USE bool git_steps_save(const struct git_steps *steps, const char *journal, struct error *err);

/*
 * These take the plan that is saved in `journal`, and do nothing if there is none. After a crash,
 * either git_steps_apply or git_steps_undo may be called again.
 */
MUST_USE bool git_steps_apply(const char *journal, struct error *err);
MUST_USE bool git_steps_undo(const char *journal, struct error *err);
/* Fails if the user has changed, since the apply, anything that the undo would restore. */
MUST_USE bool git_steps_check_undo(const char *journal, struct error *err);
/*
 * Call this before git_steps_undo, which removes a repository that the apply created. If such a
 * repository has gained objects, this saves it under a path that starts with `kept`, and logs that.
 */
MUST_USE bool git_steps_keep_changed(const char *journal, const char *kept, struct error *err);
