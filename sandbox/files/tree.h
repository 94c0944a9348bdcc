/* File operations on trees that an agent wrote. None follows a link. */
#pragma once

#include <sys/stat.h>

#include "common/file.h"
#include "common/strlist.h"

/* Opens an absolute path, or one under the directory `top`. It fails with ELOOP at any link. */
MUST_USE int tree_open(int top, const char *path, int flags);
/* Opens the directory that holds `path` under `top`, and points `*name` at the last component. */
MUST_USE int tree_open_parent(int top, const char *path, const char **name);
/* DIRECTORY/NAME, or the one that is not empty, for mem_free. */
ALLOCATES char *tree_join(const char *directory, const char *name);

/* Adds the names in the open directory, sorted. Failure leaves errno set. */
MUST_USE bool tree_list(int directory, struct strlist *names);
/* Whether `path`, from the directory `parent`, is a directory that can be read and has no entry. */
bool tree_is_empty(int parent, const char *path);
MUST_USE bool tree_list_at(const char *path, struct strlist *names);

/* Whether a directory of the host's has what git knows its own by, whatever its name. */
bool tree_is_git_dir(const char *path);

/* lstat, after giving the owner the permissions that reading needs. Failure leaves errno set. */
MUST_USE bool tree_make_readable(const char *path, struct stat *status);

/*
 * Copies a regular file or a link to a name that does not exist, with its times and without
 * setuid, setgid and sticky bits. Holes stay holes. Failure leaves errno set.
 */
MUST_USE bool tree_copy_file(int from, const char *from_name, int to, const char *to_name);

/* Sets the modification time, in nanoseconds. Failure leaves errno set. */
MUST_USE bool tree_set_time(int directory, const char *name, uint64_t modified);

/* Removes a file or a tree of any depth and modes. One that does not exist is no failure. */
MUST_USE bool tree_remove(int directory, const char *name, struct error *err);
