#include "proxy/inspect/mcp/tool_list.h"

#include "policy/rules/mcp_rules.h"
#include "proxy/json/jtext.h"

static void read_tool(struct listing *listing, struct span tool)
{
    size_t start = buf_len(&listing->names);
    struct span name;
    if (jtext_member(tool, "name", &name))
        jtext_add_string(&listing->names, name);
    if (!mcp_is_plain_name(span_skip(buf_span(&listing->names), start)))
        buf_truncate(&listing->names, start);
    *APPEND(listing->tools, listing->count) =
        (struct inspect_item){MCP_LISTED, .name.len = buf_len(&listing->names) - start};
}

static const char *read_message(struct listing *listing, struct span message)
{
    struct span result;
    struct span tools;
    if (!jtext_member(message, "result", &result) || !jtext_member(result, "tools", &tools))
        return "its list of tools is under a misspelt key";
    if (!jtext_is(tools, '[') || !jtext_take(&(struct span){tools.ptr + 1, tools.len - 1}).len)
        return NULL;

    *APPEND(listing->arrays, listing->array_count) = tools;
    for (struct span cursor = jtext_inside(tools), tool; (tool = jtext_take(&cursor)).len;) {
        if (listing->count == MESSAGE_ITEMS_MAX)
            return "it lists more than 10000 tools";
        read_tool(listing, tool);
    }
    return NULL;
}

const char *listing_read(struct listing *listing, struct span text)
{
    span_take_prefix(&text, SPAN("\ufeff"));
    const char *why = jtext_check(text);
    /* Events need not be JSON, and nothing else that a server says is this check's affair. */
    if (why)
        return span_search(text, SPAN("\"tools\"")) < text.len ? why : NULL;

    struct span cursor = jtext_take(&text);
    if (jtext_is(cursor, '['))
        cursor = jtext_inside(cursor);
    for (struct span message; !why && (message = jtext_take(&cursor)).len;)
        why = read_message(listing, message);

    struct span names = buf_span(&listing->names);
    for (size_t i = 0; i < listing->count; i++)
        listing->tools[i].name = span_take(&names, listing->tools[i].name.len);
    return why;
}

void listing_add_allowed(struct buf *out, const struct listing *listing, struct span text,
                         const struct inspect_result *results)
{
    for (size_t i = 0; i < listing->array_count; i++) {
        struct span cursor = jtext_inside(listing->arrays[i]);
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

void listing_free(struct listing *listing)
{
    mem_free(listing->tools);
    mem_free(listing->arrays);
    buf_free(&listing->names);
    *listing = (struct listing){0};
}
