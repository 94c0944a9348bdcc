/* What this process's user could do to an absolute path, if need be after a chmod of its own. */
#pragma once

#include "common/strlist.h"

/* Adds the path, and what it becomes as each link is followed. It need not lead to anything. */
void add_spellings(struct strlist *spellings, const char *path);
/* For a directory, listing it or opening a known name in it. */
bool can_read(const char *path);
/* Writing it or anything in it, putting something else in its place, or making it. */
bool can_change(const char *path);
