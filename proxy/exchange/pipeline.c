#include "proxy/exchange/pipeline.h"

#include "proxy/inspect/checks.h"
#include "proxy/inspect/scan/scan_inspector.h"
#include "proxy/scrub/framing/range.h"

static const struct {
    check_fn *request, *response; /* either may be NULL */
    bool (*reads_response)(const struct head *request,
                           struct span terms); /* NULL if it always does */
    bool edits_response;
} checks[INSPECTOR_COUNT] = {
    [INSPECTOR_MCP] = {filter_mcp_calls, filter_mcp_tools, filter_mcp_reads_response,
                       .edits_response = true},
    [INSPECTOR_GIT] = {filter_git_push},
    [INSPECTOR_SCAN] = {filter_scan_request, filter_scan_response, filter_scan_reads_response},
};

struct filter *plan_request_filters(struct filter *below, struct inspection *inspection,
                                    const struct message_lease *lease)
{
    struct filter *top = below;

    for (enum inspector_id inspector = 0; inspector < INSPECTOR_COUNT; inspector++) {
        if (lease->checks[inspector].is_on && checks[inspector].request)
            top = checks[inspector].request(top, inspection, lease->checks[inspector].terms);
    }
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
    if (head_is_grpc_framed(head))
        head_add(head, SPAN("grpc-accept-encoding"), SPAN("identity"));
}

static bool reads_response(const struct message_lease *lease, const struct head *request,
                           enum inspector_id inspector)
{
    const struct inspect_config *order = &lease->checks[inspector];
    return order->is_on && checks[inspector].response &&
           (!checks[inspector].reads_response ||
            checks[inspector].reads_response(request, order->terms));
}

static struct filter *add_scrubbing(struct filter *below, const struct message_lease *lease,
                                    struct scrubbing *scrubbing)
{
    /* Some servers answer in gRPC whatever type the request has, so the response decides. */
    struct filter *top = filter_aws_events(filter_grpc(below));
    struct url_token tokens[MESSAGE_AUTHS_MAX];
    size_t count = 0;
    bool has_session_token = false;
    for (const struct auth *auth = lease->auths; auth < lease->auths + lease->auth_count; auth++) {
        if (auth->scrub_id && auth->url_token.len)
            tokens[count++] = (struct url_token){auth->scrub_id, auth->url_token};
        has_session_token |= auth->session_token != NULL;
    }
    top = filter_scrub(top, scrubbing, tokens, count);
    return has_session_token ? filter_aws_error(top, scrubbing) : top;
}

struct filter *plan_response_filters(struct filter *below, struct inspection *inspection,
                                     const struct message_lease *lease, struct scrubbing *scrubbing)
{
    struct head *head = inspection->request->head;
    struct filter *top = below;
    bool is_inspected = false, is_edited = false;

    for (enum inspector_id inspector = 0; inspector < INSPECTOR_COUNT; inspector++) {
        is_inspected |= reads_response(lease, head, inspector);
        is_edited |= reads_response(lease, head, inspector) && checks[inspector].edits_response;
    }
    if (!lease->scrub)
        scrubbing = NULL;
    if (head->upgrade.len)
        top = filter_websocket(top, head, scrubbing);
    if (!scrubbing && !is_inspected)
        return top;

    ask_for_no_compression(head);
    struct compressed *compressed = compressed_new(head, scrubbing, is_inspected);
    top = compressed_decode(compressed, is_edited ? filter_inflate(top) : top);
    if (scrubbing)
        top = add_scrubbing(top, lease, scrubbing);
    for (enum inspector_id inspector = 0; inspector < INSPECTOR_COUNT; inspector++) {
        if (reads_response(lease, head, inspector))
            top = checks[inspector].response(top, inspection, lease->checks[inspector].terms);
    }
    return filter_range(compressed_restore(compressed, top), head, compressed);
}
