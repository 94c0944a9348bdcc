/* Tells the broker what a run's sandbox lets the agent reach: see broker/sandbox_check.h. */
#pragma once

#include "cli/run/settings.h"

/* The document of DECLARE, for mem_free. `console_link` may be NULL. */
ALLOCATES char *description_write(const struct settings *settings, const struct plan *plan,
                                  const struct job *job, const char *console_link);
