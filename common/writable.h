/*
 * The directories and files that runs have let an agent write. An agent's files outlast
 * its run, so later ones trust no program and no link in them.
 *
 * They are listed in STATE/writable: a line with the format's version, then a real path a line.
 */
#pragma once

#include "common/error.h"
#include "common/strlist.h"

/* Names this process's state directory. The default directory's list counts in any case. */
void writable_use_state(const char *state);
/* That directory, or NULL. */
const char *writable_state(void);

/* Adds the list as it is now. If it cannot be read, this fails and adds the root directory. */
MUST_USE bool writable_list(struct strlist *roots, struct error *err);
/* The same, as it was when this process first asked. */
const struct strlist *writable_past(void);
/* Puts a real path on the list, unless the list covers it. */
MUST_USE bool writable_record(const char *root, struct error *err);

/* The one of `roots` that is `path` or holds it, by their spelling; or NULL. */
const char *writable_root_of(const struct strlist *roots, const char *path);
/* As realpath, of an absolute path. `links` gets each link on the way, and then its target. */
MUST_USE char *path_trace_links(const char *path, struct strlist *links);
/* The same, but NULL if a link on the way lies in one of `roots`. */
MUST_USE char *writable_resolve(const struct strlist *roots, const char *path);
