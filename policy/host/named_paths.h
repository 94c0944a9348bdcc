/* The paths that a program may find in an argument or a variable, and where they lead. */
#pragma once

#include "common/strlist.h"

/* Adds the absolute paths that `text` may name. They need not exist. */
void named_paths_list(struct strlist *paths, const char *text);
/* Whether path_find_root finds a root for one of them. */
bool named_paths_lead_into(const struct strlist *roots, const char *text);

/*
 * The one of `roots` that holds an absolute path, or a link on the way to it; or NULL. A path that
 * does not exist counts where it would be made.
 */
const char *path_find_root(const struct strlist *roots, const char *path);
/* The same, or else one of `roots` inside the path: an agent has a say in that directory too. */
const char *path_find_writable_part(const struct strlist *roots, const char *path);
