/*
 * A view of bytes that someone else owns, and the bounded cursor that parsers use: the span_take
 * functions move the start of a span forward and never pass its end. Case means ASCII case.
 */
#pragma once

#include <string.h>

#include "common/mem.h"

struct span {
    const char *ptr;
    size_t len;
};

/* SPAN("literal") is an expression; SPAN_INIT("literal") initialises a static table. */
#define SPAN_INIT(literal)               \
    {                                    \
        "" literal, sizeof(literal) - 1, \
    }
#define SPAN(literal) ((struct span)SPAN_INIT(literal))
/* The arguments for a "%.*s". */
#define SPAN_ARGS(span) (int)(span).len, (span).len ? (span).ptr : ""

static inline struct span span_make(const void *ptr, size_t len)
{
    return (struct span){ptr, len};
}

/* NULL gives an empty span. */
static inline struct span span_of(const char *text)
{
    return text ? span_make(text, strlen(text)) : SPAN("");
}

/* The first `count` bytes, or all if there are fewer. */
static inline struct span span_head(struct span text, size_t count)
{
    return span_make(text.ptr, MIN(count, text.len));
}

/* The rest, after the first `count` bytes. */
static inline struct span span_skip(struct span text, size_t count)
{
    count = MIN(count, text.len);
    return count ? span_make(text.ptr + count, text.len - count) : text;
}

static inline struct span span_take(struct span *cursor, size_t count)
{
    struct span taken = span_head(*cursor, count);
    *cursor = span_skip(*cursor, count);
    return taken;
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

/* NULL is the same as the empty text. */
static inline bool string_equal(const char *a, const char *b)
{
    return span_equal(span_of(a), span_of(b));
}

static inline bool is_ascii(char c)
{
    return (unsigned char)c < 0x80;
}

static inline char ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? (char)(c + ('a' - 'A')) : c;
}

static inline bool ascii_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool ascii_is_letter(char c)
{
    return (unsigned char)((c | ('a' - 'A')) - 'a') <= 'z' - 'a';
}

static inline bool ascii_is_alnum(char c)
{
    /* With no branch, which a random token would defeat. */
    return (int)ascii_is_digit(c) | (int)ascii_is_letter(c);
}

/* A character of a variable's name. */
static inline bool ascii_is_identifier_char(char c)
{
    return ascii_is_alnum(c) || c == '_';
}

/* A character of a portable file name (POSIX), which most other names may hold too. */
static inline bool ascii_is_name_char(char c)
{
    return ascii_is_alnum(c) || c == '-' || c == '_' || c == '.';
}

static inline bool ascii_is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline bool ascii_is_line_end(char c)
{
    return c == '\r' || c == '\n';
}

static inline bool ascii_is_not_line_end(char c)
{
    return !ascii_is_line_end(c);
}

static inline bool ascii_is_space(char c)
{
    return ascii_is_blank(c) || ascii_is_line_end(c);
}

static inline bool ascii_is_printable(char c)
{
    return c >= ' ' && c <= '~';
}

static inline bool ascii_is_control(char c)
{
    return (unsigned char)c < ' ' || c == 0x7f;
}

static inline bool ascii_is_not_control(char c)
{
    return !ascii_is_control(c);
}

/* A character of an HTTP method or field name (RFC 9110 5.6.2). */
static inline bool ascii_is_tchar(char c)
{
    extern const bool ascii_tchars[UINT8_MAX + 1];
    return ascii_tchars[(unsigned char)c];
}

static inline bool span_equal_nocase(struct span a, struct span b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++) {
        if (a.ptr[i] != b.ptr[i] && ascii_lower(a.ptr[i]) != ascii_lower(b.ptr[i]))
            return false;
    }
    return true;
}

/* Whether `name`, in any case, is in `names`, an array of spans. */
#define SPAN_IS_LISTED(name, names) span_is_listed(name, names, COUNT_OF(names))
bool span_is_listed(struct span name, const struct span *names, size_t count);

static inline bool span_starts_with(struct span text, struct span prefix)
{
    return span_equal(span_head(text, prefix.len), prefix);
}

static inline bool span_ends_with(struct span text, struct span suffix)
{
    return text.len >= suffix.len && span_equal(span_skip(text, text.len - suffix.len), suffix);
}

/* Each gives the offset of the first match, or `text.len` if there is none. */
size_t span_search(struct span text, struct span wanted);

static inline size_t span_find(struct span text, char wanted)
{
    const char *found = text.len ? memchr(text.ptr, wanted, text.len) : NULL;
    return found ? (size_t)(found - text.ptr) : text.len;
}

static inline bool span_contains(struct span text, char wanted)
{
    return span_find(text, wanted) < text.len;
}

/* Takes what comes before `separator` (all, if there is none) and drops the separator. */
static inline struct span span_take_until(struct span *cursor, char separator)
{
    struct span taken = span_take(cursor, span_find(*cursor, separator));
    span_take(cursor, 1);
    return taken;
}

static inline bool span_take_prefix(struct span *cursor, struct span prefix)
{
    if (!span_starts_with(*cursor, prefix))
        return false;
    span_take(cursor, prefix.len);
    return true;
}

static inline bool span_take_prefix_nocase(struct span *cursor, struct span prefix)
{
    if (!span_equal_nocase(span_head(*cursor, prefix.len), prefix))
        return false;
    span_take(cursor, prefix.len);
    return true;
}

/* Drops `suffix` from the end of `text`, if it is there. */
static inline bool span_drop_suffix(struct span *text, struct span suffix)
{
    bool is_there = span_ends_with(*text, suffix);
    text->len -= is_there ? suffix.len : 0;
    return is_there;
}

static inline struct span span_take_while(struct span *cursor, bool (*wanted)(char))
{
    size_t count = 0;
    while (count < cursor->len && wanted(cursor->ptr[count]))
        count++;
    return span_take(cursor, count);
}

static inline bool span_all(struct span text, bool (*wanted)(char))
{
    span_take_while(&text, wanted);
    return text.len == 0;
}

/* Without the `unwanted` characters at the end, or at either end. */
struct span span_strip_end(struct span text, bool (*unwanted)(char));
struct span span_strip(struct span text, bool (*unwanted)(char));
/* Without spaces and tabs at either end. */
struct span span_trim(struct span text);

/* Reads one or more decimal digits and nothing else; false if the value is above `max`. */
MUST_USE bool span_to_number(struct span text, uint64_t max, uint64_t *number);

/* A copy with a NUL after it, for mem_free. */
ALLOCATES char *span_dup(struct span text);
