/*
 * Patterns for hosts, and a map from them to lists of values. A look-up costs one probe for each
 * label of the name, however many patterns there are, and allocates nothing.
 */
#pragma once

#include "common/host.h"
#include "common/table.h"

enum host_reach {
    HOST_EXACT, /* example.com */
    HOST_BELOW, /* *.example.com */
    HOST_ANY,   /* * */
};

struct host_pattern {
    enum host_reach reach;
    struct host base; /* zeroed for HOST_ANY */
};

/* Takes HOST[:PORT], where HOST may be `*` or start with `*.`. `port` is 0 if there is none. */
MUST_USE bool host_pattern_parse(struct host_pattern *pattern, uint16_t *port, struct span text,
                                 struct error *err);
void host_pattern_format(struct buf *out, const struct host_pattern *pattern, uint16_t port);
/* Whether every host that `inner` matches is matched by `outer`. */
bool host_pattern_covers(const struct host_pattern *outer, const struct host_pattern *inner);
bool host_pattern_overlaps(const struct host_pattern *a, const struct host_pattern *b);
/* Whether they overlap, or are two names of this machine. */
bool host_pattern_may_share_server(const struct host_pattern *a, const struct host_pattern *b);

/* A zeroed struct is an empty index. It does not own its values. */
struct host_index {
    struct table exact, below; /* `*` is below the empty name */
};

/* A value that is added twice in a row for one pattern is kept once. */
void host_index_add(struct host_index *index, const struct host_pattern *pattern, void *value);
/* The first value of this very pattern, or NULL. */
void *host_index_get(const struct host_index *index, const struct host_pattern *pattern);
/* Whether some pattern of the index covers the host. */
bool host_index_covers(const struct host_index *index, const struct host *host);
void host_index_free(struct host_index *index);

/* A walk over one index. It borrows the host or pattern that it starts from. */
struct host_cursor {
    struct span name; /* the key to look up next */
    enum host_reach reach;
    bool is_address, is_done;
    unsigned probes; /* how many keys have been looked up */
    void **values;
    size_t value_count;
};

struct host_cursor host_cursor_at(const struct host *host);
struct host_cursor host_cursor_over(const struct host_pattern *pattern);
/* Gives the values whose patterns cover the cursor's host, tightest pattern first, then NULL. */
void *host_index_next(const struct host_index *index, struct host_cursor *cursor);
