/*
 * Connections to upstreams, kept for reuse. Sessions share none, so what one agent does to a
 * connection cannot reach another's requests.
 */
#pragma once

#include "proxy/codec/failure.h"
#include "proxy/codec/stream.h"
#include "proxy/io/session_usage.h"
#include "proxy/upstream/route.h"

/* One exchange's leave to reach an upstream. It lives inside the exchange. */
struct ticket {
    struct route route;
    bool wants_fresh; /* a connection that no request has used */
    bool tries_http2; /* gRPC needs it, even if the server has required HTTP/1.1 of others */
    struct task *task;
    struct buf authorization; /* for a company's proxy */

    struct group *group;         /* while it dials, or waits for another's dial */
    LIST_ENTRY(ticket) in_group; /* while it waits */
    struct dial *dial;
    struct charge socket; /* of the dial */
    bool is_crowded;      /* its session had so many that this one is not to be kept */
    uint64_t generation;
};

/* Readies `head` for a company's proxy if it must. False if the lease names no place to dial. */
MUST_USE bool ticket_init(struct ticket *ticket, const struct target *target, struct head *head,
                          const struct message_lease *lease, struct task *task);

/*
 * A stream whose user is the ticket's task. If there is none yet, either `failure` is set, or the
 * task is woken when it should ask again. See codec_ops.open for `must_be_sure`.
 */
struct stream *ticket_redeem(struct ticket *ticket, bool must_be_sure, struct failure *failure);

/* Takes a zeroed ticket too. */
void ticket_free(struct ticket *ticket);

/*
 * No connection that is open now is used again, and what their servers required is forgotten: after
 * a reload, or when a session has ended.
 */
void pool_retire_all(void);
void pool_retire_session(uint64_t session);
