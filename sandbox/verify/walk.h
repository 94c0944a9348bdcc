/* Goes through a directory and all below it, but the kernel's own. It follows no link. */
#pragma once

#include <sys/stat.h>

#include "common/base.h"

#define WALK_ENTRIES_MAX 5000000

/* For a directory, false means not to enter it. */
typedef bool walk_visitor(void *context, const char *path, const struct stat *status);

/* False if it stopped at WALK_ENTRIES_MAX. */
MUST_USE bool walk_tree(const char *root, walk_visitor *visit, void *context);
