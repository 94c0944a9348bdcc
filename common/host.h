/* The one parser of host names. Its result is the name for rules, DNS, certificates and the log. */
#pragma once

#include "common/address.h"
#include "common/buf.h"

#define HOST_LENGTH_MAX 253

struct host {
    /* In lower case with no trailing dot; an address in its usual form, with no brackets. */
    char name[HOST_LENGTH_MAX + 1];
    bool is_address;
    bool is_this_machine; /* loopback, by an address or a name, or the machine's own name */
    struct address address;
};

/* Takes a name, an IPv4 address in its one plain spelling, or IPv6 with or without brackets. */
MUST_USE bool host_parse(struct host *host, struct span text, struct error *err);

/* Takes HOST[:PORT], with IPv6 in brackets. `port` is 0 if there is none. */
MUST_USE bool host_parse_authority(struct host *host, uint16_t *port, struct span text,
                                   struct error *err);

/* Adds HOST:PORT, or HOST alone if `port` is 0, with IPv6 in brackets. */
void host_format_authority(struct buf *out, const struct host *host, uint16_t port);

/* Whether it is localhost or a name under it, which always lead to loopback (RFC 6761 6.3). */
bool host_is_localhost(const struct host *host);
/* Whether it is localhost, 127.0.0.1, ::1 or 0.0.0.0, which people use for one another. */
bool host_is_loopback_name(const struct host *host);
