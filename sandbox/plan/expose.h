/* The steps that a view is made of. Each takes an absolute path that may have links in it. */
#pragma once

#include "sandbox/plan/plan.h"

/* Whether an agent can write at this real path, or can have done so in an earlier run. */
bool expose_is_agents(const struct plan *plan, const char *path);
/* Fails if a link on the way is an agent's. A link cannot be mounted on, so it cannot be protected.
 */
MUST_USE bool expose_check_links(const struct plan *plan, const char *path, struct error *err);

/*
 * The real path, for mem_free; the links on the way will exist inside too. NULL if it is absent, or
 * if a link that an agent can have made leads to something that the agent cannot write already.
 */
MUST_USE char *expose_resolve(struct plan *plan, const char *path, struct error *err);
/* Shows the path read-only, unless it is shown, is unresolvable or holds private directories. */
void expose_offer(struct plan *plan, const char *path);

/*
 * If it is shown, these make it read-only, or empty. Writable directories above it become mounts,
 * which cannot be renamed, or else the agent could put another file at that path.
 */
void expose_protect(struct plan *plan, const char *path);
void expose_hide(struct plan *plan, const char *path);
/* Only that last step, for a real path. */
void expose_pin_above(struct plan *plan, const char *real);
/* As expose_hide, but the directories above and the mounts below stay as they are. */
void expose_blank(struct plan *plan, const char *path);

/* Links that lie in a directory from the host are there already. A late one covers a file. */
void expose_drop_needless_links(struct plan *plan);
