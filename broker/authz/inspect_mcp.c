/* Judges the tools that an agent calls, and those that a server lists. */
#include "broker/authz/inspection.h"
#include "broker/authz/judge.h"
#include "broker/session/session.h"

static bool applies(const struct request *request, struct span *terms)
{
    const struct mcp_rules *rules = &request->session->agent->mcp;
    if (mcp_covers(rules, &request->target, &judge_budget))
        return true;
    *terms = MCP_TERMS_OTHER_URL;
    return mcp_covers_host(rules, &request->target, &judge_budget);
}

static void *find_entries(const struct request *request, const struct inspect_item *last)
{
    return mcp_find(&request->session->agent->mcp, &request->target,
                    last->kind == MCP_STREAM ? last->name : SPAN(""), &judge_budget);
}

static void judge(const struct request *request, const void *entries,
                  const struct inspect_item *tool, struct decision *decision, struct buf *grounds)
{
    if (tool->kind == MCP_STREAM)
        return;
    const struct agent *agent = request->session->agent;
    struct mcp_judgement judgement = mcp_judge(entries, tool->name);

    if (judgement.verdict == VERDICT_ASK && tool->kind != MCP_LISTED)
        buf_printf(grounds, "mcp %s on %s: tool %.*s", judgement.server->rule->text,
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

static void record(struct audit *audit, const struct request *request,
                   const struct inspect_item *tool)
{
    audit_text(audit, "host", request->target.host.name);
    audit_span(audit, "tool", tool->name);
}

const struct inspector_judge check_mcp = {applies, judge, event, record, find_entries};
