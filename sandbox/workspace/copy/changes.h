/* What a copy changes on the host: the one comparison behind the summary, `diff` and `apply`. */
#pragma once

#include "sandbox/workspace/commits/commits.h" /* IWYU pragma: export */
#include "sandbox/workspace/commits/git_dirs.h"
#include "sandbox/workspace/copy/layers.h"

/* Call this first for a run in an overlay: it settles copy->layers and copy_lower_layers. */
MUST_USE bool changes_resume(struct copy *copy, struct error *err);
/*
 * Call these around each run in an overlay: before it is mounted, and after the last process that
 * can write to it has ended. They record what the host had, by which conflicts are found. `hidden`
 * lists the real paths that masks cover, which `apply` never touches. `guarded` lists those that
 * need --guarded beside what a survey finds, and they need not exist. Both last as long as the
 * copy. If a run is killed, the next user of the copy ends it.
 */
MUST_USE bool changes_begin_run(struct copy *copy, const struct strlist *hidden,
                                const struct strlist *guarded, struct error *err);
MUST_USE bool changes_end_run(struct copy *copy, struct error *err);

/* Adds a line such as "2 added, 1 modified, 1 commit", or nothing if the copy changes nothing. */
MUST_USE bool changes_summary(struct copy *copy, struct buf *out, struct error *err);

/* copy_snapshot and copy_fork, with all that a fork must know of the host. */
MUST_USE bool changes_snapshot(struct copy *copy, const char *label, char **chosen,
                               struct error *err);
MUST_USE bool changes_fork(struct copy *copy, const char *label, const char *name,
                           struct error *err);

struct changes_options {
    struct strlist paths; /* on the host; if there are any, only what is at or under them counts */
    bool takes_guarded;
    bool takes_conflicts; /* the copy's version replaces the user's */
};

struct changes {
    const struct copy *copy;
    struct change_list list;
    struct commits *commits; /* NULL for held changes, in which git's files are plain files */
    struct commits_summary git;
    struct layered_copy *layered; /* for `commits` */
};

/* Fills a zeroed struct, which `copy` and `options` must outlive. The host is only read. */
MUST_USE bool changes_compare(struct changes *changes, const struct copy *copy,
                              const struct changes_options *options, struct error *err);
void changes_free(struct changes *changes);
#define AUTO_CHANGES AUTO(changes_free)

/*
 * For a short report: how many listed changes the line of each one stands for, for mem_free. A new
 * directory stands for the ordinary files in it, which get 0.
 */
ALLOCATES size_t *changes_group(const struct changes *changes);
/* How many guarded changes some `apply` could make. */
size_t changes_count_guarded(const struct changes *changes);

/* Whether some `apply` could make the change. */
bool change_is_applicable(const struct change *change);
/* Whether it gets a line of its own: a directory does not, if its contents speak for it. */
bool change_is_listed(const struct change *change);
/* Whether the change is work that must not vanish with the copy, even if it is never applied. */
bool change_must_be_kept(const struct change *change);
/* Adds "2 added, 1 modified, 1 commit" for what is taken. */
void changes_count(const struct changes *changes, struct buf *out);
/* The same, followed by how many changes are guarded, hidden or in conflict. */
void changes_count_all(const struct changes *changes, struct buf *out);
/* Whether some `apply` could still change anything. */
bool changes_are_pending(const struct changes *changes);
