/*
 * A small file, link or tree, kept in memory: to copy it, to compare with it later, and to put it
 * back. No link is followed, in the tree or on the way to it. Paths of files are absolute and real.
 */
#pragma once

#include <sys/stat.h>

#include "common/buf.h"
#include "common/strlist.h"

#define SAVED_BYTES_MAX (32 * MIB)
#define SAVED_FILES_MAX 20000
#define SAVED_DEPTH_MAX 64

struct saved_file {
    char *name; /* its path under the top; "" for the top */
    mode_t mode;
    struct buf bytes;     /* the contents, or a link's target */
    bool has_other_names; /* it had hard links, through which it can be written */
};

/* With no files, it stands for a path where nothing is. */
struct saved {
    struct saved_file *files; /* sorted by name */
    size_t count;
    struct strlist left_out; /* names that are neither read nor compared */
    bool ignores_samples;    /* the top is git's hooks directory, where *.sample never runs */
};

/*
 * Reads `name` of the tree at `top` in place of what `saved` had there. Special files are left out.
 * It fails past the limits above, and then `saved` is of no use.
 */
MUST_USE bool saved_read(struct saved *saved, const char *top, const char *name, struct error *err);
/* The same for one entry, without what is under a directory. On failure `saved` is as it was. */
MUST_USE bool saved_read_entry(struct saved *saved, const char *top, const char *name,
                               struct error *err);
/* Takes out `name` and all that is under it. */
void saved_forget(struct saved *saved, const char *name);
/* Adds or replaces one file. */
struct saved_file *saved_put(struct saved *saved, const char *name, mode_t mode, struct span bytes);
/* NULL if there is none. */
const struct saved_file *saved_find(const struct saved *saved, const char *name);
/* The contents if the top is a regular file, else nothing. */
struct span saved_text(const struct saved *saved);

/* Makes `name` of the tree at `top`, where nothing may be yet, with all that is under it. */
MUST_USE bool saved_write(const struct saved *saved, const char *top, const char *name,
                          struct error *err);
/*
 * Adds the topmost names at which the tree at `top` differs. A new directory at the top is compared
 * with an empty one. What cannot be read differs, and of a mode only the right to execute counts.
 */
void saved_compare(const struct saved *saved, const char *top, struct strlist *names);
/* Whether the tree at `top` differs at or under `name`. */
bool saved_differs(const struct saved *saved, const char *top, const char *name);

void saved_copy(struct saved *to, const struct saved *from);
void saved_free(struct saved *saved);
#define AUTO_SAVED AUTO(saved_free)

/* Opens the directory that holds `path`, with O_PATH. `*name` is the last component. */
MUST_USE int saved_open_parent(const char *path, const char **name);
/* As lstat, but it fails if there is a link on the way. */
bool saved_stat(const char *path, struct stat *status);
