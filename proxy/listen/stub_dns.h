/*
 * The stub resolver inside a sandbox. P3: it sends no query, so no name can carry data out. Every
 * name leads to one of the session's own listeners, where the connection is judged like any other.
 */
#pragma once

#include "common/host.h"

#define DNS_QUERY_MAX 1500

/* Gives the IPv4 address for a name, or false if it has none. */
typedef bool dns_finder(const void *context, const struct host *name, struct address *address);

/* Adds the answer to one datagram, or nothing if the datagram is not a query. */
void dns_answer(struct buf *out, struct span query, dns_finder *find, const void *context);
