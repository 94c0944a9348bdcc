#include "policy/rules/mcp_rules.h"

#define COMPARED_BYTES_PER_STEP 4

static bool server_covers(const struct mcp_server *server, const struct target *target,
                          struct match_budget *budget)
{
    return rule_set_find(&server->where, VERDICT_DENY, target, budget) != NULL;
}

bool mcp_covers(const struct mcp_rules *rules, const struct target *target,
                struct match_budget *budget)
{
    for (size_t i = 0; i < rules->count; i++) {
        if (server_covers(&rules->servers[i], target, budget))
            return true;
    }
    return false;
}

/* Rules take a tunnel for any request at all to its host and port. */
static struct target anywhere_on_host(const struct target *target)
{
    return (struct target){SPAN("CONNECT"), SCHEME_TCP, target->host, target->port};
}

bool mcp_covers_host(const struct mcp_rules *rules, const struct target *target,
                     struct match_budget *budget)
{
    struct target anywhere = anywhere_on_host(target);
    return mcp_covers(rules, &anywhere, budget);
}

static bool is_open_ended(const struct mcp_server *server)
{
    struct span path = server->rule->path.text;
    return path.len == 0 || span_ends_with(path, SPAN("/**"));
}

/*
 * Marks the entries of every server that the URL may belong to. An entry for a whole host or tree
 * does not say whose URL it is, so the narrower entries inside it count too.
 */
static void mark_servers(bool *marks, const struct mcp_rules *rules, const struct target *target,
                         struct match_budget *budget)
{
    AUTO_FREE const struct path **trees = NULL;
    size_t tree_count = 0;
    bool is_named = false;
    for (size_t i = 0; i < rules->count; i++) {
        const struct mcp_server *server = &rules->servers[i];
        if (!server_covers(server, target, budget))
            continue;
        marks[i] = true;
        if (is_open_ended(server))
            *APPEND(trees, tree_count) = &server->rule->path;
        else
            is_named = true;
    }

    struct target anywhere = anywhere_on_host(target);
    for (size_t i = 0; !is_named && i < rules->count; i++) {
        const struct mcp_server *server = &rules->servers[i];
        bool may_own = marks[i] || tree_count == 0;
        for (size_t j = 0; !may_own && j < tree_count; j++)
            may_own =
                !match_budget_spend(budget, 1 + trees[j]->text.len / COMPARED_BYTES_PER_STEP) ||
                path_overlaps(trees[j], &server->rule->path);
        marks[i] = marks[i] || (may_own && server_covers(server, &anywhere, budget));
    }
}

const struct mcp_server **mcp_find(const struct mcp_rules *rules, const struct target *target,
                                   struct span stream, struct match_budget *budget)
{
    AUTO_FREE bool *marks = mem_array(rules->count + 1, sizeof *marks);
    struct target owner = *target;
    owner.path = span_starts_with(stream, SPAN("/")) ? stream : target->path;
    mark_servers(marks, rules, &owner, budget);

    const struct mcp_server **found = mem_array(rules->count + 1, sizeof(struct mcp_server *));
    size_t count = 0;
    for (size_t i = 0; i < rules->count; i++) {
        if (marks[i] || (stream.len && server_covers(&rules->servers[i], target, budget)))
            found[count++] = &rules->servers[i];
    }
    return found;
}

bool mcp_is_plain_name(struct span tool)
{
    return tool.len && tool.len <= MCP_NAME_MAX && span_all(tool, ascii_is_printable) &&
           span_trim(tool).len == tool.len;
}

/* A loose match may hold a call for approval, but only a strict one grants it. */
static bool is_granted(const struct mcp_server *server, struct span tool)
{
    return glob_find(&server->tools[VERDICT_ASK], tool, MATCH_STRICT) ||
           glob_find(&server->tools[VERDICT_ALLOW], tool, MATCH_STRICT);
}

static struct mcp_judgement judge_one(const struct mcp_server *server, struct span tool)
{
    static const enum verdict order[] = {VERDICT_DENY, VERDICT_ASK, VERDICT_ALLOW};
    for (size_t i = 0; mcp_is_plain_name(tool) && i < COUNT_OF(order); i++) {
        const char *glob = glob_find(&server->tools[order[i]], tool,
                                     order[i] == VERDICT_ALLOW ? MATCH_STRICT : MATCH_LOOSE);
        if (glob && (order[i] == VERDICT_DENY || is_granted(server, tool)))
            return (struct mcp_judgement){order[i], server, glob};
    }
    return (struct mcp_judgement){VERDICT_NOT_ALLOWED, server};
}

struct mcp_judgement mcp_judge(const struct mcp_server *const *servers, struct span tool)
{
    struct mcp_judgement strictest = {VERDICT_ALLOW};
    for (; *servers; servers++) {
        struct mcp_judgement judgement = judge_one(*servers, tool);
        if (!strictest.server || judgement.verdict > strictest.verdict)
            strictest = judgement;
    }
    return strictest;
}

void mcp_explain(struct buf *out, const struct mcp_rules *rules, const struct target *target)
{
    AUTO_FREE const struct mcp_server **found = mcp_find(rules, target, SPAN(""), UNLIMITED_BUDGET);
    const char *first = mcp_covers(rules, target, UNLIMITED_BUDGET) ? "" : "if it calls a tool: ";
    for (size_t i = 0; found[i]; i++) {
        const struct mcp_server *server = found[i];
        buf_printf(out, "%s`%s` allows ", i ? ". Also " : first, server->rule->text);
        glob_format(out, &server->tools[VERDICT_ALLOW]);
        buf_add_text(out, "; asks for ");
        glob_format(out, &server->tools[VERDICT_ASK]);
        buf_add_text(out, "; denies ");
        glob_format(out, &server->tools[VERDICT_DENY]);
    }
}

void mcp_free(struct mcp_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        rule_set_free(&rules->servers[i].where);
        for (size_t verdict = 0; verdict < VERDICT_COUNT; verdict++)
            strlist_free(&rules->servers[i].tools[verdict]);
    }
    mem_free(rules->servers);
}
