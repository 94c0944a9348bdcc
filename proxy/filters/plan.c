#include "proxy/filters/plan.h"

#include "proxy/filters/checks.h"
#include "proxy/filters/scan.h"

static const struct {
    check_fn *request, *response;              /* either may be NULL */
    bool (*reads_response)(struct span terms); /* NULL if it always does */
} checks[TOPIC_COUNT] = {
    [TOPIC_MCP] = {filter_mcp_calls, filter_mcp_tools},
    [TOPIC_GIT] = {filter_git_push},
    [TOPIC_SCAN] = {filter_scan_request, filter_scan_response, filter_scan_reads_response},
};

struct filter *plan_request_filters(struct filter *below, struct inspection *inspection,
                                    const struct message_lease *lease)
{
    struct request *request = inspection->request;
    struct filter *top = below;

    if (request->target.scheme == SCHEME_TCP)
        top = filter_tunnel(top, &request->target.host);
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
        if (lease->checks[topic].is_on && checks[topic].request)
            top = checks[topic].request(top, inspection, lease->checks[topic].terms);
    }
    /* Last, because it signs what all the others have made of the request. */
    if (lease->signing.key.len)
        top = filter_sign(top, request->head, &lease->signing);
    return top;
}

static void ask_for_no_compression(struct head *head)
{
    head_remove(head, SPAN("accept-encoding"));
    head_add(head, SPAN("Accept-Encoding"), SPAN("identity"));
    head_remove(head, SPAN("sec-websocket-extensions"));
    head_remove(head, SPAN("connect-accept-encoding"));
    head_remove(head, SPAN("grpc-accept-encoding"));
    if (head_is_enveloped(head))
        head_add(head, SPAN("grpc-accept-encoding"), SPAN("identity"));
}

struct filter *plan_response_filters(struct filter *below, struct request *request,
                                     const struct message_lease *lease, struct scrubbing *scrubbing)
{
    struct head *head = request->head;
    struct filter *top = below;

    if (head->is_for_proxy)
        top = filter_via(top);
    if (head->upgrade.len)
        top = filter_websocket(top, head, lease->scrub ? scrubbing : NULL);
    if (!lease->scrub)
        return top;
    ask_for_no_compression(head);
    /* Some servers answer in gRPC whatever type the request has, so the response decides. */
    top = filter_grpc(filter_inflate(top));
    top = filter_scrub(top, scrubbing, lease->url_tokens, lease->url_token_count);
    if (lease->signing.session_token.len)
        top = filter_aws_error(top, &scrubbing->redactions);
    return filter_range(top, head);
}

struct filter *plan_response_checks(struct filter *below, struct inspection *inspection,
                                    const struct message_lease *lease)
{
    struct filter *top = below;
    bool is_inflated = lease->scrub;

    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
        const struct order *order = &lease->checks[topic];
        if (!order->is_on || !checks[topic].response ||
            (checks[topic].reads_response && !checks[topic].reads_response(order->terms)))
            continue;
        if (!is_inflated) {
            ask_for_no_compression(inspection->request->head);
            top = filter_inflate(top);
            is_inflated = true;
        }
        top = checks[topic].response(top, inspection, order->terms);
    }
    return top;
}
