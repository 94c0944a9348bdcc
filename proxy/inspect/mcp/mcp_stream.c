#include "proxy/inspect/mcp/mcp_stream.h"

#define URL_MAX (16 * KIB)
#define QUEUED_MAX MIB

static void add_origin(struct buf *key, uint64_t session, const struct target *target)
{
    buf_printf(key, "%llu %s://", (unsigned long long)session, scheme_name(target->scheme));
    host_format_authority(key, &target->host, target->port);
}

static bool is_scheme_char(char c)
{
    return ascii_is_alnum(c) || c == '+' || c == '-' || c == '.';
}

/* Takes the scheme and the authority, if the URL has them. False if they are not the base's. */
static bool take_origin(struct span *url, const struct target *base)
{
    struct span rest = *url;
    struct span name = span_take_while(&rest, is_scheme_char);
    enum scheme scheme;
    if (name.len && span_take_prefix(&rest, SPAN(":"))) {
        REQUIRE(scheme_parse(&scheme, name) && scheme == base->scheme);
        *url = rest;
    }
    if (!span_take_prefix(url, SPAN("//")))
        return true;

    struct span authority = span_take(url, MIN(span_find(*url, '/'), span_find(*url, '?')));
    struct host host;
    uint16_t port;
    struct error ignored;
    return host_parse_authority(&host, &port, authority, &ignored) &&
           strcmp(host.name, base->host.name) == 0 &&
           (port ?: scheme_default_port(base->scheme)) == base->port;
}

static struct span without_last_segment(struct span path)
{
    while (path.len && path.ptr[--path.len] != '/')
        continue;
    return path;
}

/* As much of RFC 3986 5.2 as servers use. */
static void add_resolved(struct buf *out, struct span base, struct span reference)
{
    if (span_starts_with(reference, SPAN("?"))) {
        buf_add(out, base);
    } else if (!span_starts_with(reference, SPAN("/"))) {
        span_take_prefix(&reference, SPAN("./"));
        do
            base = without_last_segment(base);
        while (span_take_prefix(&reference, SPAN("../")));
        buf_add(out, base);
        buf_add_byte(out, '/');
    }
    buf_add(out, reference);
}

static void unregister(struct mcp_stream *stream)
{
    if (buf_len(&stream->key) &&
        table_get(stream->owner->mcp_streams, buf_span(&stream->key)) == stream)
        table_remove(stream->owner->mcp_streams, buf_span(&stream->key));
    buf_free(&stream->key);
}

bool mcp_stream_announce(struct mcp_stream *stream, struct span url)
{
    const struct target *base = &stream->owner->request->target;
    url = span_trim(span_head(url, span_find(url, '#')));
    REQUIRE(take_origin(&url, base));
    unregister(stream);
    if (url.len > URL_MAX)
        return true;
    add_origin(&stream->key, stream->owner->session, base);
    add_resolved(&stream->key, base->path, url);
    table_put(stream->owner->mcp_streams, buf_span(&stream->key), stream);
    return true;
}

struct mcp_stream *mcp_stream_find(const struct inspection *inspection)
{
    const struct request *request = inspection->request;
    AUTO_BUF struct buf key = {0};
    add_origin(&key, inspection->session, &request->target);
    buf_add(&key, request->target.path);
    buf_add(&key, request->query);
    return table_get(inspection->mcp_streams, buf_span(&key));
}

bool mcp_stream_send(struct mcp_stream *stream, struct span events)
{
    REQUIRE(buf_len(&stream->events) + events.len <= QUEUED_MAX);
    buf_add(&stream->events, events);
    memory_charge(&stream->charge, stream->owner->session, buf_len(&stream->events));
    task_wake(stream->owner->task);
    return true;
}

void mcp_stream_take(struct mcp_stream *stream, struct buf *out)
{
    buf_add(out, buf_span(&stream->events));
    buf_free(&stream->events);
    memory_release(&stream->charge);
}

void mcp_stream_close(struct mcp_stream *stream)
{
    unregister(stream);
    buf_free(&stream->events);
    memory_release(&stream->charge);
}
