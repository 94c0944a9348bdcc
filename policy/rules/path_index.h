/*
 * Many path patterns, as a tree of their segments. A search finds the few that are worth matching
 * against a path, in a time that does not depend on how many there are. It is a sieve and decides
 * nothing: it may give patterns that do not match, and may give one twice, but it misses none.
 */
#pragma once

#include "common/table.h"
#include "policy/rules/path.h"

/* Patterns are known by numbers that the caller gives them, in rising order. */
struct path_numbers {
    size_t *items;
    size_t count;
};

/* A zeroed struct is an empty index. It borrows nothing. */
struct path_index {
    struct path_numbers all;
    struct path_node *root;
    struct table children; /* of all nodes */
};

/* `widest` is MATCH_GENEROUS if any search may be. Gives about how much memory this took. */
size_t path_index_add(struct path_index *index, const struct path *pattern, enum strictness widest,
                      size_t number);
void path_index_free(struct path_index *index);

struct path_visitor {
    void (*visit)(void *context, const struct path_numbers *numbers);
    void *context;
};

/* Gives all for which path_matches or path_covers may hold. Out of steps, it gives every one. */
void path_index_search(const struct path_index *index, const struct path *path,
                       enum strictness strictness, struct path_visitor visitor);
/* The same for path_overlaps. */
void path_index_search_overlaps(const struct path_index *index, const struct path *pattern,
                                struct path_visitor visitor);
