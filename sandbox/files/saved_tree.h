/*
 * A small file, link or tree, kept in memory so that it can be copied, compared with the disk and
 * restored. No link is followed, in the tree or above it. `top` is always an absolute, real path.
 */
#pragma once

#include <sys/stat.h>

#include "common/buf.h"
#include "common/strlist.h"

#define SAVED_BYTES_MAX (32 * MIB)
#define SAVED_FILES_MAX 20000
#define SAVED_DEPTH_MAX 64

struct saved_file {
    char *name; /* its path relative to the top; "" for the top */
    mode_t mode;
    struct buf bytes;     /* the contents, or a link's target */
    bool has_other_names; /* it had hard links, through which it can be written */
};

/* With no files, it means that the path did not exist. */
struct saved_tree {
    struct saved_file *files; /* sorted by name */
    size_t count;
    struct strlist left_out; /* names that are neither read nor compared */
    bool ignores_samples;    /* the top is git's hooks directory, where *.sample never runs */
};

/*
 * Reads `name` of the tree at `top`, replacing that part of `saved`. Special files are left out. It
 * fails past the limits above, and `saved` is then incomplete.
 */
MUST_USE bool saved_tree_read(struct saved_tree *saved, const char *top, const char *name,
                              struct error *err);
/* Reads the file at `path` as the top. False unless it is a readable regular file. */
bool saved_tree_read_regular(const char *path, struct saved_tree *file);
/* Reads one entry, without a directory's contents. On failure `saved` is unchanged. */
MUST_USE bool saved_tree_read_entry(struct saved_tree *saved, const char *top, const char *name,
                                    struct error *err);
/* Removes `name` and everything under it. */
void saved_tree_remove(struct saved_tree *saved, const char *name);
/* Adds or replaces one file. */
struct saved_file *saved_tree_put(struct saved_tree *saved, const char *name, mode_t mode,
                                  struct span bytes);
const struct saved_file *saved_tree_find(const struct saved_tree *saved, const char *name);
/* The contents of the top if it is a regular file, else an empty span. */
struct span saved_tree_text(const struct saved_tree *saved);

/* Creates `name` and its contents in the tree at `top`. The name must not exist yet. */
MUST_USE bool saved_tree_write(const struct saved_tree *saved, const char *top, const char *name,
                               struct error *err);
/*
 * Adds the topmost names at which the tree at `top` differs. A new directory at the top is compared
 * with an empty one. An unreadable file differs. Of a file's mode, only the execute bit counts.
 */
void saved_tree_compare(const struct saved_tree *saved, const char *top, struct strlist *names);
/* Whether the tree at `top` differs at or under `name`. */
bool saved_tree_differs(const struct saved_tree *saved, const char *top, const char *name);

void saved_tree_copy(struct saved_tree *to, const struct saved_tree *from);
void saved_tree_free(struct saved_tree *saved);
#define AUTO_SAVED_TREE AUTO(saved_tree_free)
