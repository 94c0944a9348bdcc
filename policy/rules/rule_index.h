/*
 * Finds the few rules that are worth matching against a request. The index decides nothing: it may
 * give rules that do not match, but it leaves out none that does.
 */
#pragma once

#include "policy/rules/rule.h"

struct rule_entry {
    const struct rule *rule;
    const void *owner; /* the caller's own */
};

/* A zeroed struct is an empty index. It borrows its rules. */
struct rule_index {
    struct host_index groups_by_host;
    struct rule_group **groups; /* one for each host pattern */
    size_t group_count;
    struct rule_group **local_groups; /* those of them that name this machine */
    size_t local_count;
};

void rule_index_add(struct rule_index *index, const struct rule *rule, const void *owner);
void rule_index_free(struct rule_index *index);

/* A search of one index. It borrows the arguments that it is made from. */
struct rule_cursor {
    const struct rule_index *index;
    struct host_cursor hosts;
    const struct path *path;
    struct match_budget *budget;
    struct rule_group *const
        *listed; /* the groups to visit in place of those of `hosts`, or NULL */
    size_t listed_count;

    const struct rule_group *group;
    size_t groups_visited, next;
    bool *is_candidate; /* for each rule of the group; NULL if all are */
};

/*
 * The rules whose host pattern covers `hosts`, and that may match or cover `path`. With NULL for
 * `path`, any path will do, and `budget` may be NULL.
 */
static inline struct rule_cursor rule_index_search(const struct rule_index *index,
                                                   struct host_cursor hosts,
                                                   const struct path *path,
                                                   struct match_budget *budget)
{
    return (struct rule_cursor){index, hosts, path, budget};
}

/* The rules that may share a host with the pattern. For a wildcard or this machine, that is every
 * rule. */
struct rule_cursor rule_index_search_overlaps(const struct rule_index *index,
                                              const struct host_pattern *pattern);
/* As rule_index_search, for the rules that name this machine in any way. */
struct rule_cursor rule_index_search_local(const struct rule_index *index, const struct path *path,
                                           struct match_budget *budget);

/* Gives each rule once, then NULL: tighter host patterns first, and then in the order of adding. */
const struct rule_entry *rule_cursor_next(struct rule_cursor *cursor);

static inline void rule_cursor_free(struct rule_cursor *cursor)
{
    if (cursor->is_candidate)
        mem_free(TAKE(cursor->is_candidate));
}

#define AUTO_RULE_CURSOR AUTO(rule_cursor_free)

/* Whether some rule's host pattern covers the host. */
static inline bool rule_index_names_host(const struct rule_index *index, const struct host *host)
{
    return host_index_covers(&index->groups_by_host, host);
}
