/* An entry of an agent's `mcp:`. */
#include "policy/file/agents.h"

static bool read_server(struct reader *reader, const struct node *node, void *into,
                        struct error *err)
{
    (void)reader;
    struct mcp_server *server = into;
    server->rule = rule_set_add(&server->where, VERDICT_DENY, node->text, err);
    TRY(server->rule);
    /* Calls come by POST, but a list of tools can come by GET. */
    server->rule->methods[0] = '\0';
    return server->rule->scheme != SCHEME_TCP ||
           FAIL(err, "Postern cannot see calls inside a tunnel; name the server without tcp://");
}

static bool add_tool(struct strlist *tools, struct span name, enum rule_use use, struct error *err)
{
    TRY(glob_add(tools, name, use, err));
    return mcp_is_plain_name(name) ||
           FAIL(err, "only a tool whose name is printable ASCII can be called; remove this one");
}

static bool read_tool(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    return add_tool(into, node->text, RULE_GRANTS, err);
}

/* A mistake in `deny` or `ask` would let calls through, with nothing to show for it. */
static bool read_limited_tool(struct reader *reader, const struct node *node, void *into,
                              struct error *err)
{
    (void)reader;
    TRY(add_tool(into, node->text, RULE_RESTRICTS, err));
    if (span_starts_with(node->text, SPAN("mcp__")))
        return FAIL(err, "mcp__SERVER__TOOL is a client's own name for a tool; write only TOOL, or "
                         "start with mcp?_ if the server itself lists that name");
    return (!span_contains(node->text, ',') && !span_contains(node->text, ' ')) ||
           FAIL(err, "this is read as one tool's name; write one entry for each tool, or ? for a "
                     "comma or a space in a name");
}

#define TOOLS(verdict) .offset = offsetof(struct mcp_server, tools[verdict])

static const struct key server_keys[] = {
    {"server", read_server, SHAPE_TEXT, "mcp.example.com/mcp", .is_required = true},
    {"allow", read_tool, SHAPE_TEXTS, "[\"get_*\"]", TOOLS(VERDICT_ALLOW)},
    {"ask", read_limited_tool, SHAPE_TEXTS, "[\"create_*\"]", TOOLS(VERDICT_ASK)},
    {"deny", read_limited_tool, SHAPE_TEXTS, "[\"delete_*\"]", TOOLS(VERDICT_DENY)},
    {0},
};

bool section_mcp(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    struct mcp_rules *rules = &((struct agent_part *)into)->agent->mcp;
    if (node->kind != NODE_MAP)
        return FAIL(err, "an entry of \"mcp\" is a map; write it like mcp: " MCP_EXAMPLE);
    reader_keys(reader, node, server_keys, APPEND(rules->servers, rules->count));
    return true;
}

bool section_mcp_check_tunnel(const struct agent *agent, const struct rule *tunnel,
                              struct error *err)
{
    for (size_t i = 0; i < agent->mcp.count; i++) {
        const struct rule *rule = agent->mcp.servers[i].rule;
        if (rule && rule_matches_port(rule, tunnel->port, MATCH_LOOSE) &&
            host_pattern_overlaps(&rule->host, &tunnel->host))
            return FAIL(err,
                        "\"%s\" would get round the mcp rules of \"%s\", because Postern cannot "
                        "see inside a tunnel; remove one, or give them different ports",
                        tunnel->text, rule->text);
    }
    return true;
}
