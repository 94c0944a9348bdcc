/* Adds rules to the text of a policy file, and leaves every other byte as it is. */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"

/*
 * Gives the empty `out` the text with `rules` in the `allow` list of the entry `name` of a
 * top-level `section`, except those that it has. It adds the keys that are missing. It fails unless
 * the result reads exactly as before in all else, aliases expanded.
 */
MUST_USE bool policy_text_add_rules(struct buf *out, struct span text, const char *section,
                                    const char *name, const struct strlist *rules,
                                    struct error *err);
