/* Paths of files, as text: nothing here asks the file system. */
#pragma once

#include "common/base.h"
#include "common/buf.h"
#include "common/mem.h"
#include "common/strlist.h"
#include "common/table.h"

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

/* For a table that does not own its values. */
void path_table_free(struct table *table);
#define AUTO_PATH_TABLE AUTO(path_table_free)

/* Whether `path` equals one of `directories`, or lies under one. */
bool path_is_within_any(const char *path, const struct strlist *directories);
/* The value for `path` in a table by path, or else for its nearest parent that has one; or NULL. */
void *path_find_nearest(const struct table *table, struct span path);

/* The part of `path` below `directory`; or all of `path`, if it does not lie below. */
const char *path_below(const char *directory, const char *path);
/* Replaces the absolute `*path` with its entry `name`, which may be "", "." or "..". */
void path_step(char **path, struct span name);

/* Whether a user can paste the text into a shell, or give it to git as a pathspec, as it is. */
bool path_is_plain(const char *text);

/* Adds "a, b, c". A list of over `limit` names ends after `shown` names, with " and N more". */
void path_list_format(struct buf *out, const struct strlist *names, size_t limit, size_t shown);
