/* Where the policy file is, and paths as users write them. */
#pragma once

#include "common/error.h"
#include "common/span.h"

/*
 * The absolute path of the policy file, for mem_free: `flag` unless it is NULL, else
 * POSTERN_CONFIG, else the user's file, else the system's. Fails if those last two are absent.
 */
MUST_USE char *policy_locate(const char *flag, struct error *err);
/* The same, but having no file is not an error: `*path` is then NULL. */
MUST_USE bool policy_locate_optional(const char *flag, char **path, struct error *err);
/* Where a new file belongs: as above, but the user's whether or not it exists. */
MUST_USE char *policy_locate_new(const char *flag, struct error *err);

/*
 * An absolute path for mem_free. `~/` is the user's home, and a relative path starts at
 * `directory`, or at the working directory if that is NULL. Links are not followed: they may change
 * before a reload.
 */
MUST_USE char *locate_path(const char *directory, struct span text, struct error *err);

/* False for a file that exists but cannot be read: that is never a reason to use another. */
bool locate_is_absent(const char *path);
