/*
 * The one buffer type: a queue of bytes that grows at the back, is consumed at the front and wipes
 * what it held. A zeroed struct is an empty buffer. Adding to a buffer may move it, which ends the
 * life of spans into it; consuming does not. Owners apply their own limits; BUF_MAX is a backstop.
 */
#pragma once

#include "common/span.h"

#define BUF_MAX (512 * MIB)

struct buf {
    char *data;
    size_t start, end, size;
    size_t dirty; /* how far `data` has ever been filled, and so must be wiped */
};

static inline size_t buf_len(const struct buf *buf)
{
    return buf->end - buf->start;
}

/* The first byte, for changing the contents in place. Only for a buffer that is not empty. */
static inline char *buf_bytes(struct buf *buf)
{
    return buf->data + buf->start;
}

static inline struct span buf_span(const struct buf *buf)
{
    return buf->data ? span_make(buf->data + buf->start, buf_len(buf)) : SPAN("");
}

void buf_make_room(struct buf *buf, size_t count);

/* Room for `count` more bytes; buf_commit says how many were written there. */
static inline char *buf_reserve(struct buf *buf, size_t count)
{
    if (!buf->data || buf->size - buf->end < count)
        buf_make_room(buf, count);
    return buf->data + buf->end;
}

static inline void buf_commit(struct buf *buf, size_t count)
{
    buf->end += count;
    buf->dirty = MAX(buf->dirty, buf->end);
}

static inline void buf_add(struct buf *buf, struct span bytes)
{
    if (bytes.len == 0)
        return;
    memcpy(buf_reserve(buf, bytes.len), bytes.ptr, bytes.len);
    buf_commit(buf, bytes.len);
}

static inline void buf_add_byte(struct buf *buf, char byte)
{
    buf_add(buf, span_make(&byte, 1));
}

void buf_add_text(struct buf *buf, const char *text);
void buf_add_number(struct buf *buf, uint64_t number);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* Drops up to `count` bytes from the front. */
void buf_consume(struct buf *buf, size_t count);
/* The same, and gives those bytes. They last until the buffer is added to, cleared or freed. */
struct span buf_take(struct buf *buf, size_t count);
/* Keeps only the first `count` bytes. */
void buf_truncate(struct buf *buf, size_t count);
/* The contents with a NUL after them, which is not counted. */
const char *buf_text(struct buf *buf);

/* Wipes and empties; the first keeps the memory. */
void buf_clear(struct buf *buf);
void buf_free(struct buf *buf);
#define AUTO_BUF AUTO(buf_free)
