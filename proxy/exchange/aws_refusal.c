/* The forms are those of "Operation error serialization" in Smithy's AWS protocols. */
#include "proxy/exchange/aws_refusal.h"

#include "common/encode.h"
#include "common/text.h"
#include "proxy/auth/sigv4.h"

#define CBOR_TEXT 0x60
#define CBOR_MAP 0xa0
#define CBOR_LENGTH_8 24

/* Gives the raw value of the first parameter that starts with `name_and_equals`, or nothing. */
static struct span find_parameter(const struct head *request, struct span name_and_equals)
{
    struct span query = request->target;
    for (span_take_until(&query, '?'); query.len;) {
        struct span parameter = span_take_until(&query, '&');
        if (span_take_prefix(&parameter, name_and_equals))
            return parameter;
    }
    return SPAN("");
}

static void add_scope(struct buf *out, const struct head *request)
{
    const struct field *field = head_find(request, SPAN("authorization"));
    struct sigv4_authorization parts;
    if (field && sigv4_read_authorization(&parts, field->value)) {
        buf_add(out, parts.scope);
        return;
    }
    percent_decode(out, find_parameter(request, SPAN("X-Amz-Credential=")));
    buf_consume(out, span_find(buf_span(out), '/') + 1);
}

enum aws_protocol aws_protocol_of(const struct head *request)
{
    AUTO_BUF struct buf scope = {0};
    add_scope(&scope, request);
    if (buf_len(&scope) == 0)
        return AWS_NONE;

    const struct field *field = head_find(request, SPAN("content-type"));
    struct span type = field ? field->value : SPAN("");
    struct span service = sigv4_service(buf_span(&scope));

    if (head_find(request, SPAN("smithy-protocol")))
        return AWS_CBOR;
    if (sigv4_is_s3(buf_span(&scope)))
        return AWS_S3;
    if (span_equal(service, SPAN("ec2")))
        return AWS_EC2;
    bool is_query = span_take_prefix_nocase(&type, SPAN("application/x-www-form-urlencoded")) ||
                    find_parameter(request, SPAN("Action=")).len;
    return is_query || span_equal(service, SPAN("route53")) ||
                   span_equal(service, SPAN("cloudfront"))
               ? AWS_QUERY
               : AWS_JSON;
}

static void add_element(struct buf *out, const char *name, struct span text)
{
    buf_printf(out, "<%s>", name);
    for (size_t i = 0; i < text.len; i++) {
        if (span_contains(SPAN("<>&"), text.ptr[i]))
            buf_printf(out, "&#%d;", text.ptr[i]);
        else
            buf_add_byte(out, text.ptr[i]);
    }
    buf_printf(out, "</%s>", name);
}

static void add_xml(struct buf *out, enum aws_protocol protocol, struct span code,
                    struct span message, struct span request_id)
{
    static const struct {
        const char *start, *after_message, *id_name, *end;
    } forms[] = {
        [AWS_S3] = {"<Error>", "", "RequestId", "</Error>"},
        [AWS_EC2] = {"<Response><Errors><Error>", "</Error></Errors>", "RequestID", "</Response>"},
        [AWS_QUERY] = {"<ErrorResponse><Error><Type>Sender</Type>", "</Error>", "RequestId",
                       "</ErrorResponse>"},
    };
    buf_printf(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n%s", forms[protocol].start);
    add_element(out, "Code", code);
    add_element(out, "Message", message);
    buf_add_text(out, forms[protocol].after_message);
    add_element(out, forms[protocol].id_name, request_id);
    buf_printf(out, "%s\n", forms[protocol].end);
}

/* RFC 8949 3.1. The length follows in 0, 1 or 4 bytes. */
static void add_cbor_text(struct buf *out, struct span text)
{
    size_t size = text.len < CBOR_LENGTH_8 ? 0 : text.len <= UINT8_MAX ? 1 : 4;
    buf_add_byte(out, (char)(CBOR_TEXT | (size ? CBOR_LENGTH_8 + size / 2 : text.len)));
    while (size--)
        buf_add_byte(out, (char)(text.len >> (8 * size)));
    buf_add(out, text);
}

bool aws_add_refusal(struct head *response, struct buf *body, enum aws_protocol protocol,
                     const char *code, const char *message, const char *request_id)
{
    head_add(response, SPAN("X-Amzn-ErrorType"), span_of(code));
    if (request_id)
        head_add(response, protocol == AWS_S3 ? SPAN("X-Amz-Request-Id") : SPAN("X-Amzn-RequestId"),
                 span_of(request_id));
    if (protocol == AWS_JSON)
        return false;

    /* Both forms need UTF-8, and XML has no way to write a control character. */
    AUTO_BUF struct buf text = {0};
    text_add_escaped(&text, span_of(message));
    if (protocol != AWS_CBOR) {
        head_add(response, SPAN("Content-Type"), SPAN("application/xml"));
        add_xml(body, protocol, span_of(code), buf_span(&text), span_of(request_id));
        return true;
    }
    head_add(response, SPAN("Content-Type"), SPAN("application/cbor"));
    head_add(response, SPAN("Smithy-Protocol"), SPAN("rpc-v2-cbor"));
    buf_add_byte(body, (char)(CBOR_MAP | 2));
    add_cbor_text(body, SPAN("__type"));
    add_cbor_text(body, span_of(code));
    add_cbor_text(body, SPAN("message"));
    add_cbor_text(body, buf_span(&text));
    return true;
}
