#include "common/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/fatal.h"

#define FIRST_SIZE 512

void buf_make_room(struct buf *buf, size_t count)
{
    size_t len = buf_len(buf);
    if (count > BUF_MAX - len)
        fatal_exit("internal error: a buffer passed its size limit");

    /* Sliding only when it frees as much as it moves keeps the cost per byte constant. */
    if (buf->data && buf->size - len >= count && buf->start >= len) {
        memcpy(buf->data, buf->data + buf->start, len);
        buf->start = 0;
        buf->end = len;
        return;
    }
    size_t size = MAX(MAX(len + count, 2 * len), FIRST_SIZE);
    char *data = mem_resize(NULL, size);
    memcpy(data, buf_span(buf).ptr, len);
    buf_free(buf);
    *buf = (struct buf){.data = data, .end = len, .size = size, .dirty = len};
}

void buf_add_text(struct buf *buf, const char *text)
{
    buf_add(buf, span_of(text));
}

void buf_add_number(struct buf *buf, uint64_t number)
{
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    buf_add(buf, span_make(digits + first, sizeof digits - first));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length <= 0)
        return;

    va_start(arguments, format);
    vsnprintf(buf_reserve(buf, (size_t)length + 1), (size_t)length + 1, format, arguments);
    va_end(arguments);
    buf_commit(buf, (size_t)length);
}

void buf_consume(struct buf *buf, size_t count)
{
    buf->start += MIN(count, buf_len(buf));
    if (buf->start == buf->end)
        buf->start = buf->end = 0;
}

struct span buf_take(struct buf *buf, size_t count)
{
    struct span taken = span_head(buf_span(buf), count);
    buf_consume(buf, count);
    return taken;
}

void buf_truncate(struct buf *buf, size_t count)
{
    buf->end = buf->start + MIN(count, buf_len(buf));
}

const char *buf_text(struct buf *buf)
{
    *buf_reserve(buf, 1) = '\0';
    return buf_bytes(buf);
}

void buf_clear(struct buf *buf)
{
    if (buf->data)
        explicit_bzero(buf->data, buf->dirty);
    buf->start = buf->end = buf->dirty = 0;
}

void buf_free(struct buf *buf)
{
    buf_clear(buf); /* mem_free would also wipe the part that was never written */
    free(buf->data);
    *buf = (struct buf){0};
}
