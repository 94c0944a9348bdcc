/*
 * File operations on trees that an agent wrote. An agent can plant a link or a FIFO anywhere, so
 * these follow no link and never block on a FIFO. A function that takes no `err` leaves errno set
 * when it fails.
 *
 * The modules of this directory know nothing of git or of the sandbox:
 *
 *   tree           opens, lists, copies and removes files
 *   file_version   tells whether a file has changed, or has been replaced
 *   file_names     says which names are hidden and which are guarded
 *   saved_tree     keeps a small tree in memory, to compare it with the disk and to restore it
 *   path           joins, compares and prints paths, by their spelling
 */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "common/file.h" /* for AUTO_FD */
#include "common/strlist.h"
#include "common/table.h"

/* The extended attribute that marks a directory of an overlayfs layer as opaque. */
#define TREE_OPAQUE "user.overlay.opaque"
#define TREE_SMALL_FILE_MAX (4 * MIB)

static inline void tree_close_listing(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}
#define AUTO_DIR AUTO(tree_close_listing)

/* Opens an absolute path, or a path under the directory `top`. It fails with ELOOP at any link. */
MUST_USE int tree_open(int top, const char *path, int flags);
/* Opens the parent directory of `path` with O_PATH, and points `*name` at the last component. */
MUST_USE int tree_open_parent(int top, const char *path, const char **name);
/* DIRECTORY/NAME, or only the part that is not empty, for mem_free. */
ALLOCATES char *tree_join(const char *directory, const char *name);
/* Like lstat, but these fail if a parent directory of the absolute `path` is a link. */
bool tree_stat(const char *path, struct stat *status);
bool tree_exists(const char *path);
/* Whether DIRECTORY/NAME exists. Unlike the others, this follows links, as git does. */
bool tree_has(const char *directory, const char *name);

/* These follow links. The first two resolve a path as far as it exists, for mem_free. */
ALLOCATES char *tree_resolve(const char *path);
ALLOCATES char *tree_resolve_parent(const char *path); /* leaves a last link unresolved */
/* Whether one of `paths` resolves to `real`. */
bool tree_is_among(const char *real, const struct strlist *paths);
/* The real path of a link's final target, which need not exist, for mem_free; or NULL. */
char *tree_link_target(const char *path);

/* Adds the contents of the file that tree_open opens. */
bool tree_read_at(int top, const char *path, size_t limit, struct buf *out);
/* These add the contents of a regular file. They refuse a link only as the last component. */
bool tree_read_regular(const char *path, size_t limit, struct buf *out);
bool tree_read_small(const char *path, struct buf *out);
/* Adds the target of a link. */
bool tree_read_link(int directory, const char *name, struct buf *out);

/* Adds the names in a directory, sorted. */
MUST_USE bool tree_list_at(const char *path, struct strlist *names);
/* Adds `path` and every path under it, parents first. False if some directory is left out. */
bool tree_list_all(const char *path, struct strlist *paths);
/* Whether `path`, relative to `parent`, is a readable directory with no entry. */
bool tree_is_empty(int parent, const char *path);
/* Whether a directory has HEAD, objects and refs, by which git recognizes a git directory. */
bool tree_is_git_dir(const char *path);
/* Only the kernel can set TREE_OPAQUE: overlayfs escapes an agent's attribute of that name. */
bool tree_is_opaque(const char *directory);

/* Gives the owner the permissions that reading needs, and then fills `status` as lstat does. */
MUST_USE bool tree_make_readable(const char *path, struct stat *status);
/* Lets us change an open directory that the agent has made read-only. */
void tree_make_writable(int directory);
/*
 * Copies a regular file or a link to a name that does not exist yet. The copy has the same times
 * and holes, and no setuid, setgid or sticky bit.
 */
MUST_USE bool tree_copy_file(int from, const char *from_name, int to, const char *to_name);
/*
 * Copies a tree that nothing changes any more into `directory`, without its special files. `copies`
 * starts empty, and lets several calls keep hard links. Its values are for mem_free.
 */
MUST_USE bool tree_copy(int from, const char *name, const char *directory, struct table *copies);
/*
 * Backs up a file or link, with its owner and mode. A hard link does that at no cost. The file is
 * copied instead, which sets `*is_copy`, across file systems, and if it has other names, through
 * which the backup could change.
 */
MUST_USE bool tree_back_up(int from, const char *from_name, int to, const char *to_name,
                           bool *is_copy);
/* The same for each file under the absolute `path` that `kept` lacks. It does not sync. */
MUST_USE bool tree_back_up_all(const char *path, const char *kept, struct error *err);
/* Only root can keep a file's owner. Another user keeps the group, if they are a member. */
MUST_USE bool tree_copy_owner(int directory, const char *name, const struct stat *model);

/* Sets the modification time, in nanoseconds. */
MUST_USE bool tree_set_time(int directory, const char *name, uint64_t modified);
/* Removes a file, or a tree of any depth and with any modes. A missing file is not an error. */
MUST_USE bool tree_remove(int directory, const char *name, struct error *err);

/* Removes `directory`, and then each above it up to `top`, as long as they are empty. */
void tree_remove_empty(const char *directory, const char *top);

/* Waits until the whole file system that holds `directory` is on the disk. */
MUST_USE bool tree_sync(const char *directory, struct error *err);

/* These change a home directory that an earlier agent may have prepared. */

/* Makes the directories above the relative `path`, and removes any link among its components. */
MUST_USE bool home_prepare_path(const char *home, const char *path, struct error *err);
MUST_USE bool home_make_directory(const char *home, const char *path, struct error *err);
/* Both put a new file there in one step, in place of any other. */
MUST_USE bool home_put(const char *home, const char *path, struct span contents, bool is_executable,
                       struct error *err);
MUST_USE bool home_write(const char *home, const char *path, struct span contents,
                         struct error *err);
MUST_USE bool home_rename(const char *home, const char *path, const char *name, struct error *err);
MUST_USE bool home_remove(const char *home, const char *path, struct error *err);
/* Adds the contents of a regular file that tree_open opens. */
MUST_USE bool home_read(int top, const char *path, size_t limit, struct buf *out,
                        bool *is_executable);
/* Adds the relative path of each regular file under a directory of Postern's own. */
void home_list_files(const char *directory, struct strlist *paths);
