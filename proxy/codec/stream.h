/*
 * One request and its response on one connection, in no protocol's syntax. Each direction is a
 * head (a response may have interim ones first), any data, and an end. The user pulls parts when it
 * has room for them, so a full buffer on one side stops reading on the other.
 */
#pragma once

#include "ipc/refusal.h"
#include "proxy/codec/head.h"
#include "proxy/io/task.h"

enum part_kind {
    PART_NONE, /* nothing yet: the user's task is woken when there may be */
    PART_HEAD,
    PART_DATA, /* may be empty */
    PART_END,  /* the message is whole */
    PART_ERROR,
};

struct part {
    enum part_kind kind;
    /* A head, or an end's trailers (or NULL). The reader frees it; a write only borrows it. */
    struct head *head;
    /* Lives until the next read, or until the reader's task returns. */
    struct span data;
    bool ends_message; /* in a body that is a series of messages: this data completes one */
    /* Of an error. P1: `why` never quotes a peer's bytes, which could hold a secret. */
    enum refusal refusal;
    const char *why;
    bool wants_resend; /* a filter has changed the request, which must be sent again */
};

static inline struct part part_error(enum refusal refusal, const char *why)
{
    return (struct part){.kind = PART_ERROR, .refusal = refusal, .why = why};
}

/* Moves a part out of the place where it waited, and leaves PART_NONE there. */
static inline struct part part_take(struct part *waiting)
{
    struct part part = *waiting;
    *waiting = (struct part){0};
    return part;
}

struct stream {
    const struct stream_ops *ops;
    struct task *user;
    bool is_broken;    /* the peer is gone: nothing more that is written will arrive */
    bool is_malformed; /* the codec broke the stream, because the peer sent an invalid message */
    bool has_hung_up;  /* the peer sends no more: it has left, or has closed only its half */
    bool allows_half_close; /* the peer may go on reading after it has ended its own message */
    /* Towards an upstream, after a read has failed: whether the request might be retried. */
    enum {
        STREAM_FAILED,
        STREAM_STALE, /* a reused connection closed with no response; the request may have run */
        STREAM_UNPROCESSED, /* the request is known not to have run */
    } retry;
};

struct stream_ops {
    struct part (*read)(struct stream *);
    /* Always takes the part. Ask has_room first, or memory is unbounded. */
    void (*write)(struct stream *, const struct part *);
    bool (*has_room)(const struct stream *);
    /* The last call. If no end was written, the peer sees an error, never a clean end. */
    void (*close)(struct stream *);
};

static inline struct part stream_read(struct stream *stream)
{
    return stream->ops->read(stream);
}

static inline void stream_write(struct stream *stream, struct part part)
{
    stream->ops->write(stream, &part);
}

static inline bool stream_has_room(const struct stream *stream)
{
    return stream->ops->has_room(stream);
}

/* Writes a whole response of Postern's own. It sets the length in `head`. */
void stream_respond(struct stream *client, struct head *head, struct span body);
/* Writes only a head, as for the 200 that answers a CONNECT. */
void stream_write_status(struct stream *client, unsigned status);
/* If the client waits for permission to send the body of `request`, gives it, once. */
void stream_invite_body(struct stream *client, struct head *request);

/* Takes NULL. */
static inline void stream_close(struct stream *stream)
{
    if (stream)
        stream->ops->close(stream);
}
