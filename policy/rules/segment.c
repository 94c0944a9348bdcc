#include "policy/rules/segment.h"

#include "common/encode.h"

/* RFC 3986 2.2, but for '*': a pattern can name that one only by its escape. */
static bool is_reserved(int c)
{
    return c && strchr(":/?#[]@!$&'()+,;=", c);
}

int segment_take_escape(struct span *segment, unsigned reading)
{
    int escaped = percent_value(*segment);
    int c = escaped >= 0 ? escaped : (unsigned char)segment->ptr[0];
    span_take(segment, escaped >= 0 ? 3 : 1);
    if (reading & READ_LOOSELY)
        return (unsigned char)ascii_lower((char)c);
    return escaped >= 0 && is_reserved(c) ? c | SEGMENT_ESCAPED : c;
}

/* The readings that give this character a meaning. */
static unsigned readings_of_char(int c)
{
    switch (c) {
    case '/' | SEGMENT_ESCAPED:
        return READ_ESCAPED_SLASH;
    case '\\':
        return READ_BACKSLASH;
    case ';':
        return READ_EARLY_PARAMS | READ_LATE_PARAMS;
    case ';' | SEGMENT_ESCAPED:
        return READ_LATE_PARAMS;
    default:
        return 0;
    }
}

/* Whether no reading gives this character a meaning. */
static bool is_ordinary(char c)
{
    static const bool is_special[256] = {['/'] = true, ['%'] = true, ['\\'] = true, [';'] = true};
    return !is_special[(unsigned char)c];
}

unsigned segment_ambiguities(struct span path)
{
    bool has_empty = span_ends_with(path, SPAN("/"));
    unsigned ambiguities = 0;
    for (int last = 0; path.len;) {
        if (span_take_while(&path, is_ordinary).len)
            last = 0;
        int c = path.len ? segment_take_char(&path, 0) : 0;
        ambiguities |= readings_of_char(c);
        has_empty |= c == '/' && last == '/';
        last = c;
    }
    return ambiguities || has_empty ? ambiguities | READ_NO_EMPTY : 0;
}

/* Takes all up to the next divider, and gives the part of it before any parameters. */
static struct span take_to_divider(struct span *path, unsigned reading)
{
    if (!(reading & READ_OTHER_DIVIDERS))
        return span_take(path, span_find(*path, '/'));

    struct span segment = span_head(*path, 0);
    bool in_params = false;
    while (path->len && path->ptr[0] != '/') {
        struct span rest = *path;
        bool is_run = span_take_while(&rest, is_ordinary).len > 0;
        unsigned meaning = is_run ? 0 : readings_of_char(segment_take_char(&rest, 0)) & reading;
        if (meaning & (READ_ESCAPED_SLASH | READ_BACKSLASH))
            break;
        if (meaning & READ_EARLY_PARAMS)
            span_take(&rest, span_find(rest, '/'));
        in_params |= meaning != 0;
        if (!in_params)
            segment.len += path->len - rest.len;
        *path = rest;
    }
    return segment;
}

bool segment_take(struct span *path, unsigned reading, struct span *segment)
{
    while (path->len) {
        segment_take_char(path, 0);
        *segment = take_to_divider(path, reading);
        if (segment->len || !(reading & READ_NO_EMPTY))
            return true;
    }
    return false;
}
