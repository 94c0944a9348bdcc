/* Changes under a home directory that an earlier agent may have prepared. No link is followed. */
#pragma once

#include "common/error.h"
#include "common/span.h"

/* Makes the directories above the relative `path`, and removes any link among its components. */
MUST_USE bool home_prepare_path(const char *home, const char *path, struct error *err);
/* Puts a new file there, in place of any other. */
MUST_USE bool home_write(const char *home, const char *path, struct span contents,
                         struct error *err);
