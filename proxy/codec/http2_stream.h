/* Private to the HTTP/2 codec: its connections and streams. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/codec/codec.h"
#include "proxy/codec/http2_closed.h"
#include "proxy/io/quota.h"

/* A stream's window starts small, and grows while its reader keeps up. */
#define WINDOW_INITIAL (256 * KIB)
#define WINDOW_MAX (4 * MIB)

struct http2 {
    struct codec codec;
    struct transport *transport;
    nghttp2_session *session;
    LIST_HEAD(, http2_stream) streams;
    TAILQ_HEAD(, http2_stream) accept_queue; /* requests that have not been accepted yet */
    size_t open_count;                       /* streams that nghttp2 has not closed */
    bool is_reused;                          /* a head has arrived on this connection */
    bool is_closed;
    struct closed_streams closed;

    /* Against floods. */
    size_t continuations;      /* CONTINUATION frames in a row */
    int64_t reset_bucket_time; /* when the leaky bucket of resets will be empty */
};

/* It is freed when neither its user (`is_attached`) nor nghttp2 (`is_open`) has it. */
struct http2_stream {
    struct stream base;
    struct http2 *conn;
    int32_t id; /* 0 until a request's head is written */
    bool is_attached, is_open, awaits_accept;
    LIST_ENTRY(http2_stream) in_conn;
    TAILQ_ENTRY(http2_stream) in_accept_queue;

    struct http2_inbound {
        struct head *partial; /* the header block that is arriving */
        size_t partial_size;
        struct part *heads;
        size_t head_count, heads_read;
        bool has_final_head, has_end, is_unsized_upload;
        struct buf data;
        struct head *trailers;
        struct part error;
        size_t window, read_since_growth;
        struct charge growth; /* of the window */
    } in;

    struct http2_outbound {
        struct buf data;
        struct head *trailers;
        bool is_head_request;
        bool has_interim, has_end, is_deferred;
        bool is_reset; /* by us */
    } out;
};

struct http2_stream *http2_stream_new(struct http2 *conn);
/* Gives the stream to a user, who must close it. */
struct stream *http2_stream_attach(struct http2_stream *stream);
/* nghttp2 is done with the stream. `why` is the error if the peer's message was incomplete. */
void http2_stream_end(struct http2_stream *stream, const char *why);
void http2_stream_reset(struct http2_stream *stream, uint32_t code);

/* The callbacks through which nghttp2 hands over the frames that it has read. */
const nghttp2_session_callbacks *http2_callbacks(void);

/* Adds one decoded field to a head. False if the message is malformed. */
MUST_USE bool http2_read_field(struct head *head, struct span name, struct span value);
/* RFC 9113 8.2.3: cookies that were split for compression are joined again. */
void http2_join_cookies(struct head *head);

/* A head as nghttp2 takes it; it points into the head, and into itself. */
struct http2_fields {
    nghttp2_nv *fields;
    size_t count;
    struct buf numbers;
};

void http2_list_fields(struct http2_fields *list, const struct head *head);
void http2_free_fields(struct http2_fields *list);
