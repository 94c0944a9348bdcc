/* Minting a token on the session's socket, and then perhaps using it for one request. */
#include "tests/bench/load/load.h"

#define BEFORE_TOKEN SPAN("\"token\":")

static void ask(struct connection *connection)
{
    const char *body = connection->plan->mint_body;
    AUTO_BUF struct buf request = {0};
    buf_printf(&request,
               "POST /v1/tokens HTTP/1.1\r\nHost: postern.internal\r\n"
               "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
               strlen(body), body);
    if (!connection->mint_link.fd)
        link_open_mint(connection);
    buf_clear(&connection->text);
    connection->awaits_token = true;
    link_send(&connection->mint_link, buf_span(&request));
}

static void keep(struct connection *connection, struct span piece)
{
    buf_add(&connection->text, piece);
}

static bool read_token(struct connection *connection, struct span *token)
{
    REQUIRE(http1_read(connection, &connection->mint_link, SPAN("HTTP/1.1 201 "), keep));
    struct span rest = buf_span(&connection->text);
    rest = span_skip(rest, span_search(rest, BEFORE_TOKEN) + BEFORE_TOKEN.len);
    span_take_until(&rest, '"');
    *token = span_take_until(&rest, '"');
    require(span_starts_with(*token, SPAN("pst_")), "find the token in the answer");
    connection->awaits_token = false;
    return true;
}

static size_t receive_token(struct connection *connection)
{
    struct span token;
    return read_token(connection, &token);
}

static size_t receive_either(struct connection *connection)
{
    struct span token;
    if (!connection->awaits_token)
        return http1_protocol.receive(connection);
    if (read_token(connection, &token))
        http1_get(connection, token);
    return 0;
}

const struct protocol mint_protocol = {"mint", SPAN_INIT("\x08http/1.1"), ask, receive_token};
const struct protocol mint_and_use_protocol = {"mint and use", SPAN_INIT("\x08http/1.1"), ask,
                                               receive_either};
