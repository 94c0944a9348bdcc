/* What Landlock adds to the mounts, on kernels that offer it. */
#pragma once

#include "common/error.h"

/* Applies those of `controls`. A stream may be -1. It needs no_new_privs. */
MUST_USE bool landlock_apply(unsigned controls, const int streams[3], struct error *err);
/* Applies CONTROL_LANDLOCK_SCOPE alone, with everything but this process outside. Sets errno. */
MUST_USE bool landlock_scope(void);
