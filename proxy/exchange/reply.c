#include "proxy/exchange/reply.h"

#include "common/json.h"
#include "proxy/codec/grpc_status.h"
#include "proxy/codec/http1_encode.h"
#include "proxy/exchange/aws_refusal.h"

/* How many parts of a refused body are read and dropped, so that the connection can be kept. */
#define DISCARD_PARTS_MAX 16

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
    } else {
        add_json_body(body, failure, failure->message, NULL);
    }
}

unsigned reply_refusal(struct stream *client, const struct head *request,
                       const struct failure *failure)
{
    const struct refusal_info *info = refusal_info(failure->refusal);
    unsigned status = failure->answer.status ?: info->status;
    AUTO_BUF struct buf body = {0};
    struct head *head = new_refusal_head(failure->refusal, status, info->proxy_status);

    format_refusal(head, &body, request, failure);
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
