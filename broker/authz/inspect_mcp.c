/* Judges the tools that an agent calls, and those that a server lists. */
#include "broker/authz/inspector.h"

static bool applies(const struct access_request *request, struct match_budget *budget,
                    struct buf *config)
{
    const struct mcp_rules *rules = &request->agent->mcp;
    if (mcp_covers(rules, &request->target, budget))
        return true;
    REQUIRE(mcp_covers_host(rules, &request->target, budget));
    buf_add(config, MCP_TERMS_OTHER_URL);
    return true;
}

static void *find_entries(const struct access_request *request, const struct inspect_item *last,
                          struct match_budget *budget)
{
    return mcp_find(&request->agent->mcp, &request->target,
                    last->kind == MCP_STREAM ? last->name : SPAN(""), budget);
}

static void judge(const struct access_request *request, const void *entries,
                  const struct inspect_item *tool, struct decision *decision, struct buf *ask)
{
    if (tool->kind == MCP_STREAM)
        return;
    const struct agent *agent = request->agent;
    struct mcp_judgement judgement = mcp_judge(entries, tool->name);

    decision->tool_rule = judgement.glob;
    if (judgement.verdict == VERDICT_ASK && tool->kind != MCP_LISTED)
        buf_printf(ask, "mcp %s on %s: tool %.*s", judgement.server->rule->text,
                   request->target.host.name, SPAN_ARGS(tool->name));
    else if (judgement.verdict == VERDICT_DENY)
        decision_refuse(decision, REFUSAL_DENIED, "the tool `%.*s` is denied to agent %s by `%s`",
                        SPAN_ARGS(tool->name), agent->name, judgement.glob);
    else if (judgement.verdict == VERDICT_NOT_ALLOWED && mcp_is_plain_name(tool->name))
        decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                        "the tool `%.*s` is not allowed for agent %s; the operator can add it to "
                        "`allow` under `mcp`",
                        SPAN_ARGS(tool->name), agent->name);
    else if (judgement.verdict == VERDICT_NOT_ALLOWED)
        decision_refuse(
            decision, REFUSAL_NOT_ALLOWED,
            "a tool's name must be 1 to %d printable ASCII characters, with no space at "
            "either end",
            MCP_NAME_MAX);
}

static const char *event(const struct inspect_item *tool)
{
    return tool->kind == MCP_LISTED || tool->kind == MCP_STREAM ? NULL : "mcp_call";
}

static void record(struct audit *audit, const struct access_request *request,
                   const struct inspect_item *tool)
{
    audit_text(audit, "host", request->target.host.name);
    audit_span(audit, "tool", tool->name);
}

const struct inspector_judge mcp_inspector_judge = {applies, find_entries, judge, event, record};
