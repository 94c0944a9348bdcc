/*
 * A copy is a stored set of changes to directories of the host, its roots: what an agent wrote in
 * an overlay, or what was held back from a live run. changes.h compares it with the host.
 *
 *   STATE/workspaces/NAME/copy       its version, roots, layers and snapshots
 *   STATE/workspaces/NAME/lock       held by the run or command that uses the copy
 *   STATE/workspaces/NAME/base       what the host had at each changed path (baseline.h)
 *   STATE/workspaces/NAME/inherited  the applies that its origin had made when it was forked
 *   STATE/workspaces/NAME/marks      the paths that were hidden, shown or guarded in its runs
 *   STATE/workspaces/NAME/git        what the host's repositories had (commits.h); git@LABEL too
 *   STATE/workspaces/NAME/time@LABEL when that snapshot was taken
 *   STATE/workspaces/NAME/run        what the host had when an unfinished run began
 *   STATE/workspaces/NAME/covered    the paths at which that run did not see the host
 *   STATE/workspaces/NAME/unapplied/ that run's lower layer (resume.h)
 *   STATE/workspaces/NAME/began      of held changes: see skip_worktree.h
 *   STATE/workspaces/NAME/held       the paths that a live run's review held back
 *   STATE/workspaces/NAME/undone-N   the paths of held changes that a commit undid
 *   STATE/workspaces/NAME/work/R     the overlay's work directory for root number R
 *   STATE/workspaces/NAME/apply/N/   the journal and backups of one apply (journal.h)
 *   STATE/workspaces/.layers/ID/R    one layer of root R, in overlayfs's format with userxattr
 *   STATE/workspaces/.layers/ID/used it counts though it may have no file: `base` names it
 *   STATE/workspaces/.layers/ID/applied/   the applies of all copies that have this bottom layer
 *
 * A run writes only a copy's upper layer. Frozen layers are shared by snapshots and forks.
 * Paths that these functions return are for mem_free.
 */
#pragma once

#include "sandbox/git/git_layers.h"

#define COPY_UNAPPLIED "unapplied"
#define COPY_NAME_MAX 64
#define COPY_FILE_MAX (BUF_MAX / 2)
/* overlayfs stacks 500, and the host's directory and the masks are among them. */
#define COPY_LAYERS_MAX 490

enum copy_kind {
    COPY_OVERLAY,
    COPY_HELD
};

enum copy_access {
    COPY_PEEK,  /* no lock: only the fields below may be read */
    COPY_READ,  /* shares the lock with other readers */
    COPY_WRITE, /* the only user */
};

struct copy {
    char *state, *name;
    char *store, *directory; /* the real paths of STATE/workspaces and STATE/workspaces/NAME */
    enum copy_kind kind;
    struct strlist roots;     /* real paths; the first is the workspace's */
    char *workspace;          /* where the copy's first run started: in the first root */
    struct strlist layers;    /* their ids: the upper layer, then the frozen ones, newest first */
    struct strlist snapshots; /* "LABEL ID ID ...", oldest first */
    size_t own_layer;         /* the lowest that no snapshot or fork has: 0 or 1 */
    int64_t used;             /* wall time of the last run or hold */
    int lock;                 /* close-on-exec; a forked child shares it */
};

/*
 * Opens the copy `name` for writing, or makes it. A NULL name makes one with a new name. `roots`
 * are real paths, none within another; those that an existing copy lacks are added. It fails if
 * the name is in use, or belongs to another first root or kind.
 */
MUST_USE struct copy *copy_create(const char *state, const char *name, enum copy_kind kind,
                                  const char *workspace, const struct strlist *roots,
                                  struct error *err);
MUST_USE struct copy *copy_open(const char *state, const char *name, enum copy_access access,
                                struct error *err);
/* Both take NULL. */
void copy_close(struct copy *copy);
void copy_close_at(struct copy **copy);
#define AUTO_COPY AUTO(copy_close_at)

/* The names of all copies, sorted. */
MUST_USE bool copy_list(const char *state, struct strlist *names, struct error *err);
/* Whether a run or a command has the copy, which was opened with COPY_PEEK, for writing. */
bool copy_is_busy(const struct copy *copy);

/* DIRECTORY/NAME */
ALLOCATES char *copy_path(const struct copy *copy, const char *name);
/* The number in the copy's file `name`, or `fallback` if that cannot be read. */
uint64_t copy_read_number(const struct copy *copy, const char *name, uint64_t fallback);
/* These read and replace the copy's file `name`. A file that does not exist is empty. */
MUST_USE bool copy_read_file(const struct copy *copy, const char *name, struct buf *text,
                             struct error *err);
MUST_USE bool copy_write_file(const struct copy *copy, const char *name, const struct buf *text,
                              struct error *err);
/* Layer 0 is the upper directory. A frozen layer lacks a root that was added after it. */
ALLOCATES char *copy_layer_path(const struct copy *copy, size_t layer, size_t root);
/* Adds the layers that have the root, newest first, from number `first` down. */
void copy_layer_paths(const struct copy *copy, size_t root, size_t first, struct strlist *paths);
/* The layer that stands in for those in this run (resume.h), or NULL. */
char *copy_unapplied_layer(const struct copy *copy, size_t root);
/* What a run mounts between the upper layer and the masks: the one or the others. */
void copy_lower_layers(const struct copy *copy, size_t root, struct strlist *paths);
/* The copy as git_layers.h reads it. `copy` must outlive the result. */
ALLOCATES struct layered_copy *copy_layered(const struct copy *copy);
void copy_layered_free(struct layered_copy **pointer);

/* Makes an empty work directory for one mount of the root. */
MUST_USE char *copy_new_work_directory(const struct copy *copy, size_t root, struct error *err);

/* Gives the number of the root that holds the real path, adding its parent as one if none does. */
MUST_USE bool copy_root_for(struct copy *copy, const char *path, size_t *root, struct error *err);
/* Makes this the latest copy of its directory. */
MUST_USE bool copy_mark_used(struct copy *copy, struct error *err);

/* Has later snapshots and forks take own_layer along, even if no run writes to it. */
MUST_USE bool copy_mark_layer_used(const struct copy *copy, struct error *err);

/* Gives a COPY_WRITE an empty upper layer, and the same contents. */
MUST_USE bool copy_clear_upper(struct copy *copy, struct error *err);

/* These need COPY_WRITE. A NULL label takes the next free number; `*chosen` is for mem_free. */
MUST_USE bool copy_snapshot(struct copy *copy, const char *label, char **chosen, struct error *err);
/* When it was taken, by the clock that numbers the history; UINT64_MAX if that is not known. */
uint64_t copy_snapshot_time(const struct copy *copy, const char *label);
/* Adds files to the directory of a fork, which does not exist for others until this succeeds. */
typedef bool copy_fill(const struct copy *fork, const struct copy *origin, const char *label,
                       struct error *err);
/* A new copy with the layers of the snapshot `label`, or the present ones if it is NULL. */
MUST_USE struct copy *copy_fork(struct copy *copy, const char *label, const char *name,
                                copy_fill *fill, struct error *err);
/* Removes the copy, and the layers that no other copy uses. It must still be closed. */
MUST_USE bool copy_discard(struct copy *copy, struct error *err);
