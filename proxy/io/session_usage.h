/* How much of something each session holds. Zeroed structs are nothing. */
#pragma once

#include "common/table.h"

struct shares {
    size_t total;
    struct table by_session; /* of size_t, for each session that holds anything */
};

/* What one holder has. It lives inside the holder, which sets it to 0 at its end. */
struct charge {
    uint64_t session;
    size_t size;
};

void shares_set(struct shares *shares, struct charge *charge, uint64_t session, size_t size);
size_t shares_of(const struct shares *shares, uint64_t session);
