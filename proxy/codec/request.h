/* A request whose head has been validated. */
#pragma once

#include "ipc/message.h"
#include "policy/rules/target.h"
#include "proxy/codec/failure.h"
#include "proxy/codec/stream.h"

enum ingress_kind {
    INGRESS_PROXY,    /* each request has a whole URL, or is a CONNECT */
    INGRESS_SOCKET,   /* the same on the session's Unix socket, where a bare path calls the API */
    INGRESS_TUNNEL,   /* every request must be for the tunnel's scheme, host and port */
    INGRESS_CAPTURED, /* the same, but `host` is only the address dialled: requests name their own
                       */
};

/* How a connection reached the proxy. It outlives the connection's streams. */
struct ingress {
    enum ingress_kind kind;
    uint64_t session;   /* 0 on the shared port, outside a tunnel */
    uint64_t leased_to; /* the session of the connection's latest lease */
    char peer[ADDRESS_TEXT_SIZE];
    enum scheme scheme;
    struct host host;
    uint16_t port;
    /* Captured on loopback: the name that plain HTTP counts under, if the port's rules have one. */
    struct host loopback_name;
};

struct request {
    struct ingress *entry;
    struct head *head;    /* NULL if it could not be parsed; it never holds a secret */
    struct target target; /* as much as is known; its spans point into `head` */
    struct span query;    /* with its '?', or empty */
    struct caller caller;
    struct span overrides[MESSAGE_OVERRIDES_MAX]; /* methods named by method overrides */
    size_t override_count;
    bool is_api_call, is_connect;
};

/* The query for an operator. One byte over the limit tells the broker that there is more. */
static inline struct span request_shown_query(const struct request *request)
{
    return span_head(span_skip(request->query, 1), MESSAGE_PREVIEW_MAX + 1);
}
