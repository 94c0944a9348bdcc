/*
 * Connections to upstreams, kept for reuse. Sessions share none, so nothing that one agent does to
 * a connection can affect another agent's requests.
 */
#pragma once

#include "proxy/io/quota.h"
#include "proxy/upstream/dial.h"

struct pool;

/* It borrows the dialer. */
struct pool *pool_new(struct dialer *dialer);

/* One exchange's request for a stream to its upstream. It lives inside the exchange. */
struct pool_request {
    struct route route;
    struct task *task;
    bool wants_fresh; /* a connection that no request has used */
    bool tries_http2; /* even if the server has required HTTP/1.1 of other requests */

    /* Private. */
    struct route_group *group;         /* while it dials, or waits for another request's dial */
    LIST_ENTRY(pool_request) in_group; /* while it waits */
    struct dial *dial;
    struct charge socket; /* of the dial */
    bool is_surplus;      /* the session has so many connections that this one is not kept */
    uint64_t generation;  /* of the pool, when the dial began */
};

/* Fills in a zeroed request, with the route that the lease gives. */
MUST_USE bool pool_request_init(struct pool_request *request, const struct target *target,
                                const struct head *head, const struct message_lease *lease,
                                struct task *task, struct error *err);

/*
 * A stream whose user is the request's task. If there is none yet, either `failure` is set, or the
 * task is woken when it should call again; `connect` (see dial_start) must live until then. See
 * codec_ops.open for `checks_liveness`.
 */
struct stream *pool_acquire(struct pool *pool, struct pool_request *request,
                            const struct head *connect, bool checks_liveness,
                            struct failure *failure);

/* Stops waiting or dialling. Takes a zeroed request too. */
void pool_cancel(struct pool_request *request);

/*
 * After a reload, or the end of a session: no connection that is open now is used again, and the
 * pool forgets which servers require HTTP/1.1.
 */
void pool_retire_all(struct pool *pool);
void pool_retire_session(struct pool *pool, uint64_t session);
