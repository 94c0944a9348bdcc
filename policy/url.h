/* A URL that the broker itself calls. */
#pragma once

#include "policy/policy.h"

struct url {
    enum scheme scheme;
    struct host host;
    uint16_t port;
    struct span rest; /* the path and query, within the parsed text; it may be empty */
};

/* Takes http:// and https:// with no user or fragment. The error does not repeat the text. */
MUST_USE bool url_parse(struct url *endpoint, struct span url, struct error *err);

/* Whether it is a loopback address or localhost, for which no resolver is asked. */
bool host_is_local(const struct host *host);

/* Fails unless what is sent there goes over TLS or stays on this machine. */
MUST_USE bool url_check_confidential(const struct url *endpoint, const struct policy *policy,
                                     struct error *err);
