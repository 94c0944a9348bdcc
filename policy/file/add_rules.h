/* Adds rules to the text of a policy file, and leaves every other byte as it is. */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"

/*
 * Gives the empty `out` the text with `rules` in the `allow` list of `agent`, except those that it
 * has. It fails unless the result reads exactly as before in all else, aliases expanded.
 */
MUST_USE bool policy_text_add_rules(struct buf *out, struct span text, const char *agent,
                                    const struct strlist *rules, struct error *err);
