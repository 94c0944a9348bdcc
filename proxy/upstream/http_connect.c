#include "proxy/upstream/http_connect.h"

#include "proxy/codec/http1_encode.h"
#include "proxy/codec/http1_parse.h"

#define ANSWER_MAX (32 * KIB)

void via_ask(struct transport *transport, const struct route *route, struct span authorization)
{
    AUTO(head_free_at) struct head *head = head_new();
    AUTO_BUF struct buf authority = {0};

    host_format_authority(&authority, &route->host, route->dial_port);
    head->method = SPAN("CONNECT");
    head->target = head->authority = buf_span(&authority);
    if (authorization.len)
        head_add(head, SPAN("Proxy-Authorization"), authorization);
    http1_encode_head(&transport->out, head, HTTP1_NO_BODY, NULL);
}

/* Nothing of its answer but the status is passed on. */
static void explain(struct failure *failure, const struct route *route, unsigned status)
{
    failure_set(failure, REFUSAL_UPSTREAM_FAILED, "the proxy of network.via answered %u for %s",
                status, route->host.name);
    if (status == 401 || status == 407)
        failure_hint(failure, "check the user and password of network.via");
}

bool via_await(struct transport *transport, const struct route *route, struct failure *failure)
{
    struct http1_parser parser = {.reads_response = true, .head_limit = ANSWER_MAX};

    transport_flush(transport);
    transport_fill(transport);
    struct span input = buf_span(&transport->in);
    struct part answer =
        http1_parse(&parser, &input, transport->input_ended || transport->input_broken);
    buf_consume(&transport->in, buf_len(&transport->in) - input.len);

    unsigned status = answer.head ? answer.head->status : 0;
    head_free(answer.head);
    if (answer.kind == PART_ERROR)
        failure_set(failure, REFUSAL_UPSTREAM_FAILED,
                    "no good answer came from the proxy of network.via: %s", answer.why);
    else if (status && status / 100 != 2)
        explain(failure, route, status);
    return status / 100 == 2;
}
