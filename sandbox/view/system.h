/* The part of a view that every sandbox has: the system's directories, and a few files in /etc. */
#pragma once

#include "sandbox/plan/plan.h"

void system_add(struct plan *plan);
/* Whether `path` is one of the system's top directories. */
bool system_has_root(const char *path);
/* Hides the settings that the caller can read only by being who they are, such as /etc/shadow. */
void system_hide_private(struct plan *plan);
/* The caller's name inside, for mem_free. */
ALLOCATES char *system_user_name(void);
