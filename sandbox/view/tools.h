/*
 * Shows the programs that the caller has installed outside the system's directories, read-only.
 * Only directories that hold programs are shown, never those beside them where tools keep
 * credentials.
 */
#pragma once

#include "sandbox/plan/plan.h"

/* `command` may be NULL. Gives the value for PATH inside, for mem_free. */
ALLOCATES char *tools_add(struct plan *plan, const char *command);
