/*
 * P8: the user's guarded files are not lost when the agent removes them, or copies them as links.
 */
#pragma once

#include "sandbox/workspace/review/review_hold.h"

/* Whether `name` of the directory `fd` is a link to a private git config, which leads nowhere here.
 */
bool review_is_config_link(int fd, const char *name);
/* Replaces each of `review->links` with the config that it stood for. */
void review_resolve_links(struct guard_review *review);
/* Saves the user's version of what the agent removed, and that could not be put back. */
void review_keep_removed(struct guard_review *review);
