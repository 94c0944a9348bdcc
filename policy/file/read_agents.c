/* `agents` and `roles`. */
#include "common/spelling.h"
#include "policy/file/load.h"
#include "policy/file/sections.h"

#define RULES_EXAMPLE "[\"GET api.example.com/v1/**\"]"

/* Conflicts between parts that are each valid. */

/* A rule on a whole host stops the tunnel too. Only a rule that must look inside is bypassed. */
static bool looks_inside(const struct rule *rule)
{
    return rule->scheme != SCHEME_TCP &&
           (rule->names_scheme || rule->methods[0] || rule->path.text.len);
}

static const struct rule_entry *find_bypassed(const struct rule_index *index,
                                              const struct rule *tunnel, enum strictness strictness)
{
    AUTO_RULE_CURSOR struct rule_cursor cursor = rule_index_search_overlaps(index, &tunnel->host);
    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
        const struct rule *rule = entry->rule;
        if ((strictness == MATCH_STRICT || looks_inside(rule)) &&
            rule_matches_port(rule, tunnel->port, strictness) &&
            host_pattern_may_share_server(&rule->host, &tunnel->host))
            return entry;
    }
    return NULL;
}

/* P2, P3: Postern cannot see into a tunnel, so none may lead to a host with finer controls. */
static bool check_tunnel(const struct policy *policy, const struct agent *agent,
                         const struct rule *tunnel, enum verdict verdict, struct error *err)
{
    const struct rule_entry *entry = find_bypassed(&policy->credential_hosts, tunnel, MATCH_STRICT);
    if (entry)
        return FAIL(err,
                    "\"%s\" would bypass the checks on the hosts of the credential "
                    "\"%s\"; allow the host without tcp://, or name another host or port",
                    tunnel->text, ((const struct credential *)entry->owner)->name);
    for (enum verdict stronger = verdict + 1; stronger < VERDICT_COUNT; stronger++) {
        entry = find_bypassed(&agent->rules.items[stronger].index, tunnel, MATCH_LOOSE);
        if (entry)
            return FAIL(err,
                        "\"%s\" would bypass the %s rule \"%s\", because Postern cannot see "
                        "inside a tunnel; remove one, or give them different ports",
                        tunnel->text, verdict_name(stronger), entry->rule->text);
    }
    return true;
}

bool policy_check_tunnel(const struct policy *policy, const struct agent *agent,
                         const struct rule *rule, enum verdict verdict, struct error *err)
{
    return rule->scheme != SCHEME_TCP || (check_tunnel(policy, agent, rule, verdict, err) &&
                                          inspection_check_tunnel(agent, rule, err));
}

/* Fails if the agent has another credential that adds the same header to some request. */
static bool check_additions(const struct agent *agent, const struct credential *credential,
                            struct error *err)
{
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; credential->add.name && i < hosts->count; i++) {
        AUTO_RULE_CURSOR struct rule_cursor cursor =
            rule_index_search_overlaps(&agent->additions, &hosts->rules[i]->host);
        for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
            const struct credential *other = entry->owner;
            if (span_equal_nocase(span_of(other->add.name), span_of(credential->add.name)) &&
                rule_overlaps(hosts->rules[i], entry->rule))
                return FAIL(err,
                            "the credentials \"%s\" and \"%s\" both add the header %s to the same "
                            "requests; grant only one, or give them hosts that do not overlap",
                            other->name, credential->name, other->add.name);
        }
    }
    return true;
}

static bool may_lack_host(const struct rule *rule)
{
    const struct host *host = &rule->host.base;
    return rule->host.reach == HOST_EXACT && !host->is_address && !strchr(host->name, '.') &&
           strcmp(host->name, "localhost") != 0 && rule->path.text.len && !rule->names_scheme &&
           !rule->names_port;
}

/*
 * A deny or ask rule such as v1/admin names the host v1, and so stops nothing. It is an error
 * unless `network` or an allow rule knows that name: the agent's, or any agent's if `agent` is
 * NULL.
 */
