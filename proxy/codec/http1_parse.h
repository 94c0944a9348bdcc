/*
 * The HTTP/1.1 parser (RFC 9112): bytes in, parts out, with no socket. In a request, whatever two
 * parsers could read differently is an error. In a response it is an error only if they could
 * disagree on where the body starts or ends. The result does not depend on how bytes are split.
 */
#pragma once

#include "proxy/codec/stream.h"

enum http1_state {
    HTTP1_HEAD,
    HTTP1_SIZED,
    HTTP1_CHUNK_SIZE,
    HTTP1_CHUNK_DATA,
    HTTP1_CHUNK_END,
    HTTP1_TRAILERS,
    HTTP1_UNTIL_CLOSE,
    HTTP1_MAY_SWITCH, /* what follows a CONNECT or an upgrade depends on the answer */
    HTTP1_DONE,
    HTTP1_FAILED,
};

/* For one message. The caller sets the first four fields and zeroes the rest. */
struct http1_parser {
    bool reads_response;
    bool answers_head; /* the response is to a HEAD request */
    bool may_switch;   /* the response is to a request for an upgrade */
    size_t head_limit;

    enum http1_state state;
    bool is_version_1_0;
    bool is_last; /* the connection cannot carry another message */
    uint64_t remaining;
    size_t scanned;    /* how much of an unfinished head or line has been searched for its end */
    size_t line_start; /* in an unfinished head, of its last line */
    struct part failure;
};

/*
 * Takes the next part from `input`. Bytes that it leaves must be passed again, with more after
 * them. `has_ended` says that no more will come. Data points into `input`.
 */
struct part http1_parse(struct http1_parser *parser, struct span *input, bool has_ended);

/* Ends HTTP1_MAY_SWITCH: either all further bytes are the request's body, or it has none. */
void http1_resolve_switch(struct http1_parser *parser, bool has_switched);

/* Whether every byte of the message has been taken, even if its end has not been given yet. */
bool http1_is_complete(const struct http1_parser *parser);
