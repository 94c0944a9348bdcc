/* Paths as users write them. locate.c also has policy_locate, of policy.h. */
#pragma once

#include "common/error.h"
#include "common/span.h"

/*
 * An absolute path for mem_free. `~/` is the user's home, and a relative path starts at
 * `directory`, or at the working directory if that is NULL. Links are not followed: they may change
 * before a reload.
 */
MUST_USE char *locate_path(const char *directory, struct span text, struct error *err);

/* False for a file that is there but cannot be read: that is never a reason to use another. */
bool locate_is_absent(const char *path);
