#include "common/quantity.h"

#include "common/text.h"

#define SECOND UINT64_C(1000)
#define DAY (86400 * SECOND)
#define DURATION_MAX (36500 * DAY)
#define SIZE_MAX_BYTES (UINT64_C(1) << 50)
#define FRACTION_DIGITS_MAX 6
#define SHOWN_LENGTH_MAX 24

/* Tables run from the largest unit down. A unit is written out by its first name. */
struct quantity_unit {
    uint64_t factor;
    const char *names;
};

static const struct quantity_unit time_units[] = {
    {7 * DAY, "w week weeks"},
    {DAY, "d day days"},
    {3600 * SECOND, "h hr hrs hour hours"},
    {60 * SECOND, "m min mins minute minutes"},
    {SECOND, "s sec secs second seconds"},
    {1, "ms"},
    {0},
};

static const struct quantity_unit size_units[] = {
    {UINT64_C(1) << 40, "T TB Ti TiB"},
    {UINT64_C(1) << 30, "G GB Gi GiB"},
    {MIB, "M MB Mi MiB"},
    {KIB, "K KB Ki KiB"},
    {1, "B byte bytes"},
    {0},
};

static uint64_t factor_of(const struct quantity_unit *units, struct span name)
{
    for (; units->factor; units++) {
        for (struct span names = span_of(units->names); names.len;) {
            if (span_equal_nocase(span_take_until(&names, ' '), name))
                return units->factor;
        }
    }
    return 0;
}

/* Takes a number and its unit. `bare` is the factor of no unit at all, or 0 if one is needed. */
static bool take_term(struct span *cursor, const struct quantity_unit *units, uint64_t bare,
                      uint64_t most, uint64_t *value)
{
    struct span whole = span_take_while(cursor, ascii_is_digit);
    struct span fraction =
        span_take_prefix(cursor, SPAN(".")) ? span_take_while(cursor, ascii_is_digit) : SPAN("0");
    *cursor = span_trim(*cursor);
    struct span name = span_take_while(cursor, ascii_is_letter);
    *cursor = span_trim(*cursor);
    uint64_t factor = name.len || cursor->len ? factor_of(units, name) : bare;

    uint64_t count;
    uint64_t part;
    REQUIRE(factor && fraction.len <= FRACTION_DIGITS_MAX);
    REQUIRE(span_to_number(whole, most / factor, &count) &&
            span_to_number(fraction, UINT32_MAX, &part));
    part *= factor;
    for (size_t i = 0; i < fraction.len; i++)
        part /= 10;
    *value = count * factor + part;
    return true;
}

static bool fail_invalid(struct span text, const char *kind, const char *examples,
                         struct error *err)
{
    AUTO_BUF struct buf shown = {0};
    text_add_escaped(&shown, span_head(text, SHOWN_LENGTH_MAX));
    return FAIL(err, "\"%s\" is not a valid %s; write one like %s", buf_text(&shown), kind,
                examples);
}

bool quantity_parse_duration(struct span text, int64_t *milliseconds, struct error *err)
{
    struct span rest = span_trim(text);
    uint64_t total = 0;
    uint64_t bare = SECOND;
    do {
        uint64_t term;
        if (!take_term(&rest, time_units, bare, DURATION_MAX, &term) || total + term > DURATION_MAX)
            return fail_invalid(text, "duration", "90s, 15m, 8h or 7d", err);
        total += term;
        bare = 0;
    } while (rest.len);
    *milliseconds = (int64_t)total;
    return true;
}

bool quantity_parse_size(struct span text, uint64_t *bytes, struct error *err)
{
    struct span rest = span_trim(text);
    if (!take_term(&rest, size_units, 1, SIZE_MAX_BYTES, bytes) || rest.len)
        return fail_invalid(text, "size", "4096, 64K, 16M or 4G", err);
    return true;
}

/* A separator between digits counts only before a group of three, so that 1,5 is never fifteen. */
bool quantity_parse_number(struct span text, uint64_t *number, struct error *err)
{
    AUTO_BUF struct buf digits = {0};
    struct span rest = span_trim(text);
    buf_add(&digits, span_take_while(&rest, ascii_is_digit));
    while (buf_len(&digits) && rest.len >= 4 && (rest.ptr[0] == '_' || rest.ptr[0] == ','))
        buf_add(&digits, span_skip(span_take(&rest, 4), 1));
    if (rest.len || !span_to_number(buf_span(&digits), UINT64_MAX, number))
        return fail_invalid(text, "whole number", "100 or 10000", err);
    return true;
}

static void format(struct buf *out, const struct quantity_unit *units, uint64_t value)
{
    while (units->factor > 1 && (value == 0 || value % units->factor))
        units++;
    struct span names = span_of(units->names);
    buf_add_number(out, value / units->factor);
    buf_add(out, span_take_until(&names, ' '));
}

void quantity_format_duration(struct buf *out, int64_t milliseconds)
{
    format(out, time_units, (uint64_t)MAX(milliseconds, 0));
}

void quantity_format_size(struct buf *out, uint64_t bytes)
{
    format(out, size_units, bytes);
}
