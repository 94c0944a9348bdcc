/* What the operator sees of a request that waits: valid UTF-8, with tokens masked. */
#pragma once

#include "broker/authz/approvals.h"

/* What the proxy has shown beyond the head. A zeroed struct has seen nothing. */
struct sight {
    struct buf query, body;
    bool is_query_cut, is_upgrade;
    bool is_whole; /* `body` is all of it */
    bool is_final; /* no more will be shown */
};

void sight_set_query(struct sight *sight, struct span query);
void sight_set_body(struct sight *sight, struct span start, bool has_ended, bool is_final);
void sight_free(struct sight *sight);

/* A new object with the keys of an approval that are about its request. */
json_t *sight_describe(const struct sight *sight, const struct approval_question *question);
