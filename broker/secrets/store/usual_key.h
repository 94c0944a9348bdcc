/* The key file that locks the store when the policy names no key. */
#pragma once

#include "policy/source.h"

/* Fills a zeroed source. With `makes`, a file that is missing is made, and the operator is told. */
MUST_USE bool usual_key_find(struct source *source, bool makes, struct error *err);
