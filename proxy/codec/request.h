/* A request whose head has been validated. */
#pragma once

#include "ipc/message.h"
#include "policy/rules/target.h"
#include "proxy/codec/failure.h"
#include "proxy/codec/stream.h"

enum entry_kind {
    ENTRY_PROXY,    /* each request has a whole URL, or is a CONNECT */
    ENTRY_SOCKET,   /* the same on the session's Unix socket, where a bare path calls the API */
    ENTRY_TUNNEL,   /* every request must be for the entry's scheme, host and port */
    ENTRY_CAPTURED, /* the same, but `host` is only the address dialled: requests name their own */
};

/* How a connection reached the proxy. It outlives the connection's streams. */
struct entry {
    enum entry_kind kind;
    uint64_t session;   /* 0 on the shared port, outside a tunnel */
    uint64_t leased_to; /* the session of its latest lease */
    char peer[ADDRESS_TEXT_SIZE];
    enum scheme scheme;
    struct host host;
    uint16_t port;
};

struct request {
    struct entry *entry;
    struct head *head;    /* NULL if there was none to read */
    struct target target; /* as much as is known; its spans point into `head` */
    struct span query;    /* with its '?', or empty; no secret is ever put in it */
    struct caller caller;
    struct span overrides[MESSAGE_OVERRIDES_MAX];
    size_t override_count;
    bool is_api_call, is_connect;
};

/* What an operator is shown. One byte over the limit tells the broker that there is more. */
static inline struct span request_shown_query(const struct request *request)
{
    return span_head(span_skip(request->query, 1), MESSAGE_PREVIEW_MAX + 1);
}
