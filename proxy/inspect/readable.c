#include "proxy/inspect/checks.h"

struct filter *filter_readable(struct filter *below, struct inspection *inspection)
{
    struct request *request = inspection->request;
    struct span coding;

    if (request->target.scheme == SCHEME_TCP || request->head->upgrade.len)
        failure_set(inspection->failure, REFUSAL_NOT_ALLOWED,
                    "the policy checks what is sent here, and cannot see inside a WebSocket or "
                    "tunnel; use plain requests");
    else if (!head_find_unique(request->head, SPAN("content-encoding"), &coding))
        failure_set(inspection->failure, REFUSAL_BAD_REQUEST,
                    "Content-Encoding is repeated or misspelt");
    else if (coding.len)
        return filter_inflate_request(below, request->head);
    return below;
}
