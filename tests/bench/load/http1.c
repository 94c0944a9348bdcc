/* HTTP/1.1, one request at a time on a connection. */
#include <stdlib.h>

#include "tests/bench/load/load.h"

#define END_OF_LINE SPAN("\r\n")

void http1_get(struct connection *connection, struct span token)
{
    AUTO_BUF struct buf request = {0};
    buf_printf(&request,
               "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: postern-bench\r\nAccept: */*\r\n"
               "Authorization: Bearer %.*s\r\n\r\n",
               connection->plan->path, connection->route->authority, SPAN_ARGS(token));
    connection->asked_at = delays_now();
    link_send(&connection->link, buf_span(&request));
}

static bool take_through(struct span *rest, struct span end, struct span *taken)
{
    size_t length = span_search(*rest, end);
    REQUIRE(length < rest->len);
    *taken = span_take(rest, length + end.len);
    return true;
}

static struct reader framing(struct span head)
{
    uint64_t length;
    while (head.len) {
        struct span line = span_take_until(&head, '\n');
        if (span_equal_nocase(line, SPAN("transfer-encoding: chunked\r")))
            return (struct reader){AT_CHUNK};
        if (span_take_prefix_nocase(&line, SPAN("content-length:")) &&
            span_to_number(span_trim(span_take_until(&line, '\r')), UINT64_MAX, &length))
            return (struct reader){IN_BODY, length};
    }
    log_fatal("the answer has no length");
}

/* False if it needs more bytes. */
static bool step(struct connection *connection, struct span *rest, struct span status,
                 body_sink *sink)
{
    struct reader *reader = &connection->reader;
    struct span taken;
    switch (reader->place) {
    case AT_HEAD:
        REQUIRE(take_through(rest, END_OF_HEAD, &taken));
        if (!span_starts_with(taken, status))
            log_fatal("the request failed: %.*s%.*s", SPAN_ARGS(taken), SPAN_ARGS(*rest));
        *reader = framing(taken);
        break;
    case AT_CHUNK:
        REQUIRE(take_through(rest, END_OF_LINE, &taken));
        reader->left = strtoull(taken.ptr, NULL, 16);
        reader->place = reader->left ? IN_CHUNK : AFTER_LAST_CHUNK;
        break;
    case IN_BODY:
    case IN_CHUNK:
        taken = span_take(rest, reader->left);
        sink(connection, taken);
        reader->left -= taken.len;
        REQUIRE(reader->left == 0);
        reader->place = reader->place == IN_BODY ? AT_HEAD : AFTER_CHUNK;
        break;
    case AFTER_CHUNK:
    case AFTER_LAST_CHUNK:
        REQUIRE(take_through(rest, END_OF_LINE, &taken));
        require(taken.len == END_OF_LINE.len, "find the end of a chunk");
        reader->place = reader->place == AFTER_CHUNK ? AT_CHUNK : AT_HEAD;
        break;
    }
    return true;
}

bool http1_read(struct connection *connection, struct link *link, struct span status,
                body_sink *sink)
{
    while (link_fill(link)) {
        struct span rest = buf_span(&link->in);
        bool is_whole = false;
        while (!is_whole && step(connection, &rest, status, sink))
            is_whole = connection->reader.place == AT_HEAD;
        buf_consume(&link->in, buf_len(&link->in) - rest.len);
        if (is_whole) {
            require(rest.len == 0, "accept bytes after a response");
            return true;
        }
    }
    return false;
}

static void ask(struct connection *connection)
{
    http1_get(connection, span_of(connection->route->token));
}

static void match(struct connection *connection, struct span piece)
{
    plan_match(connection->plan, &connection->matched, piece);
}

static size_t receive(struct connection *connection)
{
    if (!http1_read(connection, &connection->link, SPAN("HTTP/1.1 200 "), match))
        return 0;
    delays_add(connection->asked_at);
    require(connection->matched == buf_len(&connection->plan->body), "accept a short body");
    connection->matched = 0;
    return 1;
}

const struct protocol http1_protocol = {"http1", SPAN_INIT("\x08http/1.1"), ask, receive};
