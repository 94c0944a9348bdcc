#include "proxy/inspect/mcp/tool_list.h"

#include "policy/rules/mcp_rules.h"
#include "proxy/json/jtext.h"

static void read_tool(struct tool_list *list, struct span tool)
{
    size_t start = buf_len(&list->names);
    struct span name;
    if (jtext_member(tool, "name", &name))
        jtext_add_string(&list->names, name);
    if (!mcp_is_plain_name(span_skip(buf_span(&list->names), start)))
        buf_truncate(&list->names, start);
    *APPEND(list->tools, list->count) =
        (struct inspect_item){MCP_LISTED, .name.len = buf_len(&list->names) - start};
}

static bool read_message(struct tool_list *list, struct span message, struct error *err)
{
    struct span result;
    struct span tools;
    if (!jtext_member(message, "result", &result) || !jtext_member(result, "tools", &tools))
        return FAIL(err, "its list of tools is under a misspelt key");
    if (!jtext_is(tools, '[') || !jtext_take(&(struct span){tools.ptr + 1, tools.len - 1}).len)
        return true;

    *APPEND(list->arrays, list->array_count) = tools;
    for (struct span cursor = jtext_inside(tools), tool; (tool = jtext_take(&cursor)).len;) {
        if (list->count == MESSAGE_ITEMS_MAX)
            return FAIL(err, "it lists more than 10000 tools");
        read_tool(list, tool);
    }
    return true;
}

bool tool_list_read(struct tool_list *list, struct span text, struct error *err)
{
    span_take_prefix(&text, SPAN("\ufeff"));
    /* An event need not be JSON, and only a text that may list tools has to be understood. */
    if (!jtext_check(text, err))
        return span_search(text, SPAN("\"tools\"")) == text.len;

    struct span cursor = jtext_take(&text);
    if (jtext_is(cursor, '['))
        cursor = jtext_inside(cursor);
    for (struct span message; (message = jtext_take(&cursor)).len;)
        TRY(read_message(list, message, err));

    /* The buffer of names has stopped moving, so the items can point into it. */
    struct span names = buf_span(&list->names);
    for (size_t i = 0; i < list->count; i++)
        list->tools[i].name = span_take(&names, list->tools[i].name.len);
    return true;
}

void tool_list_add_allowed(struct buf *out, const struct tool_list *list, struct span text,
                           const struct inspect_result *results)
{
    for (size_t i = 0; i < list->array_count; i++) {
        struct span cursor = jtext_inside(list->arrays[i]);
        const char *comma = "";

        buf_add(out, span_take(&text, (size_t)(cursor.ptr - text.ptr)));
        text = span_skip(text, cursor.len - 1);
        for (struct span tool; (tool = jtext_take(&cursor)).len;) {
            if (results++->refusal)
                continue;
            buf_add_text(out, comma);
            buf_add(out, tool);
            comma = ",";
        }
    }
    buf_add(out, text);
}

void tool_list_free(struct tool_list *list)
{
    mem_free(list->tools);
    mem_free(list->arrays);
    buf_free(&list->names);
    *list = (struct tool_list){0};
}
