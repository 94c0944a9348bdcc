#include "proxy/inspect/mcp/jsonrpc.h"

#include "common/encode.h"
#include "common/json.h"
#include "policy/rules/mcp_rules.h"
#include "proxy/json/jtext.h"

#define CALL_METHOD SPAN("tools/call")
#define LOOKALIKE "a key in it differs from one of JSON-RPC's or MCP's only in its spelling"

/* P7: read as a form, or in UTF-7, the same bytes could mean another call. */
bool jsonrpc_check_type(const struct head *head, struct error *err)
{
    struct span type;
    if (!head_find_unique(head, SPAN("content-type"), &type) ||
        !span_equal_nocase(span_trim(span_take_until(&type, ';')), SPAN("application/json")))
        return FAIL(err, "it must have one Content-Type, application/json");
    while (type.len) {
        struct span parameter = span_trim(span_take_until(&type, ';'));
        if (parameter.len && !span_equal_nocase(parameter, SPAN("charset=utf-8")) &&
            !span_equal_nocase(parameter, SPAN("charset=\"utf-8\"")))
            return FAIL(err, "its Content-Type may have no parameter but charset=utf-8");
    }
    return true;
}

static bool read_call(struct jsonrpc_message *message, struct span params, struct error *err)
{
    struct span name;
    struct span arguments;
    if (!jtext_member(params, "name", &name) || !jtext_member(params, "arguments", &arguments))
        return FAIL(err, LOOKALIKE);
    message->is_call = true;
    message->params = params;
    jtext_add_string(&message->tool, name);
    return jtext_is(name, '"') || FAIL(err, "a tools/call must name its tool in params.name");
}

static bool read_message(struct jsonrpc_message *message, struct span object, struct error *err)
{
    struct span id;
    struct span method;
    struct span params;
    if (!jtext_is(object, '{'))
        return FAIL(err, "a JSON-RPC message is an object");
    if (!jtext_member(object, "id", &id) || !jtext_member(object, "method", &method) ||
        !jtext_member(object, "params", &params))
        return FAIL(err, LOOKALIKE);
    /* A message with no method is the client's response to a request of the server's. */
    if (method.len == 0)
        return true;

    message->id = id;
    jtext_add_string(&message->method, method);
    struct span name = buf_span(&message->method);
    if (span_equal(name, CALL_METHOD))
        return read_call(message, params, err);
    return (mcp_is_plain_name(name) && !span_equal_nocase(name, CALL_METHOD)) ||
           FAIL(err, "a method in it is not plainly spelt");
}

bool jsonrpc_read(struct jsonrpc_batch *batch, struct span body, struct error *err)
{
    TRY(!body.len || jtext_check(body, err));
    struct span cursor = jtext_take(&body);
    batch->is_array = jtext_is(cursor, '[');
    if (batch->is_array)
        cursor = jtext_inside(cursor);

    for (struct span object; (object = jtext_take(&cursor)).len;) {
        if (batch->count == JSONRPC_BATCH_MAX)
            return FAIL(err, "a batch holds at most 1000 messages");
        TRY(read_message(APPEND(batch->messages, batch->count), object, err));
    }
    return true;
}

/* A value that a header cannot carry is sent as =?base64?...?= */
static bool mirrors(struct span header, const struct buf *text)
{
    AUTO_BUF struct buf decoded = {0};
    struct span inner = header;
    if (!span_take_prefix(&inner, SPAN("=?base64?")) || !span_drop_suffix(&inner, SPAN("?=")))
        return span_equal(header, buf_span(text));
    return base64_decode(&decoded, inner) && span_equal(buf_span(&decoded), buf_span(text));
}

bool jsonrpc_check_mirrors(const struct jsonrpc_batch *batch, const struct head *head,
                           struct error *err)
{
    struct span method;
    struct span name;
    if (!head_find_unique(head, SPAN("mcp-method"), &method) ||
        !head_find_unique(head, SPAN("mcp-name"), &name))
        return FAIL(err, "Mcp-Method or Mcp-Name is repeated or misspelt");
    if (batch->count == 0 && (method.len || name.len))
        return FAIL(err, "it has Mcp-Method or Mcp-Name, but no message");

    for (size_t i = 0; i < batch->count; i++) {
        const struct jsonrpc_message *message = &batch->messages[i];
        if (method.len && !span_equal(method, buf_span(&message->method)))
            return FAIL(err, "Mcp-Method does not agree with the body");
        if (name.len && message->is_call && !mirrors(name, &message->tool))
            return FAIL(err, "Mcp-Name does not agree with the body");
    }
    return true;
}

void jsonrpc_free(struct jsonrpc_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        buf_free(&batch->messages[i].method);
        buf_free(&batch->messages[i].tool);
    }
    mem_free(batch->messages);
    *batch = (struct jsonrpc_batch){0};
}

void jsonrpc_add_error(struct buf *out, struct span id, enum jsonrpc_code code,
                       const struct inspect_result *result, const char *request_id)
{
    AUTO_FREE char *message =
        mem_format("Postern refused this request: %.*s", SPAN_ARGS(result->reason));
    json_auto_t *error = mem_check(
        json_pack("{si so s{ss ss}}", "code", code, "message", json_any_text(message), "data",
                  "error", refusal_info(result->refusal)->code, "request_id", request_id ?: ""));
    AUTO_FREE char *text = mem_check(json_dumps(error, JSON_COMPACT | JSON_ENSURE_ASCII));

    /* The id keeps its exact bytes, because jansson would round or refuse a long number. */
    buf_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%.*s,\"error\":%s}",
               SPAN_ARGS(id.len ? id : SPAN("null")), text);
}
