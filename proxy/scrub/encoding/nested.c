#include "proxy/scrub/encoding/nested.h"

#include "proxy/scrub/encoding/escape.h"

/* A layer is named by the character that starts its escapes. */
#define LINE_BREAKS '\n'
static const char layers[] = {'\\', '%', '&', LINE_BREAKS};

/* The part of a text that one decoded byte came from. */
struct byte_origin {
    uint32_t start, end;
};

struct nested_searcher {
    nested_search_fn *search;
    void *context;
};

/* The result has a length of 0 if `text` does not start with an escape of this layer. */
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
static size_t decode(char layer, struct span text, char *out, struct byte_origin *sources)
{
    size_t len = 0;
    for (uint32_t at = 0; at < text.len;) {
        struct span rest = span_skip(text, at);
        uint32_t plain = rest.ptr[0] == layer ? 0 : (uint32_t)span_find(rest, layer);
        /* The CR of a CRLF belongs to the line break. */
        plain -= layer == LINE_BREAKS && plain && plain < rest.len && rest.ptr[plain - 1] == '\r';
        struct escape escape = plain ? (struct escape){0} : read_escape(layer, rest);

        if (escape.length == 0) {
            plain = MAX(plain, 1);
            memcpy(out + len, rest.ptr, plain);
            for (uint32_t i = 0; sources && i < plain; i++)
                sources[len + i] = (struct byte_origin){at + i, at + i + 1};
            len += plain;
            at += plain;
            continue;
        }
        for (; escape.count; escape.count--, escape.bytes >>= 8, len++) {
            out[len] = (char)escape.bytes;
            if (sources)
                sources[len] = (struct byte_origin){at, at + escape.length};
        }
        at += escape.length;
    }
    return len;
}

/* Maps the matches from `first` on to offsets in `text`. They are rare, so it decodes again. */
static void map_back(char layer, struct span text, char *decoded, struct scrub_matches *found,
                     size_t first)
{
    AUTO_FREE struct byte_origin *sources = mem_array(text.len, sizeof *sources);
    decode(layer, text, decoded, sources);
    for (size_t i = first; i < found->count; i++) {
        found->items[i].start = sources[found->items[i].start].start;
        found->items[i].end = sources[found->items[i].end - 1].end;
    }
}

// NOLINTNEXTLINE(misc-no-recursion): it goes NESTED_DEPTH_MAX deep
static void find_under(const struct nested_searcher *searcher, struct span text, unsigned depth,
                       struct scrub_matches *found)
{
    AUTO_BUF struct buf decoded = {0};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        char layer = layers[i];
        if ((depth == NESTED_DEPTH_MAX && layer != LINE_BREAKS) || !span_contains(text, layer))
            continue;
        buf_truncate(&decoded, 0);
        buf_commit(&decoded, decode(layer, text, buf_reserve(&decoded, text.len), NULL));
        if (buf_len(&decoded) == text.len)
            continue;

        size_t first = found->count;
        if (depth > 0 || layer == '&' || layer == LINE_BREAKS)
            searcher->search(searcher->context, buf_span(&decoded), found);
        if (layer != LINE_BREAKS)
            find_under(searcher, buf_span(&decoded), depth + 1, found);
        if (found->count > first)
            map_back(layer, text, buf_bytes(&decoded), found, first);
    }
}

bool nested_has_layer(struct span text)
{
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        if (span_contains(text, layers[i]))
            return true;
    }
    return false;
}

void nested_find(struct span text, nested_search_fn *search, void *context,
                 struct scrub_matches *found)
{
    find_under(&(struct nested_searcher){search, context}, text, 0, found);
}
