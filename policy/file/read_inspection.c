/* An agent's `mcp`, `git` and `scan`: the rules that look into bodies. */
#include "policy/file/sections.h"
#include "policy/regex.h"

static KEY_READER(read_server)
{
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

static KEY_READER(read_tool)
{
    return add_tool(into, node->text, RULE_GRANTS, err);
}

/* A name in `deny` or `ask` that can never match would let calls through unnoticed. */
static KEY_READER(read_limited_tool)
{
    TRY(add_tool(into, node->text, RULE_RESTRICTS, err));
    if (span_starts_with(node->text, SPAN("mcp__")))
        return FAIL(err, "mcp__SERVER__TOOL is a client's own name for a tool; write only TOOL, or "
                         "start with mcp?_ if the server itself lists that name");
    return (!span_contains(node->text, ',') && !span_contains(node->text, ' ')) ||
           FAIL(err, "this is read as one tool's name; write one entry for each tool, or ? for a "
                     "comma or a space in a name");
}

#define TOOLS(verdict) .offset = offsetof(struct mcp_server, tools[verdict])

static const struct key_spec server_keys[] = {
    {"server", read_server, SHAPE_TEXT, "mcp.example.com/mcp", .is_required = true},
    {"allow", read_tool, SHAPE_TEXTS, "[\"get_*\"]", TOOLS(VERDICT_ALLOW)},
    {"ask", read_limited_tool, SHAPE_TEXTS, "[\"create_*\"]", TOOLS(VERDICT_ASK)},
    {"deny", read_limited_tool, SHAPE_TEXTS, "[\"delete_*\"]", TOOLS(VERDICT_DENY)},
    {0},
};

KEY_READER(section_mcp)
{
    struct mcp_rules *rules = &((struct agent_part *)into)->agent->mcp;
    if (node->kind != NODE_MAP)
        return FAIL(err, "an entry of \"mcp\" is a map; write it like mcp: " MCP_EXAMPLE);
    reader_keys(reader, node, server_keys, APPEND(rules->servers, rules->count));
    return true;
}

/* Adds the repository's URL with .git and without. A final wildcard covers both. */
static bool add_urls(struct git_repo *repo, const char *scheme, struct span name, struct error *err)
{
    static const char *const endings[] = {"", ".git"};
    size_t count = span_ends_with(name, SPAN("*")) ? 1 : COUNT_OF(endings);
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *url =
            mem_format("%s%.*s%s/" GIT_PUSH_SERVICE, scheme, SPAN_ARGS(name), endings[i]);
        TRY(rule_set_add(&repo->where, VERDICT_ALLOW, span_of(url), err));
    }
    return true;
}

static KEY_READER(read_repo)
{
    struct git_repo *repo = into;
    struct span name = node->text;
    span_drop_suffix(&name, SPAN("/"));
    span_drop_suffix(&name, SPAN(".git"));
    AUTO_RULE struct rule *rule = rule_parse(name, err);
    TRY(rule);
    if (rule->methods[0] || rule->scheme == SCHEME_TCP || rule->path.text.len < 2)
        return FAIL(err, "a repository is HOST/PATH, as in its https URL; write it like "
                         "github.com/acme/site, or github.com/acme/* for several");
    repo->name = span_dup(node->text);
    return add_urls(repo, "", name, err) &&
           (rule->names_scheme || add_urls(repo, "http://", name, err));
}

static KEY_READER(read_ref)
{
    TRY(glob_add(&((struct git_repo *)into)->refs, node->text, RULE_GRANTS, err));
    if (span_ends_with(node->text, SPAN("/")))
        return FAIL(err, "\"%s\" can never match, because no ref ends in a slash; write %s*",
                    node->text.ptr, node->text.ptr);
    return span_starts_with(node->text, SPAN("refs/")) || node->text.ptr[0] == '*' ||
           FAIL(err,
                "\"%s\" can never match, because a ref's full name is checked; write "
                "refs/heads/%s",
                node->text.ptr, node->text.ptr);
}

static const struct key_spec repo_keys[] = {
    {"repo", read_repo, SHAPE_TEXT, "github.com/acme/site", .is_required = true},
    {"push", read_ref, SHAPE_TEXTS, "[\"refs/heads/agent/*\"]"},
    {"delete", reader_boolean, SHAPE_TEXT, "true", .offset = offsetof(struct git_repo, may_delete)},
    {0},
};