static bool check_host_is_known(const struct policy *policy, const struct agent *agent,
                                const struct rule *rule, struct error *err)
{
    const struct host *host = &rule->host.base;
    if (!may_lack_host(rule) || policy_is_private(policy, host) ||
        policy_pin(policy, host, scheme_default_port(SCHEME_HTTPS)) ||
        policy_pin(policy, host, scheme_default_port(SCHEME_HTTP)))
        return true;
    for (size_t i = 0; i < (agent ? 1 : policy->agent_count); i++) {
        const struct rule_set *rules = &(agent ?: policy->agents[i])->rules;
        if (host_index_get(&rules->items[VERDICT_ALLOW].index.groups_by_host, &rule->host))
            return true;
    }
    return FAIL(err,
                "\"%s\" names the host %s, which no allow rule does; start the rule "
                "with its host, or with */ for any, or put https:// first if %s is the host",
                rule->text, host->name, host->name);
}

/*
 * P3: a deny or ask rule that ends like /admin.* is a valid glob, but may be meant as a regular
 * expression. This adds a rule for /admin and all below, and a notice unless `policy` is NULL.
 */
static bool widen_regex(struct policy *policy, struct rule_set *rules, enum verdict verdict,
                        const struct rule *rule, struct error *err)
{
    if (!rule_ends_like_regex(rule))
        return true;
    int stem = (int)(strlen(rule->text) - strlen(".*"));
    AUTO_FREE char *below = mem_format("%.*s/**", stem, rule->text);
    if (policy)
        policy_notice(
            policy,
            "the rule \"%.200s\" is not a regular expression, and is read as itself and "
            "all below; write %.200s for all below, or end it in %%2E* if only the dot is meant",
            rule->text, below);
    return rule_set_add(rules, verdict, span_of(below), err) != NULL;
}

/* Agents. */

static bool read_rule(struct policy_reader *reader, const struct node *node,
                      const struct agent_part *part, enum verdict verdict, struct error *err)
{
    struct agent *agent = part->agent;
    struct rule *rule = rule_set_add(&agent->rules, verdict, node->text, err);
    TRY(rule);
    rule->is_from_preset = reader->file.service != NULL;
    if (verdict == VERDICT_ALLOW && !part->is_idle && rule_may_lack_scheme(rule))
        policy_notice(reader->policy, RULE_LACKS_SCHEME, rule->text);
    if (verdict != VERDICT_ALLOW && !reader->file.service)
        TRY(widen_regex(part->is_idle ? NULL : reader->policy, &agent->rules, verdict, rule, err));
    return rule->scheme != SCHEME_TCP || verdict == VERDICT_DENY ||
           check_tunnel(reader->policy, agent, rule, verdict, err);
}

static KEY_READER(read_deny)
{
    return read_rule(reader, node, into, VERDICT_DENY, err);
}

static KEY_READER(read_ask)
{
    return read_rule(reader, node, into, VERDICT_ASK, err);
}

static KEY_READER(read_allow)
{
    return read_rule(reader, node, into, VERDICT_ALLOW, err);
}

static KEY_READER(read_unlisted)
{
    struct agent *agent = ((struct agent_part *)into)->agent;
    agent->rules.asks_rest = span_equal_nocase(node->text, SPAN("ask"));
    return agent->rules.asks_rest || span_equal_nocase(node->text, SPAN("deny")) ||
           FAIL(err, "\"unlisted\" is deny or ask; write one of those");
}

static bool refuse_unknown_credential(const struct policy_reader *reader, struct span name,
                                      struct error *err)
{
    const struct policy *policy = reader->policy;
    struct spelling_guess guess = {.typed = name};
    /* Guessing takes time, and is wasted on an error that will not be shown. */
    bool is_shown = reader->diagnostics->kept_count < DIAGNOSTICS_KEPT_MAX;
    for (size_t i = 0; is_shown && i < policy->credential_count; i++)
        spelling_offer(&guess, policy->credentials[i]->name);
    if (guess.best)
        return FAIL(err, "there is no credential \"%.*s\"; did you mean \"%s\"?", NAME_ARGS(name),
                    guess.best);
    return FAIL(err,
                "there is no credential \"%.*s\"; define it under \"credentials\" at the top "
                "level",
                NAME_ARGS(name));
}

