/*
 * Compares a copy with the host, for the summary, `diff` and `apply`.
 *
 * The modules of this directory, from the bottom up:
 *
 *   copy                           the store of copies, their layers, snapshots and forks
 *   layers                         lists the paths that a copy's layers change
 *   apply_journal                  records each apply, for `undo` and for forks
 *   baseline, path_marks           each path's version on the host before, and its protection
 *   held_changes                   fills a copy with the changes that a live run held back
 *   merged                         drops the changes that the user already has
 *   classify, changes              the three-way comparison, and resuming a copy
 *   apply                          `apply` and `undo`
 *   overlay                        mounts a copy for a run, and keeps its masks current
 *   held_report                    advises the user on held changes
 */
#pragma once

#include "sandbox/workspace/commits/commits.h" /* IWYU pragma: export */
#include "sandbox/workspace/copy/layers.h"

/* Call this first for a run in an overlay. It can change copy->layers and copy_lower_layers. */
MUST_USE bool changes_resume(struct copy *copy, struct error *err);
/*
 * Call these around each run in an overlay: before the mount, and after the last process that can
 * write to it has ended. They record the base (baseline.h). `hidden` lists the real paths under
 * masks, which `apply` never touches. `guarded` lists paths that need --guarded beyond those that a
 * scan finds; they need not exist. If a run is killed, the next user of the copy ends it.
 */
MUST_USE bool changes_begin_run(struct copy *copy, const struct strlist *hidden,
                                const struct strlist *guarded, struct error *err);
MUST_USE bool changes_end_run(struct copy *copy, struct error *err);

/* Adds a line such as "2 added, 1 modified, 1 commit", or nothing if the copy changes nothing. */
MUST_USE bool changes_summary(struct copy *copy, struct buf *out, struct error *err);

/* copy_snapshot and copy_fork, together with the records that a fork needs. */
MUST_USE bool changes_snapshot(struct copy *copy, const char *label, char **chosen,
                               struct error *err);
MUST_USE bool changes_fork(struct copy *copy, const char *label, const char *name,
                           struct error *err);

struct changes_options {
    struct strlist paths; /* on the host; if there are any, only changes at or under them count */
    bool takes_guarded;
    bool takes_conflicts; /* the copy's version replaces the user's */
};

struct changes {
    const struct copy *copy;
    struct change_list list;
    struct commits *commits; /* NULL for held changes, in which git's files are plain files */
    struct commits_summary git;
    struct layered_copy layered; /* for `commits` */
};

/* Fills a zeroed struct, which `copy` and `options` must outlive. The host is only read. */
MUST_USE bool changes_compare(struct changes *changes, const struct copy *copy,
                              const struct changes_options *options, struct error *err);
void changes_free(struct changes *changes);
#define AUTO_CHANGES AUTO(changes_free)

/*
 * For a short report: the number of changes that each change's line stands for, for mem_free. A new
 * directory stands for the ordinary files in it, which get 0.
 */
ALLOCATES size_t *changes_group(const struct changes *changes);
/* The number of guarded changes that `apply --guarded` could make. */
size_t changes_count_guarded(const struct changes *changes);

/* Whether `apply` could make the change, with some choice of flags. */
bool change_is_applicable(const struct change *change);
/* Whether the change gets its own line. A directory gets none if its contents imply it. */
bool change_is_listed(const struct change *change);
/* Whether the change is work that must not vanish with the copy, even if it is never applied. */
bool change_must_be_kept(const struct change *change);
/* Adds "2 added, 1 modified, 1 commit" for the changes with `is_taken`. */
void changes_count(const struct changes *changes, struct buf *out);
/* The same, followed by how many changes are guarded, hidden or in conflict. */
void changes_count_all(const struct changes *changes, struct buf *out);
/* Whether `apply` could still change anything, with some choice of flags. */
bool changes_are_pending(const struct changes *changes);
