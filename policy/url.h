/* A URL that the broker itself calls, such as a token endpoint. */
#pragma once

#include "policy/policy.h"

struct url {
    enum scheme scheme;
    struct host host;
    uint16_t port;
    struct span rest; /* the path and query, within the parsed text; it may be empty */
};

/* Takes http:// and https:// with no user or fragment. The error does not repeat the text. */
MUST_USE bool url_parse(struct url *url, struct span text, struct error *err);

/* Whether it is a loopback address or localhost, for which no resolver is asked. */
bool host_is_local(const struct host *host);

/* P2: fails unless a request to the URL goes over TLS or stays on this machine. */
MUST_USE bool url_check_confidential(const struct url *url, const struct policy *policy,
                                     struct error *err);
