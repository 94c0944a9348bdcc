#include "proxy/exchange/reply.h"

#include "common/encode.h"
#include "common/text.h"
#include "proxy/exchange/aws_refusal.h"

/* How many parts of a refused body are read and dropped, so that the connection can be kept. */
#define DRAIN_PARTS_MAX 16

static void drain(struct stream *client)
{
    for (int i = 0; i < DRAIN_PARTS_MAX; i++) {
        struct part part = stream_read(client);
        head_free(part.head);
        if (part.kind != PART_DATA)
            return;
    }
}

static void send_whole(struct stream *client, struct head *head, struct span body)
{
    head->has_body = body.len > 0;
    head->length = head->status == 204 ? HEAD_NO_LENGTH : (int64_t)body.len;
    if (head->has_body && !head_find(head, SPAN("content-type")))
        head_add(head, SPAN("Content-Type"), SPAN("application/json"));
    head_add(head, SPAN("Cache-Control"), SPAN("no-store"));

    drain(client);
    stream_write(client, (struct part){.kind = PART_HEAD, .head = head});
    stream_write(client, (struct part){.kind = PART_DATA, .data = body});
    stream_write(client, (struct part){.kind = PART_END});
}

void reply_json(struct stream *client, unsigned status, struct span json, struct span allow)
{
    AUTO(head_free_at) struct head *head = head_new_response(status);
    if (allow.len)
        head_add(head, SPAN("Allow"), head_copy_bytes(head, allow));
    send_whole(client, head, json);
}

static void add_member(struct buf *json, const char *name, const char *text)
{
    buf_printf(json, "%s\"%s\":", buf_len(json) ? "," : "{", name);
    text_add_json(json, span_of(text));
}

static const char *grpc_status(unsigned http_status)
{
    static const struct {
        unsigned http;
        const char *grpc;
    } codes[] = {
        {400, "3"},  /* INVALID_ARGUMENT */
        {403, "7"},  /* PERMISSION_DENIED */
        {407, "16"}, /* UNAUTHENTICATED */
        {413, "8"},  /* RESOURCE_EXHAUSTED */
        {421, "7"},  /* PERMISSION_DENIED */
        {429, "8"},  /* RESOURCE_EXHAUSTED */
        {431, "8"},  /* RESOURCE_EXHAUSTED */
        {504, "4"},  /* DEADLINE_EXCEEDED */
    };
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        if (codes[i].http == http_status)
            return codes[i].grpc;
    }
    return "14"; /* UNAVAILABLE */
}

/* The whole refusal as one text. `code` may be empty. */
static char *describe(const struct failure *failure, const char *code)
{
    bool has_hint = failure->hint && failure->hint[0];
    return mem_format("postern: %s%s%s%s%s", code, code[0] ? ": " : "", failure->message,
                      has_hint ? "; hint: " : "", has_hint ? failure->hint : "");
}

/* A gRPC client shows no body and no HTTP status, only a status of its own and its message. */
static void send_grpc(struct stream *client, struct head *head, const struct failure *failure)
{
    AUTO_FREE char *message = describe(failure, refusal_info(failure->refusal)->code);
    AUTO_BUF struct buf encoded = {0};

    percent_encode(&encoded, span_of(message));
    head_add(head, SPAN("Content-Type"), SPAN("application/grpc"));
    head_add(head, SPAN("grpc-status"), span_of(grpc_status(head->status)));
    head_add(head, SPAN("grpc-message"), buf_span(&encoded));
    head->status = 200;
    head->reason = span_of(head_reason(head->status));
    send_whole(client, head, SPAN(""));
}

unsigned reply_refusal(struct stream *client, const struct head *request,
                       const struct failure *failure)
{
    const struct refusal_info *info = refusal_info(failure->refusal);
    AUTO(head_free_at)
    struct head *head = head_new_response(failure->answer.status ?: info->status);
    AUTO_FREE char *proxy_status = mem_format("postern; error=%s", info->proxy_status);
    AUTO_BUF struct buf body = {0};

    head_add(head, SPAN("Postern-Error"), span_of(info->code));
    head_add(head, SPAN("Proxy-Status"), span_of(proxy_status));
    if (failure->refusal == REFUSAL_SESSION_REQUIRED)
        head_add(head, SPAN("Proxy-Authenticate"), SPAN("Basic realm=\"postern\""));
    if (failure->refusal == REFUSAL_RATE_LIMITED)
        head_add(head, SPAN("Retry-After"), SPAN("1"));

    head->ends_connection = failure->refusal == REFUSAL_BAD_REQUEST;
    if (failure->answer.status) {
        head_add(head, SPAN("Content-Type"), span_of(failure->answer.type));
        send_whole(client, head, buf_span(&failure->answer.body));
        return head->status;
    }
    if (request && head_is_grpc(request)) {
        send_grpc(client, head, failure);
        return info->status;
    }

    /* AWS clients have no place for a hint but the message. */
    enum aws_protocol aws = request ? aws_protocol_of(request) : AWS_NONE;
    AUTO_FREE char *message = aws ? describe(failure, "") : mem_strdup(failure->message);
    if (aws && aws_add_refusal(head, &body, aws, info->code, message, failure->request_id)) {
        send_whole(client, head, buf_span(&body));
        return info->status;
    }
    add_member(&body, "error", info->code);
    if (aws)
        add_member(&body, "__type", info->code);
    add_member(&body, "message", message);
    add_member(&body, "hint", failure->hint);
    add_member(&body, "request_id", failure->request_id);
    buf_add(&body, SPAN("}\n"));
    send_whole(client, head, buf_span(&body));
    return info->status;
}

void reply_bare(struct stream *client, unsigned status)
{
    AUTO(head_free_at) struct head *head = head_new_response(status);
    stream_write(client, (struct part){.kind = PART_HEAD, .head = head});
}
