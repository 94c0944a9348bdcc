#include "proxy/inspect/scan/unescape.h"

#include "common/encode.h"
#include "common/text.h"

/* Three levels of quoting put four backslashes before a letter, and seven before a quote. */
#define BACKSLASHES_MAX 8
#define PERCENT_LEVELS_MAX 3

struct unescape_cursor {
    struct span rest;
    bool ran_out; /* more text could have changed the outcome */
};

/* The next byte, which stays where it is; or NUL. */
static char peek(struct unescape_cursor *at)
{
    at->ran_out |= at->rest.len == 0;
    return at->rest.len ? *at->rest.ptr : '\0';
}

static bool take(struct unescape_cursor *at, char wanted)
{
    return peek(at) == wanted && span_take(&at->rest, 1).len;
}

static bool take_hex(struct unescape_cursor *at, int digits, uint32_t *value)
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

static bool take_percent(struct unescape_cursor *at, uint32_t *byte)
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

static bool take_backslashes(struct unescape_cursor *at)
{
    int count = 0;
    while (count < BACKSLASHES_MAX && take(at, '\\'))
        count++;
    return count > 0;
}

/* RFC 8259 7. */
static bool take_json(struct unescape_cursor *at, uint32_t *point)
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
    if (!utf16_is_high(*point))
        return true;

    uint32_t low;
    if (!take_backslashes(at) || !take(at, 'u') || !take_hex(at, 4, &low) || !utf16_is_low(low))
        return false;
    *point = utf16_join(*point, low);
    return true;
}

/* Unescapes `in` into `out`, up to any unfinished escape. A mark that starts none is kept. */
static void undo(struct buf *in, char mark, bool is_end, struct buf *out)
{
    struct span rest = buf_span(in);
    for (;;) {
        buf_add(out, span_take(&rest, span_find(rest, mark)));
        if (rest.len == 0)
            break;
        struct unescape_cursor at = {rest};
        uint32_t value = 0;
        bool is_escape = mark == '%' ? take_percent(&at, &value) : take_json(&at, &value);
        if (at.ran_out && !is_end)
            break;
        rest = is_escape ? at.rest : span_skip(rest, 1);
        if (is_escape && mark != '%')
            utf8_add(out, value);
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
