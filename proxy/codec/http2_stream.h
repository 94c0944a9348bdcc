/* What the files of the HTTP/2 codec share. A lane is one HTTP/2 stream. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/codec/codec.h"
#include "proxy/codec/http2_closed.h"
#include "proxy/io/session_usage.h"

/* A stream's window starts small, and grows while its reader keeps up. */
#define WINDOW_FIRST (256 * KIB)
#define WINDOW_MOST (4 * MIB)

struct http2 {
    struct codec codec;
    struct transport *transport;
    nghttp2_session *session;
    LIST_HEAD(, lane) lanes;
    TAILQ_HEAD(, lane) arrivals; /* requests that have not been accepted yet */
    size_t open_count;           /* lanes that nghttp2 has not closed */
    bool is_reused;              /* some response has come on it */
    bool is_dead;
    struct closed_streams closed;

    /* Against floods. */
    size_t continuations;
    int64_t resets_paid_until;
};

/* Freed when neither its user nor nghttp2 has it. */
struct lane {
    struct stream stream;
    struct http2 *link;
    int32_t id; /* 0 until a request's head is written */
    bool is_attached, is_open, is_arrival;
    LIST_ENTRY(lane) in_link;
    TAILQ_ENTRY(lane) in_arrivals;

    struct inbound {
        struct head *draft; /* the header block that is arriving */
        size_t draft_size;
        struct part *heads;
        size_t head_count, heads_read;
        bool has_final_head, has_end, is_unsized_upload;
        struct buf data;
        struct head *trailers;
        struct part error;
        size_t window, read_since_growth;
        struct charge growth; /* of the window */
    } in;

    struct outbound {
        struct buf data;
        struct head *trailers;
        bool is_head_request;
        bool has_interim, has_end, is_deferred;
        bool is_reset; /* by us */
    } out;
};

struct lane *lane_new(struct http2 *link);
/* Gives the lane to a user, who closes its stream. */
struct stream *lane_attach(struct lane *lane);
/* nghttp2 is done with it. `why` is the error, unless the lane's messages were whole. */
void lane_end(struct lane *lane, const char *why);
void lane_reset(struct lane *lane, uint32_t code);

/* The callbacks through which nghttp2 hands over what it has read. */
const nghttp2_session_callbacks *http2_callbacks(void);

/* Adds one decoded field to a head. False if the message is malformed. */
MUST_USE bool http2_read_field(struct head *head, struct span name, struct span value);
/* RFC 9113 8.2.3: cookies that were split for compression are joined again. */
void http2_join_cookies(struct head *head);

/* A head as nghttp2 takes it; it points into the head, and into itself. */
struct field_list {
    nghttp2_nv *fields;
    size_t count;
    struct buf numbers;
};

void http2_list_fields(struct field_list *list, const struct head *head);
void http2_free_fields(struct field_list *list);