static void notice_absence(struct policy *policy, const struct credential *credential)
{
    AUTO_BUF struct buf sources = {0};
    for (size_t i = 0; i < credential->listed_count; i++)
        buf_printf(&sources, "%s%s", i ? " or " : "", credential->listed[i].where);
    AUTO_FREE char *login = credential->login_command
                                ? mem_format("; log in with `%s`", credential->login_command)
                                : NULL;
    policy_notice(policy, "%s has no key in %s, so only what is public can be reached%s",
                  credential->name, buf_text(&sources), login ?: "");
}

static KEY_READER(read_grant)
{
    const struct agent_part *part = into;
    struct agent *agent = part->agent;
    const struct credential *credential = policy_credential(reader->policy, node->text);
    /* A preset's credential comes only with its service, whichever agent is read first. */
    if (credential && credential->service &&
        !strlist_has_span(&agent->services, span_of(credential->service)))
        return FAIL(err, "\"%s\" belongs to a preset; name %s under this agent's \"services\"",
                    credential->name, credential->service);
    if (!credential)
        return part->has_unread_services || refuse_unknown_credential(reader, node->text, err);
    if (credential->is_absent && !part->is_idle)
        notice_absence(reader->policy, credential);
    if (credential->is_absent)
        table_put(&agent->absent, node->text, (void *)credential);
    if (credential->is_absent || agent_credential(agent, node->text))
        return true;

    TRY(check_additions(agent, credential, err));
    *APPEND(agent->credentials, agent->credential_count) = credential;
    table_put(&agent->granted, node->text, (void *)credential);
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; credential->add.name && i < hosts->count; i++)
        rule_index_add(&agent->additions, hosts->rules[i], credential);
    return exports_grant(agent, &credential->exports, credential, err);
}

static struct export_target export_target_of(const struct agent_part *part)
{
    return (struct export_target){&part->agent->exports,
                                  .registry = part->has_registry ? &part->registry : NULL};
}

static KEY_READER(read_variables)
{
    struct export_target target = export_target_of(into);
    exports_read(reader, &target, EXPORT_VARIABLE, node);
    return true;
}

static KEY_READER(read_files)
{
    struct export_target target = export_target_of(into);
    exports_read(reader, &target, EXPORT_FILE, node);
    return true;
}

/* Stronger rules come first, so that each tunnel is checked against them. */
static const struct key_spec agent_keys[] = {
    {"sandbox", section_sandbox, SHAPE_MAP, "{workspace: read}"},
    {"services", section_service, SHAPE_TEXTS, "[github]"},
    {"credentials", read_grant, SHAPE_TEXTS, "[NAME]"},
    {"deny", read_deny, SHAPE_TEXTS, RULES_EXAMPLE},
    {"ask", read_ask, SHAPE_TEXTS, RULES_EXAMPLE},
    {"allow", read_allow, SHAPE_TEXTS, RULES_EXAMPLE},
    {"unlisted", read_unlisted, SHAPE_TEXT, "ask"},
    {"registry", section_registry, SHAPE_MAP, "{command: [npm, config, get, registry]}"},
    {"variables", read_variables, SHAPE_MAP, "{TOOL_TELEMETRY: \"0\"}"},
    {"files", read_files, SHAPE_MAP, "{.toolrc: \"telemetry=off\"}"},
    {"mcp", section_mcp, SHAPE_TEXTS_OR_MAPS, MCP_EXAMPLE},
    {"git", section_git, SHAPE_TEXTS_OR_MAPS, GIT_EXAMPLE},
    {"scan", section_scan, SHAPE_MAP, "{requests: block, responses: log}"},
    {0},
};

struct agent *agent_add(struct policy *policy, const char *name)
{
    struct agent *agent = NEW(struct agent);
    agent->name = mem_strdup(name);
    agent->rules = (struct rule_set){RULE_SET_AGENT, agent->name};
    *APPEND(policy->agents, policy->agent_count) = agent;
    table_put(&policy->agents_by_name, span_of(name), agent);
    return agent;
}