KEY_READER(section_git)
{
    struct git_rules *rules = &((struct agent_part *)into)->agent->git;
    if (node->kind != NODE_MAP)
        return FAIL(err, "an entry of \"git\" is a map; write it like git: " GIT_EXAMPLE);
    reader_keys(reader, node, repo_keys, APPEND(rules->repos, rules->count));
    return true;
}

bool inspection_check_tunnel(const struct agent *agent, const struct rule *tunnel,
                             struct error *err)
{
    for (size_t i = 0; i < agent->mcp.count; i++) {
        const struct rule *rule = agent->mcp.servers[i].rule;
        if (rule && rule_matches_port(rule, tunnel->port, MATCH_LOOSE) &&
            host_pattern_may_share_server(&rule->host, &tunnel->host))
            return FAIL(err,
                        "\"%s\" would bypass the mcp rules of \"%s\", because Postern cannot "
                        "see inside a tunnel; remove one, or give them different ports",
                        tunnel->text, rule->text);
    }
    /* On any port, since a push can go by SSH too. */
    for (size_t i = 0; i < agent->git.count; i++) {
        const struct git_repo *repo = &agent->git.repos[i];
        const struct rule_list *urls = &repo->where.items[VERDICT_ALLOW];
        if (urls->count && host_pattern_may_share_server(&urls->rules[0]->host, &tunnel->host))
            return FAIL(err,
                        "\"%s\" would bypass the git rules of \"%s\", because Postern cannot "
                        "see inside a tunnel; remove it, and push over https",
                        tunnel->text, repo->name);
    }
    return true;
}

static KEY_READER(read_mode)
{
    for (size_t i = 0; i < SCAN_MODE_COUNT; i++) {
        if (span_equal_nocase(node->text, span_of(scan_mode_names[i]))) {
            *(enum scan_mode *)into = (enum scan_mode)i;
            return true;
        }
    }
    return FAIL(err, "\"%.*s\" is not a scanning mode; write off, log or block",
                NAME_ARGS(node->text));
}

static bool add_pattern(struct scan_settings *settings, struct span name, const struct node *regex,
                        struct error *err)
{
    if (!policy_is_name(name))
        return FAIL(err, "this pattern's name is not valid; use letters, digits, '_', '-' and '.'");
    if (scan_is_built_in(name))
        return FAIL(err, "\"%.*s\" is a built-in pattern; choose another name", NAME_ARGS(name));
    if (regex->kind != NODE_TEXT)
        return FAIL(err, "pattern %.*s takes a regular expression; put it in single quotes",
                    NAME_ARGS(name));
    if (!regex_check(regex->text, err))
        return FAIL_WITHIN(err, "pattern %.*s", NAME_ARGS(name));
    *APPEND(settings->patterns, settings->pattern_count) =
        (struct own_pattern){span_dup(name), span_dup(regex->text)};
    return true;
}

static KEY_READER(read_patterns)
{
    struct scan_settings *settings = into;
    if (settings->pattern_count + node->count > SCAN_OWN_MAX)
        return FAIL(err, "there are more than %d patterns; join some with '|'", SCAN_OWN_MAX);
    for (size_t i = 0; i < node->count; i++) {
        const struct node_entry *entry = &node->entries[i];
        if (!add_pattern(settings, entry->key->text, entry->value, err))
            reader_report(reader, entry->value, "%s", err->text);
    }
    return true;
}

static const struct key_spec scan_keys[] = {
    {"requests", read_mode, SHAPE_TEXT, "block",
     .offset = offsetof(struct scan_settings, modes[SCAN_REQUESTS])},
    {"responses", read_mode, SHAPE_TEXT, "log",
     .offset = offsetof(struct scan_settings, modes[SCAN_RESPONSES])},
    {"patterns", read_patterns, SHAPE_MAP, "{ticket: 'ACME-\\d{6}'}"},
    {0},
};

KEY_READER(section_scan)
{
    struct scan_settings *settings = &((struct agent_part *)into)->agent->scan;
    if (reader_keys(reader, node, scan_keys, settings) && settings->pattern_count &&
        !node_get(node, "requests") && !node_get(node, "responses"))
        return FAIL(err, "nothing is scanned for these patterns; add requests: log, or block");
    return true;
}
