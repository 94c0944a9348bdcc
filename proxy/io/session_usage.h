/* How much of one resource each session uses. A zeroed struct counts nothing. */
#pragma once

#include "common/table.h"

struct session_usage {
    size_t total;
    struct table by_session; /* of size_t, for each session that uses any */
};

/* One object's part of the usage. It lives in the object, which sets it to 0 before it is freed. */
struct charge {
    uint64_t session;
    size_t size;
};

void usage_set(struct session_usage *usage, struct charge *charge, uint64_t session, size_t size);
size_t usage_of(const struct session_usage *usage, uint64_t session);
