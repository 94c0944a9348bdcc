#include "proxy/inspect/scan/unescape.h"

#include "common/encode.h"

/* Three levels of quoting put four backslashes before a letter, and seven before a quote. */
#define BACKSLASHES_MAX 8
#define PERCENT_LEVELS_MAX 3

#define HIGH_SURROGATE 0xd800
#define LOW_SURROGATE 0xdc00
#define SURROGATE_BITS 10

struct cursor {
    struct span rest;
    bool ran_out; /* more text could have changed the outcome */
};

/* The next byte, which stays where it is; or NUL. */
static char peek(struct cursor *at)
{
    at->ran_out |= at->rest.len == 0;
    return at->rest.len ? *at->rest.ptr : '\0';
}

static bool take(struct cursor *at, char wanted)
{
    return peek(at) == wanted && span_take(&at->rest, 1).len;
}

static bool take_hex(struct cursor *at, int digits, uint32_t *value)
{
    uint32_t sum = 0;
    while (digits--) {
        int digit = hex_value(peek(at));
        if (digit < 0)
            return false;
        sum = sum * 16 + (uint32_t)digit;
        span_take(&at->rest, 1);
    }
    *value = sum;
    return true;
}

static bool take_percent(struct cursor *at, uint32_t *byte)
{
    if (!take(at, '%') || !take_hex(at, 2, byte))
        return false;
    for (int level = 1; level < PERCENT_LEVELS_MAX && *byte == '%'; level++) {
        struct span before = at->rest;
        if (!take_hex(at, 2, byte)) {
            at->rest = before;
            break;
        }
    }
    return true;
}

static bool take_backslashes(struct cursor *at)
{
    int count = 0;
    while (count < BACKSLASHES_MAX && take(at, '\\'))
        count++;
    return count > 0;
}

/* RFC 8259 7. */
static bool take_json(struct cursor *at, uint32_t *point)
{
    static const struct span letters = SPAN_INIT("\"/bfnrt");
    take_backslashes(at);
    size_t index = span_find(letters, peek(at));
    if (index < letters.len) {
        *point = (uint32_t) "\"/\b\f\n\r\t"[index];
        return span_take(&at->rest, 1).len;
    }
    if (!take(at, 'u') || !take_hex(at, 4, point))
        return false;
    if (*point >> SURROGATE_BITS != HIGH_SURROGATE >> SURROGATE_BITS)
        return true;

    uint32_t low;
    if (!take_backslashes(at) || !take(at, 'u') || !take_hex(at, 4, &low) ||
        low >> SURROGATE_BITS != LOW_SURROGATE >> SURROGATE_BITS)
        return false;
    *point = 0x10000 + ((*point - HIGH_SURROGATE) << SURROGATE_BITS) + (low - LOW_SURROGATE);
    return true;
}

static void add_utf8(struct buf *out, uint32_t point)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    buf_add_byte(out, (char)(leads[more] | point >> (6 * more)));
    while (more--)
        buf_add_byte(out, (char)(0x80 | (point >> (6 * more) & 0x3f)));
}

/* Moves what is decided from `in` to `out`. A mark that starts no escape stays as it is. */
static void undo(struct buf *in, char mark, bool is_end, struct buf *out)
{
    struct span rest = buf_span(in);
    for (;;) {
        buf_add(out, span_take(&rest, span_find(rest, mark)));
        if (rest.len == 0)
            break;
        struct cursor at = {rest};
        uint32_t value = 0;
        bool is_escape = mark == '%' ? take_percent(&at, &value) : take_json(&at, &value);
        if (at.ran_out && !is_end)
            break;
        rest = is_escape ? at.rest : span_skip(rest, 1);
        if (is_escape && mark != '%')
            add_utf8(out, value);
        else
            buf_add_byte(out, is_escape ? (char)value : mark);
    }
    buf_consume(in, buf_len(in) - rest.len);
}

void unescape_feed(struct unescape *self, struct span text, bool is_end, struct buf *out)
{
    buf_add(&self->percent, text);
    undo(&self->percent, '%', is_end, &self->json);
    undo(&self->json, '\\', is_end, out);
}

void unescape_free(struct unescape *self)
{
    buf_free(&self->percent);
    buf_free(&self->json);
}
