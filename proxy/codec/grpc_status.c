#include "proxy/codec/grpc_status.h"

#include "common/encode.h"

#define UNAUTHENTICATED "16"

static const char *from_http_status(unsigned status)
{
    switch (status) {
    case 400:
        return "3"; /* INVALID_ARGUMENT */
    case 403:
    case 421:
        return "7"; /* PERMISSION_DENIED */
    case 407:
        return UNAUTHENTICATED;
    case 413:
    case 429:
    case 431:
        return "8"; /* RESOURCE_EXHAUSTED */
    case 504:
        return "4"; /* DEADLINE_EXCEEDED */
    default:
        return "14"; /* UNAVAILABLE */
    }
}

void grpc_convert_error(struct head *response, const char *message)
{
    AUTO_BUF struct buf encoded = {0};
    percent_encode(&encoded, span_of(message));
    head_add(response, SPAN("Content-Type"), SPAN("application/grpc"));
    head_add(response, SPAN("grpc-status"), span_of(from_http_status(response->status)));
    head_add(response, SPAN("grpc-message"), head_copy_bytes(response, buf_span(&encoded)));
    response->status = 200;
    response->reason = span_of(head_reason(response->status));
}

bool grpc_is_unauthenticated(const struct head *head)
{
    const struct field *status = head_find(head, SPAN("grpc-status"));
    return status && span_equal(status->value, SPAN(UNAUTHENTICATED));
}
