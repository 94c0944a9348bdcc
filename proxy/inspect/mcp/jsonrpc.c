#include "proxy/inspect/mcp/jsonrpc.h"

#include "common/encode.h"
#include "common/text.h"
#include "policy/rules/mcp_rules.h"
#include "proxy/json/jtext.h"

#define CALL_METHOD SPAN("tools/call")
#define LOOKALIKE "a key in it differs from one of JSON-RPC's or MCP's only in its spelling"

/* As a form, or in UTF-7, the same bytes could say something else. */
const char *rpc_check_type(const struct head *head)
{
    struct span type;
    if (!head_find_unique(head, SPAN("content-type"), &type) ||
        !span_equal_nocase(span_trim(span_take_until(&type, ';')), SPAN("application/json")))
        return "it must have one Content-Type, application/json";
    while (type.len) {
        struct span parameter = span_trim(span_take_until(&type, ';'));
        if (parameter.len && !span_equal_nocase(parameter, SPAN("charset=utf-8")) &&
            !span_equal_nocase(parameter, SPAN("charset=\"utf-8\"")))
            return "its Content-Type may have no parameter but charset=utf-8";
    }
    return NULL;
}

static const char *read_call(struct rpc_message *message, struct span params)
{
    struct span name;
    struct span arguments;
    if (!jtext_member(params, "name", &name) || !jtext_member(params, "arguments", &arguments))
        return LOOKALIKE;
    message->is_call = true;
    message->params = params;
    jtext_add_string(&message->tool, name);
    return jtext_is(name, '"') ? NULL : "a tools/call must name its tool in params.name";
}

static const char *read_message(struct rpc_message *message, struct span object)
{
    struct span id;
    struct span method;
    struct span params;
    if (!jtext_is(object, '{'))
        return "a JSON-RPC message is an object";
    if (!jtext_member(object, "id", &id) || !jtext_member(object, "method", &method) ||
        !jtext_member(object, "params", &params))
        return LOOKALIKE;
    /* It answers a question of the server's. */
    if (method.len == 0)
        return NULL;

    message->id = id;
    jtext_add_string(&message->method, method);
    struct span name = buf_span(&message->method);
    if (span_equal(name, CALL_METHOD))
        return read_call(message, params);
    return mcp_is_plain_name(name) && !span_equal_nocase(name, CALL_METHOD)
               ? NULL
               : "a method in it is not plainly spelt";
}

const char *rpc_read(struct rpc_batch *batch, struct span body)
{
    const char *why = body.len ? jtext_check(body) : NULL;
    if (why)
        return why;
    struct span cursor = jtext_take(&body);
    batch->is_array = jtext_is(cursor, '[');
    if (batch->is_array)
        cursor = jtext_inside(cursor);

    for (struct span object; !why && (object = jtext_take(&cursor)).len;) {
        if (batch->count == RPC_BATCH_MAX)
            return "a batch holds at most 1000 messages";
        why = read_message(APPEND(batch->messages, batch->count), object);
    }
    return why;
}

/* A value that a header cannot carry is sent as =?base64?...?= */
static bool mirrors(struct span header, const struct buf *text)
{
    AUTO_BUF struct buf decoded = {0};
    struct span inner = header;
    if (!span_take_prefix(&inner, SPAN("=?base64?")) || !span_ends_with(inner, SPAN("?=")))
        return span_equal(header, buf_span(text));
    return base64_decode(&decoded, span_head(inner, inner.len - 2)) &&
           span_equal(buf_span(&decoded), buf_span(text));
}

const char *rpc_check_mirrors(const struct rpc_batch *batch, const struct head *head)
{
    struct span method;
    struct span name;
    if (!head_find_unique(head, SPAN("mcp-method"), &method) ||
        !head_find_unique(head, SPAN("mcp-name"), &name))
        return "Mcp-Method or Mcp-Name is repeated or misspelt";
    if (batch->count == 0 && (method.len || name.len))
        return "it has Mcp-Method or Mcp-Name, but no message";

    for (size_t i = 0; i < batch->count; i++) {
        const struct rpc_message *message = &batch->messages[i];
        if (method.len && !span_equal(method, buf_span(&message->method)))
            return "Mcp-Method does not agree with the body";
        if (name.len && message->is_call && !mirrors(name, &message->tool))
            return "Mcp-Name does not agree with the body";
    }
    return NULL;
}

void rpc_free(struct rpc_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        buf_free(&batch->messages[i].method);
        buf_free(&batch->messages[i].tool);
    }
    mem_free(batch->messages);
    *batch = (struct rpc_batch){0};
}

void rpc_add_error(struct buf *out, struct span id, enum rpc_code code,
                   const struct inspect_result *decision, const char *request_id)
{
    AUTO_FREE char *message =
        mem_format("Postern refused this request: %.*s", SPAN_ARGS(decision->reason));
    buf_add_text(out, "{\"jsonrpc\":\"2.0\",\"id\":");
    buf_add(out, id.len ? id : SPAN("null"));
    buf_printf(out, ",\"error\":{\"code\":%d,\"message\":", code);
    text_add_json(out, span_of(message));
    buf_printf(
        out, ",\"data\":{\"error\":\"%s\",\"request_id\":", refusal_info(decision->refusal)->code);
    text_add_json(out, span_of(request_id));
    buf_add_text(out, "}}}");
}
