/* MCP's JSON is read as Jansson reads it, and a listing or an event that is changed reads back. */
#include <jansson.h>

#include "proxy/inspect/mcp/jsonrpc.h"
#include "proxy/inspect/mcp/sniff.h"
#include "proxy/inspect/mcp/sse.h"
#include "proxy/inspect/mcp/tool_list.h"
#include "proxy/json/jtext.h"
#include "tests/fuzz/bodies/readers.h"

#define JSON_FLAGS \
    (JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)

static struct error err;

static struct span string_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return span_make(json_string_value(value), json_string_length(value));
}

static void check_calls(const struct jsonrpc_batch *batch, const json_t *json)
{
    CHECK(batch->count == (json_is_array(json) ? json_array_size(json) : 1));
    for (size_t i = 0; i < batch->count; i++) {
        const json_t *theirs = json_is_array(json) ? json_array_get(json, i) : json;
        const struct jsonrpc_message *ours = &batch->messages[i];
        CHECK_SAME(buf_span(&ours->method), string_at(theirs, "method"));
        CHECK(ours->is_call == span_equal(buf_span(&ours->method), SPAN("tools/call")));
        if (ours->is_call)
            CHECK_SAME(buf_span(&ours->tool), string_at(json_object_get(theirs, "params"), "name"));

        AUTO_BUF struct buf refusal = {0};
        struct inspect_result result = {REFUSAL_DENIED, buf_span(&ours->tool)};
        jsonrpc_add_error(&refusal, ours->id, JSONRPC_REFUSED, &result, "r1");
        CHECK(jtext_check(buf_span(&refusal), &err));
    }
}

/* Refuses every other tool. */
static void check_listing(struct span text)
{
    AUTO(tool_list_free) struct tool_list list = {0};
    if (!tool_list_read(&list, text, &err) || list.count == 0)
        return;
    AUTO_FREE struct inspect_result *results = mem_array(list.count, sizeof *results);
    for (size_t i = 0; i < list.count; i += 2)
        results[i].refusal = REFUSAL_DENIED;
    AUTO_BUF struct buf out = {0};
    tool_list_add_allowed(&out, &list, text, results);

    AUTO_EXACT struct span changed = exact_copy(buf_span(&out));
    AUTO(tool_list_free) struct tool_list left = {0};
    CHECK(tool_list_read(&left, changed, &err) && left.count == list.count / 2);
    for (size_t i = 0; i < left.count; i++)
        CHECK_SAME(left.tools[i].name, list.tools[2 * i + 1].name);
}

/* RFC 8259 allows these, and Jansson does not. */
static bool is_beyond_jansson(const json_error_t *error)
{
    return json_error_code(error) == json_error_numeric_overflow ||
           json_error_code(error) == json_error_null_byte_in_key ||
           strstr(error->text, "invalid Unicode");
}

/* A call that Jansson reads is found at a host's other URLs too, however the body is cut. */
static void check_sniffing(const json_t *json, struct span body, struct cutter cutter)
{
    AUTO(head_free_at) struct head *head = head_new();
    AUTO(sniff_free) struct sniff sniff = {0};
    CHECK(sniff_begin(&sniff, head, &err));
    for (struct span rest = body; rest.len;)
        sniff_add(&sniff, cutter_take(&cutter, &rest));
    bool is_found = sniff.finding == SNIFF_NAMES_CALL && sniff_may_call(head, body);

    for (size_t i = 0; i < (json_is_array(json) ? json_array_size(json) : 1); i++) {
        const json_t *message = json_is_array(json) ? json_array_get(json, i) : json;
        CHECK(is_found || !span_equal(string_at(message, "method"), SPAN("tools/call")));
    }
}

void check_json(struct span fields, struct span body, struct cutter cutter)
{
    json_error_t error;
    json_auto_t *json = json_loadb(body.ptr, body.len, JSON_FLAGS, &error);
    bool is_valid = jtext_check(body, &err);
    /* Jansson passes over a NUL that follows a number or a word. */
    if (json && !span_contains(body, '\0'))
        CHECK(is_valid || strstr(err.text, "nested"));
    else
        CHECK(!is_valid || is_beyond_jansson(&error));

    AUTO(jsonrpc_free) struct jsonrpc_batch batch = {0};
    AUTO(head_free_at) struct head *head = pipe_head(0, fields);
    if (jsonrpc_read(&batch, body, &err) && jsonrpc_check_mirrors(&batch, head, &err) && json)
        check_calls(&batch, json);
    CHECK(!jsonrpc_check_type(head, &err) || head_find(head, SPAN("content-type")));
    check_listing(body);
    check_sniffing(json, body, cutter);
}

static void note_event(struct buf *story, struct span bytes)
{
    AUTO_EXACT struct span event = exact_copy(bytes);
    AUTO_BUF struct buf changed = {0};
    AUTO_BUF struct buf data = {0};
    sse_add_data(story, event);
    buf_add_byte(story, '|');
    sse_add_changed(&changed, event, SPAN("one\n two"));
    sse_add_data(&data, buf_span(&changed));
    CHECK_SAME(buf_span(&data), SPAN("one\n two"));
}

static void read_events(struct buf *story, struct span body, struct cutter cutter)
{
    struct sse_scanner events = {0};
    for (struct span rest = body; rest.len;) {
        cutter_take(&cutter, &rest);
        for (size_t length = 1; length;) {
            AUTO_EXACT struct span come = exact_copy(span_head(body, body.len - rest.len));
            length = sse_scan(&events, come);
            CHECK(length <= come.len);
            if (length)
                note_event(story, span_take(&body, length));
        }
    }
}

void check_events(struct span fields, struct span body, struct cutter cutter)
{
    (void)fields;
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf cut = {0};
    read_events(&whole, body, (struct cutter){0});
    read_events(&cut, body, cutter);
    CHECK_SAME(buf_span(&whole), buf_span(&cut));
}
