#include "proxy/exchange/response_filters.h"

#include "proxy/filter/inflate.h"
#include "proxy/scrub/aws_error.h"
#include "proxy/scrub/framing/framing.h"
#include "proxy/scrub/framing/range.h"

/* P1: the size of a body that is compressed on the fly tells how well a guess matches a secret. */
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

struct filter *response_filters_add(struct filter *below, struct inspection *inspection,
                                    const struct message_lease *lease, struct scrubbing *scrubbing)
{
    struct head *request = inspection->request->head;
    enum response_access access = inspect_response_access(request, lease->checks);
    size_t longest_match = scrub_set_longest_match(scrubbing->scope.set);
    struct filter *top = below;

    if (!lease->scrub)
        scrubbing = NULL;
    if (request->upgrade.len)
        top = filter_websocket(top, request, scrubbing);
    if (!scrubbing && access == RESPONSE_IGNORED)
        return top;

    ask_for_no_compression(request);
    if (access == RESPONSE_EDITED)
        top = filter_inflate_response(top);
    struct compressed *compressed = compressed_new(request, scrubbing, access != RESPONSE_IGNORED);
    top = compressed_decode(compressed, top);
    /* P1: the scrubber is below the inspectors, so they report no secret to the audit log. */
    if (scrubbing)
        top = add_scrubbing(top, lease, scrubbing);
    top = inspect_response(top, inspection, lease->checks);
    top = compressed_restore(compressed, top);
    return filter_range(top, request, longest_match, compressed);
}
