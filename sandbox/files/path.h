/* Paths of files, as text: nothing here asks the file system. */
#pragma once

#include "common/base.h"
#include "common/mem.h"

/* Whether `path` is `directory` or lies under it, by their spelling. */
bool path_is_within(const char *path, const char *directory);
/* The directory that holds an absolute path, for mem_free. */
ALLOCATES char *path_parent(const char *path);
/* `name` if it is absolute, else DIRECTORY/NAME, for mem_free. */
ALLOCATES char *path_join(const char *directory, const char *name);
/*
 * The absolute `path` as a user in `directory` would type it, for mem_free. It stays absolute if
 * the two share only the root.
 */
ALLOCATES char *path_relative(const char *directory, const char *path);

/* The value of PATH, or the usual one if it is not set. */
const char *path_for_programs(void);
