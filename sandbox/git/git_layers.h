/* Reads and writes a git directory as a copy's overlay would, without mounting. No link is
 * followed. */
#pragma once

#include <sys/stat.h>

#include "common/buf.h"
#include "common/strlist.h"

/* A directory of the host, and the copy's layers over it in overlayfs's format, the top first. */
struct layered_root {
    const char *host;
    char **layers;
    size_t layer_count;
    char *unapplied; /* if set, the next run mounts it in place of all but the top layer */
    bool is_git_dir; /* it is git's own directory, whatever its name */
};

/* A copy, as this module needs it. It must outlive a `struct commits` that is made from it. */
struct layered_copy {
    const char *name;
    struct layered_root *roots;
    size_t root_count;
    /* The file that commits_record keeps. It need not exist. A snapshot or fork takes it along:
     * it is replaced and never changed in place, so a hard link will do. */
    char *record;
};

/* One directory, open in each layer that has a part in it. Zeroed, it does not exist. */
struct layered {
    int *fds; /* the top first */
    size_t count;
    size_t own_count; /* the first of `fds` are the copy's; one after them is the host's */
    bool hides_host;  /* the copy deleted or replaced the host's directory */
    int failure;      /* errno, if a part could not be opened */
};

/* What a name in such a directory is. */
struct layered_entry {
    mode_t type; /* S_IFREG and so on; 0 if there is none */
    bool is_own; /* the copy wrote or deleted it, so that the host's does not show */
    int parent;  /* the part that has it; borrowed */
};

/* The root that holds the absolute `path`, or NULL. */
const struct layered_root *layered_root_of(const struct layered_copy *copy, const char *path);

/* The absolute `path` in `root`, as the copy has it or as the host does. */
struct layered layered_open(const struct layered_root *root, const char *path);
struct layered layered_open_host(const struct layered_root *root, const char *path);
/* A directory of the host, with no copy over it. */
struct layered layered_open_directory(const char *path);
/* As the copy had it when it was only its `count` oldest layers. */
struct layered layered_open_oldest(const struct layered_root *root, size_t count, const char *path);
/* `path` is relative, and may have several components. */
struct layered layered_descend(const struct layered *from, const char *path);
void layered_close(struct layered *directory);
#define AUTO_LAYERED AUTO(layered_close)

struct layered_entry layered_find(const struct layered *directory, const char *name);
/* The same for a relative path; `parent` is not set. */
struct layered_entry layered_find_path(const struct layered *directory, const char *path);

/* Adds each name once, deleted ones too. `is_own_only` leaves out the host's part. */
MUST_USE bool layered_list(const struct layered *directory, bool is_own_only, struct strlist *names,
                           struct error *err);
/* Adds the contents of the relative `path`, or nothing if it is not a regular file. */
MUST_USE bool layered_read(const struct layered *directory, const char *path, size_t limit,
                           struct buf *out, struct error *err);
/* A short file without its last line end, for mem_free; NULL if it cannot be read as text. */
char *layered_read_text(const struct layered *directory, const char *path);

/* Whether the copy's file at the absolute `path` may differ from the host's. */
bool layered_differs(const struct layered_root *root, const char *path);

/* Puts a file with `text` at the absolute `path` in the top layer. If `text` is empty, deletes it.
 */
MUST_USE bool layered_write(const struct layered_root *root, const char *path, struct span text,
                            struct error *err);
/* Puts a copy of the host's file at `path` in the top layer. */
MUST_USE bool layered_copy_up(const struct layered_root *root, const char *path, struct error *err);

/* What the copy has at an absolute path, and what the host has: S_IFREG and so on, or 0. */
struct layered_types {
    mode_t copy, host;
};

struct layered_types layered_types(const struct layered_root *root, const char *path);
struct layered_types layered_types_in(const struct layered_root *root, const char *directory,
                                      const char *name);
