#include "proxy/upstream/company_proxy.h"

#include "proxy/codec/http1_encode.h"
#include "proxy/codec/http1_parse.h"

#define ANSWER_MAX (32 * KIB)

struct head *company_proxy_new_connect(const struct route *route)
{
    if (!route->is_tunnelled)
        return NULL;
    struct head *head = head_new();
    AUTO_BUF struct buf authority = {0};
    host_format_authority(&authority, &route->host, route->dial_port);
    head->method = SPAN("CONNECT");
    head->target = head->authority = head_copy_bytes(head, buf_span(&authority));
    return head;
}

void company_proxy_send_connect(struct transport *transport, const struct head *connect)
{
    http1_encode_head(&transport->out, connect, HTTP1_NO_BODY, NULL);
}

/* P1: only the status is passed on, because the rest of the response could quote the password. */
static void refuse_for_status(struct failure *failure, const struct route *route, unsigned status)
{
    failure_set(failure, REFUSAL_UPSTREAM_FAILED, COMPANY_PROXY_NAME " answered %u for %s", status,
                route->host.name);
    if (status == 401 || status == 407)
        failure_hint(failure, "check the user and password of network.via");
}

bool company_proxy_await_tunnel(struct transport *transport, const struct route *route,
                                struct failure *failure)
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
                    "no good answer came from " COMPANY_PROXY_NAME ": %s", answer.why);
    else if (status && status / 100 != 2)
        refuse_for_status(failure, route, status);
    return status / 100 == 2;
}

struct part company_proxy_check(const struct route *route, struct part part)
{
    if (!route_is_forwarded(route) || part.kind != PART_HEAD || part.head->status != 407)
        return part;
    head_free(part.head);
    return part_error(REFUSAL_UPSTREAM_FAILED,
                      COMPANY_PROXY_NAME " answered 407; check its user and password");
}
