/* Patterns for names of tools and refs: `*` is any text, slashes too, and `?` is any one byte. */
#pragma once

#include "common/error.h"
#include "common/strlist.h"
#include "policy/rules/rule.h"

#define GLOB_LENGTH_MAX 256

/* Checks a pattern as it was typed, and adds it. */
MUST_USE bool glob_add(struct strlist *globs, struct span typed, enum rule_use use,
                       struct error *err);
/* The first pattern that matches all of `name`, or NULL. A loose match ignores letter case. */
const char *glob_find(const struct strlist *globs, struct span name, enum strictness strictness);
/* Adds the patterns with commas between, or "nothing". */
void glob_format(struct buf *out, const struct strlist *globs);
