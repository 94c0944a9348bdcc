/*
 * Asks for a name's addresses, with c-ares as the proxy does. libcurl's own resolver can be given
 * no server, and makes the loop wait for its thread when a call is given up.
 */
#pragma once

#include <event2/event.h>

struct query;

/* `addresses` are as CURLOPT_RESOLVE lists them, or else NULL, and `failure` says why. */
typedef void query_done_fn(void *context, const char *addresses, const char *failure);

/* `server` is ADDRESS:PORT, or NULL for the system's. `done` comes from the loop, and may free. */
struct query *query_start(struct event_base *loop, const char *server, const char *name,
                          query_done_fn *done, void *context);
/* Done or not. Takes NULL. */
void query_free(struct query *query);
