#include "proxy/filters/plan.h"

#include "proxy/filters/checks.h"
#include "proxy/filters/range.h"
#include "proxy/filters/scan.h"

static const struct {
    check_fn *request, *response; /* either may be NULL */
    bool (*reads_response)(const struct head *request,
                           struct span terms); /* NULL if it always does */
    bool edits_response;
} checks[TOPIC_COUNT] = {
    [TOPIC_MCP] = {filter_mcp_calls, filter_mcp_tools, filter_mcp_reads_response,
                   .edits_response = true},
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

/* The size of a body that is compressed on the fly would tell how well a guess matches a secret. */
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

static bool reads_response(const struct message_lease *lease, const struct head *request,
                           enum topic topic)
{
    const struct order *order = &lease->checks[topic];
    return order->is_on && checks[topic].response &&
           (!checks[topic].reads_response || checks[topic].reads_response(request, order->terms));
}

static struct filter *add_scrubbing(struct filter *below, const struct message_lease *lease,
                                    struct scrubbing *scrubbing)
{
    /* Some servers answer in gRPC whatever type the request has, so the response decides. */
    struct filter *top = filter_aws_events(filter_grpc(below));
    top = filter_scrub(top, scrubbing, lease->url_tokens, lease->url_token_count);
    return lease->signing.session_token.len ? filter_aws_error(top, scrubbing) : top;
}

struct filter *plan_response_filters(struct filter *below, struct inspection *inspection,
                                     const struct message_lease *lease, struct scrubbing *scrubbing)
{
    struct head *head = inspection->request->head;
    struct filter *top = below;
    bool is_inspected = false, is_edited = false;

    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
        is_inspected |= reads_response(lease, head, topic);
        is_edited |= reads_response(lease, head, topic) && checks[topic].edits_response;
    }
    if (!lease->scrub)
        scrubbing = NULL;
    if (head->is_for_proxy)
        top = filter_via(top);
    if (head->upgrade.len)
        top = filter_websocket(top, head, scrubbing);
    if (!scrubbing && !is_inspected)
        return top;

    ask_for_no_compression(head);
    struct compressed *compressed = compressed_new(head, scrubbing, is_inspected);
    top = compressed_decode(compressed, is_edited ? filter_inflate(top) : top);
    if (scrubbing)
        top = add_scrubbing(top, lease, scrubbing);
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
        if (reads_response(lease, head, topic))
            top = checks[topic].response(top, inspection, lease->checks[topic].terms);
    }
    return filter_range(compressed_restore(compressed, top), head, compressed);
}
