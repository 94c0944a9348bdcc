/* What the parts of the benchmark's client share. Whatever is unexpected ends the program. */
#pragma once

#include <openssl/ssl.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/log.h"

#define TIMEOUT_SECONDS 60
#define END_OF_HEAD SPAN("\r\n\r\n")

/* One way through the proxy to the origin. */
struct route {
    const char *host, *authority, *token;
    const char *connect_head; /* empty for a reverse proxy */
};

struct plan {
    const struct protocol *protocol;
    int port, connections, idle, streams, in_flight;
    int reconnects; /* each request has a connection of its own, by the next route */
    const char *path;
    const char *mint_socket, *mint_body;
    struct buf body; /* what every response must hold */
    struct route *routes;
    size_t route_count;
    SSL_CTX *tls;
    int poller;
};

struct link {
    int fd;
    SSL *ssl; /* NULL on a Unix socket */
    struct buf in;
};

/* Where an HTTP/1.1 response stands. */
struct reader {
    enum {
        AT_HEAD,
        IN_BODY,
        AT_CHUNK,
        IN_CHUNK,
        AFTER_CHUNK,
        AFTER_LAST_CHUNK
    } place;
    uint64_t left;
};

struct connection {
    const struct plan *plan;
    const struct route *route;
    struct link link, mint_link;
    struct reader reader;
    struct nghttp2_session *http2;
    struct buf text; /* a body that is read rather than compared */
    size_t matched;  /* bytes of a body that is compared */
    bool awaits_token;
    uint64_t asked_at;
};

struct protocol {
    const char *name;
    struct span alpn;
    void (*ask)(struct connection *connection);
    /* Reads what has come, and gives the number of requests that it completes. */
    size_t (*receive)(struct connection *connection);
    /* If not NULL, sends what the other two have left waiting. */
    void (*flush)(struct connection *connection);
};

extern const struct protocol http1_protocol, http2_protocol, events_protocol, mint_protocol,
    mint_and_use_protocol;

/* plan.c */
void require(bool holds, const char *what);
void plan_read(struct plan *plan, const char *file);
/* Requires `piece` to be the planned body from `*matched` on, and moves that past it. */
void plan_match(const struct plan *plan, size_t *matched, struct span piece);

/* link.c: links wake the plan's poller with their connection. */
SSL_CTX *link_context(const char *ca_file, struct span alpn);
void link_open(struct connection *connection);
void link_open_mint(struct connection *connection);
void link_close(struct link *link);
void link_send(struct link *link, struct span bytes);
/* Adds to `link->in`; false if nothing has come. */
bool link_fill(struct link *link);

/* delays.c */
uint64_t delays_now(void);
void delays_add(uint64_t since);
/* Prints a line with the median and the 99th percentile in nanoseconds, and starts afresh. */
void delays_report(void);

/* http1.c */
typedef void body_sink(struct connection *connection, struct span piece);
void http1_get(struct connection *connection, struct span token);
/* True once a whole response has come. `status` is the start of its first line. */
bool http1_read(struct connection *connection, struct link *link, struct span status,
                body_sink *sink);
