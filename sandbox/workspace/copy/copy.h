/*
 * A copy is a stored set of changes to directories of the host, its roots. It holds an agent's
 * writes to an overlay, or the changes that were held back from a live run. In STATE/workspaces/:
 *
 *   NAME/copy             the format's version, the roots, the layers and the snapshots
 *   NAME/lock             held by the run or command that uses the copy
 *   NAME/base             the host's version of each changed path (baseline.h)
 *   NAME/inherited        the applies that its origin had made before the fork
 *   NAME/marks            the paths that were hidden, shown or guarded (path_marks.h)
 *   NAME/git, git@LABEL   the state of the host's repositories (commits_record.h)
 *   NAME/time@LABEL       when that snapshot was taken
 *   NAME/run              the host's names when an unfinished run began
 *   NAME/covered          the paths at which that run did not see the host
 *   NAME/unapplied/       that run's lower layer (changes.c)
 *   NAME/held, began      the paths that a live run held back, and its start (held_changes.h)
 *   NAME/undone-N         the paths of held changes that a commit undid (held_report.h)
 *   NAME/work/R           the overlay's work directory for root number R
 *   NAME/apply/N/         the journal and backups of one apply (apply_journal.h)
 *   .layers/ID/R          one layer of root R, in overlayfs's format with userxattr
 *   .layers/ID/used       `base` names this layer, so it counts even if it is empty
 *   .layers/ID/applied/   the applies of all copies with this bottom layer (apply_journal.h)
 *
 * A run writes only a copy's upper layer. Snapshots and forks share frozen layers. The paths that
 * these functions return are for mem_free.
 */
#pragma once

#include "sandbox/git/git_layers.h"

#define COPY_UNAPPLIED "unapplied"
#define COPY_NAME_MAX 64
#define COPY_FILE_MAX (BUF_MAX / 2)
/* overlayfs stacks up to 500 layers, including the host's directory and the masks. */
#define COPY_LAYERS_MAX 490

enum copy_kind {
    COPY_OVERLAY,
    COPY_HELD
};

enum copy_access {
    COPY_PEEK,  /* no lock: only the fields below may be read */
    COPY_READ,  /* shares the lock with other readers */
    COPY_WRITE, /* excludes all other users */
};

struct copy {
    char *state, *name;
    char *store, *directory; /* the real paths of STATE/workspaces and STATE/workspaces/NAME */
    enum copy_kind kind;
    struct strlist roots;     /* real paths; the first is the workspace's */
    char *workspace;          /* where the copy's first run started: in the first root */
    struct strlist layers;    /* their ids: the upper layer, then the frozen ones, newest first */
    struct strlist snapshots; /* "LABEL ID ID ...", oldest first */
    size_t own_layer;         /* the lowest layer that no snapshot or fork has: 0 or 1 */
    int64_t used;             /* wall time of the last run or hold */
    int lock;                 /* close-on-exec; a forked child shares it */
};

/*
 * Opens the copy `name` for writing, or creates it. A NULL name creates a copy with a new name.
 * `roots` are real paths, none within another; an existing copy gains those that it lacks. It fails
 * if the copy is in use, or has another first root or kind.
 */
MUST_USE struct copy *copy_create(const char *state, const char *name, enum copy_kind kind,
                                  const char *workspace, const struct strlist *roots,
                                  struct error *err);
MUST_USE struct copy *copy_open(const char *state, const char *name, enum copy_access access,
                                struct error *err);
/* Both accept NULL. */
void copy_close(struct copy *copy);
void copy_close_at(struct copy **copy);
#define AUTO_COPY AUTO(copy_close_at)

/* The names of all copies, sorted. */
MUST_USE bool copy_list(const char *state, struct strlist *names, struct error *err);
/* Whether a run or command has locked the copy, which was opened with COPY_PEEK, for writing. */
bool copy_is_busy(const struct copy *copy);

/* The path of the file `name` in the copy's directory. */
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
/* The temporary layer that replaces the frozen layers in this run (changes.c), or NULL. */
char *copy_unapplied_layer(const struct copy *copy, size_t root);
/* Adds the layers between the upper layer and the masks: the temporary one, or the frozen ones. */
void copy_lower_layers(const struct copy *copy, size_t root, struct strlist *paths);
/* The copy as git_layers.h reads it. `copy` must outlive the result. */
struct layered_copy copy_layered(const struct copy *copy);
void copy_layered_free(struct layered_copy *layered);

/* Makes an empty work directory for one mount of the root. */
MUST_USE char *copy_new_work_directory(const struct copy *copy, size_t root, struct error *err);

/* Finds the number of the root that holds the real path. If none does, its parent becomes one. */
MUST_USE bool copy_root_for(struct copy *copy, const char *path, size_t *root, struct error *err);
/* Makes this the latest copy of its directory. */
MUST_USE bool copy_mark_used(struct copy *copy, struct error *err);

/* Makes later snapshots and forks keep own_layer, even if no run writes to it. */
MUST_USE bool copy_mark_layer_used(const struct copy *copy, struct error *err);

/* Empties the upper layer without changing the copy's contents. It needs COPY_WRITE. */
MUST_USE bool copy_clear_upper(struct copy *copy, struct error *err);

/* These need COPY_WRITE. A NULL label takes the next free number; `*chosen` is for mem_free. */
MUST_USE bool copy_snapshot(struct copy *copy, const char *label, char **chosen, struct error *err);
/* When the snapshot was taken, in nanoseconds; UINT64_MAX if that is not known. */
uint64_t copy_snapshot_time(const struct copy *copy, const char *label);
/* Adds files to a fork's directory. Other commands see the fork only once this has succeeded. */
typedef bool copy_fill(const struct copy *fork, const struct copy *origin, const char *label,
                       struct error *err);
/* A new copy with the layers of the snapshot `label`, or the present ones if it is NULL. */
MUST_USE struct copy *copy_fork(struct copy *copy, const char *label, const char *name,
                                copy_fill *fill, struct error *err);
/* Removes the copy, and the layers that no other copy uses. It must still be closed. */
MUST_USE bool copy_discard(struct copy *copy, struct error *err);
