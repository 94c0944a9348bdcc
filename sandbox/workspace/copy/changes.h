/* What a copy changes on the host: the one comparison behind the summary, `diff` and `apply`. */
#pragma once

#include "common/buf.h"
#include "common/table.h"
#include "sandbox/workspace/commits/commits.h"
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

/*
 * Stores in a COPY_HELD that the real path `path` should become the file, link or tree at `source`,
 * or be deleted if `source` is NULL. `source` is copied as hostile input, and is left in place. The
 * change is from what `path` is at this call, so put the user's version back first. If `source` is
 * `path` itself, it is moved aside: stored as a new file or tree, then removed from the host.
 */
MUST_USE bool changes_hold(struct copy *copy, const char *path, const char *source,
                           struct error *err);
/* The same for a regular file with these bytes. It keeps the mode of the host's file. */
MUST_USE bool changes_hold_text(struct copy *copy, const char *path, struct span text,
                                struct error *err);

/* Whether changes_hold has been given any path. */
bool changes_has_held(const struct copy *copy);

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
    struct git_view *git_view;
    struct table held; /* the paths that changes_hold was given */
};

/* Fills a zeroed struct, which `copy` and `options` must outlive. The host is only read. */
MUST_USE bool changes_compare(struct changes *changes, const struct copy *copy,
                              const struct changes_options *options, struct error *err);
void changes_free(struct changes *changes);
#define AUTO_CHANGES AUTO(changes_free)

/* For changes_compare: fills changes->held. */
MUST_USE bool changes_load_held(struct changes *changes, struct error *err);
/*
 * For classify.h: whether the change's name or place makes it guarded. Of held changes, those from
 * the rest of a working tree (rest.h) are judged as in a private copy, and all others are guarded.
 */
bool changes_is_guarded_path(const struct changes *changes, const struct change *change);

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
/* Adds "2 added, 1 modified, 1 commit" for what is taken. */
void changes_count(const struct changes *changes, struct buf *out);
/* The same, followed by how many changes are guarded, hidden or in conflict. */
void changes_count_all(const struct changes *changes, struct buf *out);
/* Whether some `apply` could still change anything. */
bool changes_are_pending(const struct changes *changes);
