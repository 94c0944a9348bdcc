/*
 * Finds a few rules that allow many requests. An id becomes *, and so do many siblings; a directory
 * with too much below it becomes **. Text from a request is only ever literal.
 */
#pragma once

#include "common/strlist.h"
#include "policy/rules/target.h"

/*
 * Adds rules, in canonical form and in order of host and path. Returns how many targets they leave
 * out, because the grammar cannot spell them. A CONNECT stands for all HTTPS to its host and port.
 */
size_t generalize_requests(const struct target *const *targets, size_t count,
                           struct strlist *rules);
