/*
 * One request and its response on one connection, in no protocol's syntax. Each direction is a
 * head (a response may have interim ones first), any data, and an end. The user pulls parts when it
 * has room for them, so a full buffer on one side stops reading on the other.
 */
#pragma once

#include "common/refusal.h"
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
    /* A head, or an end's trailers (or NULL). Whoever reads it frees it; a write only borrows. */
    struct head *head;
    /* Lives until the next read, or until the reader's task returns. */
    struct span data;
    bool ends_message; /* of a body that is a series of messages: nothing need wait for more */
    /* Of an error. `why` is a literal: a peer's bytes may hold a secret, so none are quoted. */
    enum refusal refusal;
    const char *why;
    bool wants_resend; /* a filter has changed the request, and waits for the answer to that */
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
    /* The peer is gone: nothing more that is written will arrive. */
    bool is_broken;
    bool is_malformed; /* and that is because what it sent made the codec drop the stream */
    bool has_hung_up;  /* the peer sends no more: it has left, or has closed only its half */
    /* What is written still matters after the end of what is read. */
    bool ends_apart;
    /* Towards an upstream, once a read has failed: why it might be worth another try. */
    enum {
        STREAM_FAILED,
        STREAM_STALE,     /* a reused connection closed without a word; the request may have run */
        STREAM_UNTOUCHED, /* the request is known not to have run */
    } loss;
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

/* Takes NULL. */
static inline void stream_close(struct stream *stream)
{
    if (stream)
        stream->ops->close(stream);
}
