/* Sets of paths, held in lists or tables. Paths are compared by spelling. */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"
#include "common/table.h"

/* For a table that does not own its values. */
void path_table_free(struct table *table);
#define AUTO_PATH_TABLE AUTO(path_table_free)

/* Whether `path` equals one of `directories`, or lies under one. */
bool path_is_within_any(const char *path, const struct strlist *directories);
/* The value for `path` in a table by path, or else for its nearest parent that has one; or NULL. */
void *path_find_nearest(const struct table *table, struct span path);

void path_list_sort(struct strlist *list);
/* Adds "a, b, c". A list of over `limit` names ends after `shown` names, with " and N more". */
void path_list_format(struct buf *out, const struct strlist *names, size_t limit, size_t shown);
