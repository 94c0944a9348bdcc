/* Reads and writes a git directory as a copy's overlay would, unmounted. It follows no link. */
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
    bool is_git_dir; /* the root is itself a git directory, whatever its name */
};

/* The layers of a whole copy. It must outlive a `struct commits` that is made from it. */
struct layered_copy {
    const char *name;
    struct layered_root *roots;
    size_t root_count;
    /* The file of commits_record.h. It is replaced and never edited, so forks can link to it. */
    char *record;
};

/* One directory, open in each layer that contributes to it. Zeroed, it does not exist. */
struct layered {
    int *fds; /* the top first */
    size_t count;
    size_t own_count; /* this many of `fds` are the copy's; the host's may follow */
    bool hides_host;  /* the copy deleted or replaced the host's directory */
    int failure;      /* errno, if a part could not be opened */
};

/* One name in such a directory. */
struct layered_entry {
    mode_t type; /* S_IFREG and so on; 0 if there is none */
    bool is_own; /* the copy wrote or deleted it, which hides the host's */
    int parent;  /* the one of `fds` that has it; borrowed */
};

/* The root that holds the absolute `path`, or NULL. */
const struct layered_root *layered_root_of(const struct layered_copy *copy, const char *path);

/* These open the absolute `path` in `root`: as the copy shows it, or as the host has it. */
struct layered layered_open(const struct layered_root *root, const char *path);
struct layered layered_open_host(const struct layered_root *root, const char *path);
/* A directory of the host, with no copy over it. */
struct layered layered_open_directory(const char *path);
/* Opens it as the copy showed it when the copy had only its `count` oldest layers. */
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
/* A short file without its last newline, for mem_free; NULL if it cannot be read as text. */
char *layered_read_text(const struct layered *directory, const char *path);

/* Whether the copy's file at the absolute `path` may differ from the host's. */
bool layered_differs(const struct layered_root *root, const char *path);

/* Writes `text` at the absolute `path` in the top layer. Empty text deletes the file. */
MUST_USE bool layered_write(const struct layered_root *root, const char *path, struct span text,
                            struct error *err);
/* Puts a copy of the host's file at `path` in the top layer. */
MUST_USE bool layered_copy_up(const struct layered_root *root, const char *path, struct error *err);

/* The file types at an absolute path: S_IFREG and so on, or 0 for a missing file. */
struct layered_types {
    mode_t copy, host;
};

struct layered_types layered_types(const struct layered_root *root, const char *path);
struct layered_types layered_types_in(const struct layered_root *root, const char *directory,
                                      const char *name);
