/*
 * Which programs may be started outside the sandbox. What an agent writes may outlast its run, so
 * they come only from places that root alone can change.
 */
#pragma once

#include "sandbox/plan/plan.h"

/* Whether a parent may be sticky, like /tmp, where others can add names but not replace root's. */
enum trusted_way {
    TRUSTED_CLOSED, /* for a place where names are looked up later, which others could add */
    TRUSTED_STICKY, /* for one file, which is then used by its real path */
};

/* Whether root alone can change a real path and the directories above it. Root's group is root. */
bool trusted_is_roots(const char *real, enum trusted_way way);

/* The real path of such a program on PATH that no agent can have written, for mem_free; or NULL. */
char *trusted_find_program(const struct plan *plan, const char *name);

/* The rest is for the `users` back end, whose agent shares the gateway's files. */

/* Fails unless Postern's three programs lie in such places. */
MUST_USE bool trusted_check_programs(struct error *err);
/* The same, and it takes all other places off PATH. */
MUST_USE bool trusted_narrow(struct error *err);
/* PATH as it was before, for the agent. */
const char *trusted_former_path(void);
