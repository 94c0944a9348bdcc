#include "proxy/scrub/nested.h"

#include "proxy/scrub/escape.h"

/* A layer is named by the character that starts its escapes. */
#define LINE_BREAKS '\n'
static const char layers[] = {'\\', '%', '&', LINE_BREAKS};

/* The part of a text that one decoded byte came from. */
struct source {
    uint32_t start, end;
};

struct finder {
    nested_search *search;
    void *context;
};

/* Gives a length of 0 if no escape of this layer starts `text`. */
static struct escape read_escape(char layer, struct span text)
{
    if (layer == LINE_BREAKS)
        return (struct escape){.length = text.ptr[0] == '\r' ? 2 : 1};
    if (layer == '&')
        return escape_read_html(text);
    if (span_starts_with(text, SPAN("\\n")) || span_starts_with(text, SPAN("\\r")))
        return (struct escape){text.ptr[1] == 'n' ? '\n' : '\r', 1, 2};
    return escape_read(text);
}

/* Undoes one layer, which never makes a text longer. `sources` may be NULL. */
static size_t decode(char layer, struct span text, char *out, struct source *sources)
{
    size_t len = 0;
    for (uint32_t at = 0; at < text.len;) {
        struct span rest = span_skip(text, at);
        uint32_t plain = rest.ptr[0] == layer ? 0 : (uint32_t)span_find(rest, layer);
        plain -= layer == LINE_BREAKS && plain && plain < rest.len && rest.ptr[plain - 1] == '\r';
        struct escape escape = plain ? (struct escape){0} : read_escape(layer, rest);

        if (escape.length == 0) {
            plain = MAX(plain, 1);
            memcpy(out + len, rest.ptr, plain);
            for (uint32_t i = 0; sources && i < plain; i++)
                sources[len + i] = (struct source){at + i, at + i + 1};
            len += plain;
            at += plain;
            continue;
        }
        for (; escape.count; escape.count--, escape.bytes >>= 8, len++) {
            out[len] = (char)escape.bytes;
            if (sources)
                sources[len] = (struct source){at, at + escape.length};
        }
        at += escape.length;
    }
    return len;
}

/* Turns places in the decoded text, from `first` on, into places in `text`. */
static void map_back(char layer, struct span text, char *room, struct ranges *found, size_t first)
{
    AUTO_FREE struct source *sources = mem_array(text.len, sizeof *sources);
    decode(layer, text, room, sources);
    for (size_t i = first; i < found->count; i++) {
        found->items[i].start = sources[found->items[i].start].start;
        found->items[i].end = sources[found->items[i].end - 1].end;
    }
}

// NOLINTNEXTLINE(misc-no-recursion): it goes NESTED_DEPTH_MAX deep
static void find_under(const struct finder *finder, struct span text, unsigned depth,
                       struct ranges *found)
{
    AUTO_BUF struct buf room = {0};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        char layer = layers[i];
        if ((depth == NESTED_DEPTH_MAX && layer != LINE_BREAKS) || !span_contains(text, layer))
            continue;
        buf_truncate(&room, 0);
        buf_commit(&room, decode(layer, text, buf_reserve(&room, text.len), NULL));
        if (buf_len(&room) == text.len)
            continue;

        size_t first = found->count;
        if (depth > 0 || layer == '&' || layer == LINE_BREAKS)
            finder->search(finder->context, buf_span(&room), found);
        if (layer != LINE_BREAKS)
            find_under(finder, buf_span(&room), depth + 1, found);
        if (found->count > first)
            map_back(layer, text, buf_bytes(&room), found, first);
    }
}

void nested_find(struct span text, nested_search *search, void *context, struct ranges *found)
{
    find_under(&(struct finder){search, context}, text, 0, found);
}
