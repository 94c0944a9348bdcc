#include "proxy/exchange/reply.h"

#include "common/encode.h"
#include "common/json.h"
#include "common/text.h"
#include "proxy/auth/sigv4.h"
#include "proxy/codec/http1_encode.h"

/* gRPC reports errors in a status of its own, under an HTTP status of 200. */

static const char *grpc_status_of(unsigned status)
{
    switch (status) {
    case 400:
        return "3"; /* INVALID_ARGUMENT */
    case 403:
    case 421:
        return "7"; /* PERMISSION_DENIED */
    case 407:
        return GRPC_UNAUTHENTICATED;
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

/* Turns an error response into the gRPC error with the same meaning. It has no body. */
static void grpc_convert_error(struct head *response, const char *message)
{
    AUTO_BUF struct buf encoded = {0};
    percent_encode(&encoded, span_of(message));
    head_add(response, SPAN("Content-Type"), SPAN("application/grpc"));
    head_add(response, SPAN("grpc-status"), span_of(grpc_status_of(response->status)));
    head_add(response, SPAN("grpc-message"), head_copy_bytes(response, buf_span(&encoded)));
    response->status = 200;
    response->reason = span_of(head_reason(response->status));
}

/*
 * A refusal in the form of an AWS service's own errors, the only form that its clients can read.
 * The forms are those of "Operation error serialization" in Smithy's AWS protocols.
 */

enum aws_protocol {
    AWS_NONE, /* the request has no signature of version 4 */
    AWS_S3,
    AWS_EC2,
    AWS_QUERY, /* and the other services that answer in XML */
    AWS_CBOR,
    AWS_JSON,
};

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

static enum aws_protocol aws_protocol_of(const struct head *request)
{
    AUTO_BUF struct buf scope = {0};
    add_scope(&scope, request);
    if (buf_len(&scope) == 0)
        return AWS_NONE;

    struct span type = head_value(request, SPAN("content-type"));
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

/*
 * Adds the headers to `response`, and makes the body. For AWS_JSON it makes none and gives false,
 * because those clients take any JSON object with `__type` and `message`. `request_id` may be NULL.
 */
static bool aws_add_refusal(struct head *response, struct buf *body, enum aws_protocol protocol,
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

/* Postern's own responses. */

/* How many parts of a refused body are read and dropped, so that the connection can be kept. */
#define DISCARD_PARTS_MAX 16
#define STATUS_MESSAGE_MAX 512

static void discard_body(struct stream *client)
{
    for (int i = 0; i < DISCARD_PARTS_MAX; i++) {
        struct part part = stream_read(client);
        head_free(part.head);
        if (part.kind != PART_DATA)
            return;
    }
}

static void send_reply(struct stream *client, struct head *head, struct span body)
{
    if (body.len && !head_find(head, SPAN("content-type")))
        head_add(head, SPAN("Content-Type"), SPAN("application/json"));
    head_add(head, SPAN("Cache-Control"), SPAN("no-store"));
    discard_body(client);
    stream_respond(client, head, body);
}

void reply_json(struct stream *client, unsigned status, struct span json, struct span allow)
{
    AUTO(head_free_at) struct head *head = head_new_response(status);
    if (allow.len)
        head_add(head, SPAN("Allow"), head_copy_bytes(head, allow));
    send_reply(client, head, json);
}

static struct head *new_refusal_head(enum refusal refusal, unsigned status, const char *error_type)
{
    struct head *head = head_new_response(status);
    AUTO_FREE char *proxy_status = mem_format("postern; error=%s", error_type);

    head_add(head, SPAN("Postern-Error"), span_of(refusal_info(refusal)->code));
    head_add(head, SPAN("Proxy-Status"), head_copy_bytes(head, span_of(proxy_status)));
    if (refusal == REFUSAL_SESSION_REQUIRED)
        head_add(head, SPAN("Proxy-Authenticate"), SPAN("Basic realm=\"postern\""));
    if (refusal == REFUSAL_RATE_LIMITED)
        head_add(head, SPAN("Retry-After"), SPAN("1"));
    /* The providers' clients would retry for minutes before they show the message. */
    if (refusal == REFUSAL_LOGIN_EXPIRED)
        head_add(head, SPAN("X-Should-Retry"), SPAN("false"));
    head->closes_connection = refusal == REFUSAL_BAD_REQUEST;
    return head;
}

/* `type` is the code again, where AWS clients look for it, or NULL. */
static void add_json_body(struct buf *body, const struct failure *failure, const char *message,
                          const char *type)
{
    json_auto_t *object = mem_check(
        json_pack("{ss ss* so so ss}", "error", refusal_info(failure->refusal)->code, "__type",
                  type, "message", json_any_text(message), "hint",
                  json_any_text(failure->hint ?: ""), "request_id", failure->request_id ?: ""));
    json_add_line(body, object);
}

/* The whole refusal as one text, for clients that show only a message. `code` may be empty. */
static char *describe(const struct failure *failure, const char *code)
{
    bool has_hint = failure->hint && failure->hint[0];
    return mem_format("postern: %s%s%s%s%s", code, code[0] ? ": " : "", failure->message,
                      has_hint ? "; hint: " : "", has_hint ? failure->hint : "");
}

/* Git shows the body of an error only if it is plain text. */
static bool is_from_git(const struct head *request)
{
    const struct field *agent = request ? head_find(request, SPAN("user-agent")) : NULL;
    return agent && span_starts_with(agent->value, SPAN("git/"));
}

static void format_refusal(struct head *head, struct buf *body, const struct head *request,
                           const struct failure *failure)
{
    const char *code = refusal_info(failure->refusal)->code;
    enum aws_protocol aws = request ? aws_protocol_of(request) : AWS_NONE;
    AUTO_FREE char *message = NULL;

    if (failure->answer.status) {
        head_add(head, SPAN("Content-Type"), span_of(failure->answer.type));
        buf_add(body, buf_span(&failure->answer.body));
    } else if (request && head_is_grpc(request)) {
        message = describe(failure, code);
        grpc_convert_error(head, message);
    } else if (aws) {
        message = describe(failure, "");
        if (!aws_add_refusal(head, body, aws, code, message, failure->request_id))
            add_json_body(body, failure, message, code);
    } else if (is_from_git(request)) {
        message = describe(failure, code);
        head_add(head, SPAN("Content-Type"), SPAN("text/plain"));
        buf_printf(body, "%s\n", message);
    } else {
        add_json_body(body, failure, failure->message, NULL);
    }
}

/* Many clients show only the status line, above all that of a refused CONNECT. */
static void explain_in_status_line(struct head *head, const struct failure *failure)
{
    struct span message = span_of(failure->message);
    bool fits = message.len <= STATUS_MESSAGE_MAX && span_all(message, ascii_is_printable);
    AUTO_FREE char *reason =
        mem_format("%s (%s)", head_reason(head->status),
                   fits ? message.ptr : "Postern refused it; the body says why");
    head->reason = head_copy_bytes(head, span_of(reason));
}

unsigned reply_refusal(struct stream *client, const struct head *request,
                       const struct failure *failure)
{
    const struct refusal_info *info = refusal_info(failure->refusal);
    unsigned status = failure->answer.status ?: info->status;
    AUTO_BUF struct buf body = {0};
    struct head *head = new_refusal_head(failure->refusal, status, info->proxy_status);

    format_refusal(head, &body, request, failure);
    if (head->status == info->status &&
        (failure->refusal == REFUSAL_NOT_ALLOWED || failure->refusal == REFUSAL_DENIED))
        explain_in_status_line(head, failure);
    send_reply(client, head, buf_span(&body));
    head_free(head);
    return status;
}

void reply_add_connection_limit(struct buf *out)
{
    AUTO(failure_free) struct failure failure = {0};
    failure_set(&failure, REFUSAL_RATE_LIMITED, "there are too many open connections");
    failure_hint(&failure, "close some, or raise limits.connections and `ulimit -Hn`");

    struct head *head = new_refusal_head(failure.refusal, 429, "connection_limit_reached");
    head_add(head, SPAN("Content-Type"), SPAN("application/json"));
    http1_encode_head(out, head, HTTP1_BY_CLOSE, "close");
    add_json_body(out, &failure, failure.message, NULL);
    head_free(head);
}
