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
struct saved_tree {
    struct saved_file *files; /* sorted by name */
    size_t count;
    struct strlist left_out; /* names that are neither read nor compared */
    bool ignores_samples;    /* the top is git's hooks directory, where *.sample never runs */
};

/*
 * Reads `name` of the tree at `top` in place of what `saved` had there. Special files are left out.
 * It fails past the limits above, and then `saved` is of no use.
 */
MUST_USE bool saved_tree_read(struct saved_tree *saved, const char *top, const char *name,
                              struct error *err);
/* False unless `path` is a regular file that can be read. */
bool saved_tree_read_regular(const char *path, struct saved_tree *file);
/* The same for one entry, without what is under a directory. On failure `saved` is as it was. */
MUST_USE bool saved_tree_read_entry(struct saved_tree *saved, const char *top, const char *name,
                                    struct error *err);
/* Takes out `name` and all that is under it. */
void saved_tree_remove(struct saved_tree *saved, const char *name);
/* Adds or replaces one file. */
struct saved_file *saved_tree_put(struct saved_tree *saved, const char *name, mode_t mode,
                                  struct span bytes);
/* NULL if there is none. */
const struct saved_file *saved_tree_find(const struct saved_tree *saved, const char *name);
/* The contents if the top is a regular file, else nothing. */
struct span saved_tree_text(const struct saved_tree *saved);

/* Makes `name` of the tree at `top`, where nothing may be yet, with all that is under it. */
MUST_USE bool saved_tree_write(const struct saved_tree *saved, const char *top, const char *name,
                               struct error *err);
/*
 * Adds the topmost names at which the tree at `top` differs. A new directory at the top is compared
 * with an empty one. What cannot be read differs, and of a mode only the right to execute counts.
 */
void saved_tree_compare(const struct saved_tree *saved, const char *top, struct strlist *names);
/* Whether the tree at `top` differs at or under `name`. */
bool saved_tree_differs(const struct saved_tree *saved, const char *top, const char *name);

void saved_tree_copy(struct saved_tree *to, const struct saved_tree *from);
void saved_tree_free(struct saved_tree *saved);
#define AUTO_SAVED_TREE AUTO(saved_tree_free)
