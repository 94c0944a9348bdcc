/* The Landlock rules and the seccomp filter that init applies, and the command inherits. */
#pragma once

#include "common/error.h"

MUST_USE bool filter_apply(struct error *err);

/* Applies those of `controls`. A stream may be -1. It needs no_new_privs. */
MUST_USE bool landlock_apply(unsigned controls, const int streams[3], struct error *err);
/* Applies CONTROL_LANDLOCK_SCOPE alone, with everything but this process outside. Sets errno. */
MUST_USE bool landlock_scope(void);
