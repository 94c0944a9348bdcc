/* The key file that locks the store when the policy names no key. */
#pragma once

#include "policy/source.h"

/* Fills a zeroed source with the file's path. */
MUST_USE bool default_key_locate(struct source *source, struct error *err);
/* Makes the file if it is missing, and then tells the operator. */
MUST_USE bool default_key_provide(const char *path, struct error *err);