static void read_keys(struct policy_reader *reader, const struct node *map, struct agent_part *part)
{
    reader_keys(reader, map, agent_keys, part);
    /* Even with no entry, the key means that other repositories take no push. */
    part->agent->git.is_present |= node_get(map, "git") != NULL;
}

void agent_read_part(struct policy_reader *reader, struct agent *agent, const struct node *map)
{
    read_keys(reader, map, &(struct agent_part){agent});
}

bool agent_check_whole(const struct policy *policy, const struct agent *agent, struct error *err)
{
    for (enum verdict verdict = VERDICT_ALLOW; verdict <= VERDICT_ASK; verdict++) {
        const struct rule_list *list = &agent->rules.items[verdict];
        for (size_t i = 0; i < list->count; i++)
            TRY(policy_check_tunnel(policy, agent, list->rules[i], verdict, err));
    }
    for (enum verdict verdict = VERDICT_ASK; verdict < VERDICT_COUNT; verdict++) {
        const struct rule_list *list = &agent->rules.items[verdict];
        for (size_t i = 0; i < list->count; i++)
            TRY(check_host_is_known(policy, agent, list->rules[i], err));
    }
    for (size_t i = 0; i < agent->sandbox.env.count; i++)
        TRY(sandbox_check_variable(policy, agent, span_of(agent->sandbox.env.items[i]), err));
    return true;
}

static void read_agent(struct policy_reader *reader, const char *name, const struct node *map)
{
    const struct load_options *options = reader->options;
    bool runs = string_equal(reader->running_agent, name);
    struct agent_part part = {agent_add(reader->policy, name),
                              .is_idle = (options->run || options->skips_services) && !runs};
    struct error cause;
    read_keys(reader, map, &part);
    if (reader_error_count(reader) == 0 && !agent_check_whole(reader->policy, part.agent, &cause))
        reader_report(reader, map, "%s", cause.text);
}

KEY_READER(section_agents)
{
    if (reader->options->run)
        reader->running_agent = run_agent_name(reader->options->run, node);
    reader_named(reader, node, "agent", read_agent);
    reader->running_agent = NULL;
    return true;
}

/* Roles. A role only narrows what an agent may do, so its tunnels bypass nothing. */

static bool read_restriction(struct policy_reader *reader, const struct node *node,
                             struct rule_set *rules, enum verdict verdict, struct error *err)
{
    const struct rule *rule = rule_set_add(rules, verdict, node->text, err);
    TRY(rule);
    return widen_regex(reader->policy, rules, verdict, rule, err) &&
           check_host_is_known(reader->policy, NULL, rule, err);
}

static KEY_READER(read_role_deny)
{
    return read_restriction(reader, node, into, VERDICT_DENY, err);
}

static KEY_READER(read_role_ask)
{
    return read_restriction(reader, node, into, VERDICT_ASK, err);
}

static KEY_READER(read_role_allow)
{
    return rule_set_add(into, VERDICT_ALLOW, node->text, err) != NULL;
}

static void read_role(struct policy_reader *reader, const char *name, const struct node *map)
{
    static const struct key_spec keys[] = {
        {"deny", read_role_deny, SHAPE_TEXTS, RULES_EXAMPLE},
        {"ask", read_role_ask, SHAPE_TEXTS, RULES_EXAMPLE},
        {"allow", read_role_allow, SHAPE_TEXTS, RULES_EXAMPLE},
        {0},
    };
    struct policy *policy = reader->policy;
    struct role *role = NEW(struct role);
    role->name = mem_strdup(name);
    role->rules = (struct rule_set){RULE_SET_ROLE, role->name};
    *APPEND(policy->roles, policy->role_count) = role;
    table_put(&policy->roles_by_name, span_of(name), role);
    /* An `allow:` whose last entry was commented out must not come to allow everything. */
    role->rules.allows_rest = !node_get(map, "allow");
    reader_keys(reader, map, keys, &role->rules);
}

KEY_READER(section_roles)
{
    reader_named(reader, node, "role", read_role);
    return true;
}
