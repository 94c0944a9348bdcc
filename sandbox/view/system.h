/* The part of a view that every sandbox has: system directories, /etc and installed programs. */
#pragma once

#include "sandbox/plan/plan.h"

void system_add(struct plan *plan);
/* Whether `path` is one of the system's top directories. */
bool system_has_root(const char *path);
/* Hides the settings that the caller can read only by being who they are, such as /etc/shadow. */
void system_hide_private(struct plan *plan);
/* The caller's name inside, for mem_free. */
ALLOCATES char *system_user_name(void);

/* `command` may be NULL. Gives the value for PATH inside, for mem_free. */
ALLOCATES char *tools_add(struct plan *plan, const char *command);
