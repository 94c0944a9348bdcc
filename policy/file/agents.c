/* `agents:`. */
#include "policy/file/agents.h"

#include "common/spelling.h"
#include "policy/file/conflicts.h"
#include "policy/file/handouts.h"

static bool read_rule(struct reader *reader, const struct node *node, const struct agent_part *part,
                      enum verdict verdict, struct error *err)
{
    struct agent *agent = part->agent;
    struct rule *rule = rule_set_add(&agent->rules, verdict, node->text, err);
    TRY(rule);
    rule->is_from_preset = reader->service != NULL;
    if (verdict != VERDICT_ALLOW && !reader->service)
        TRY(conflicts_widen_regex(part->is_bystander ? NULL : reader->policy, &agent->rules,
                                  verdict, rule, err));
    return rule->scheme != SCHEME_TCP || verdict == VERDICT_DENY ||
           conflicts_check_tunnel(reader->policy, agent, rule, verdict, err);
}

static bool read_deny(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    return read_rule(reader, node, into, VERDICT_DENY, err);
}

static bool read_ask(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    return read_rule(reader, node, into, VERDICT_ASK, err);
}

static bool read_allow(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    return read_rule(reader, node, into, VERDICT_ALLOW, err);
}

static bool refuse_unknown(const struct reader *reader, struct span name, struct error *err)
{
    const struct policy *policy = reader->policy;
    struct spelling_guess guess = {.typed = name};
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

bool agents_hand_out(struct agent *agent, const struct exports *exports,
                     const struct credential *credential, struct error *err)
{
    for (size_t i = 0; i < exports->count; i++) {
        struct export export = exports->items[i];
        export.credential = credential;
        TRY(exports_add(&agent->exports, &export, err));
        table_put(&agent->handed, span_of(credential->name), (void *)credential);
    }
    return true;
}

static void notice_absence(struct policy *policy, const struct credential *credential)
{
    AUTO_BUF struct buf sources = {0};
    for (size_t i = 0; i < credential->listed_count; i++)
        buf_printf(&sources, "%s%s", i ? " or " : "", credential->listed[i].where);
    policy_notice(policy, "%s has no key in %s, so only what is public can be reached",
                  credential->name, buf_text(&sources));
}

static bool read_grant(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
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
        return part->has_unread_services || refuse_unknown(reader, node->text, err);
    if (credential->is_absent && !part->is_bystander)
        notice_absence(reader->policy, credential);
    if (credential->is_absent)
        table_put(&agent->absent, node->text, (void *)credential);
    if (credential->is_absent || agent_credential(agent, node->text))
        return true;

    TRY(conflicts_check_grant(agent, credential, err));
    *APPEND(agent->credentials, agent->credential_count) = credential;
    table_put(&agent->granted, node->text, (void *)credential);
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; credential->add.name && i < hosts->count; i++)
        rule_index_add(&agent->additions, hosts->rules[i], credential);
    return agents_hand_out(agent, &credential->exports, credential, err);
}

static bool read_sandbox(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    const struct agent_part *part = into;
    return section_sandbox(reader, node, &part->agent->sandbox, err);
}

static bool read_handouts(struct reader *reader, const struct node *node,
                          const struct agent_part *part, enum export_kind kind)
{
    const struct handing handing = {&part->agent->exports,
                                    .registry = part->has_registry ? &part->registry : NULL};
    handing_map(&handing, reader, kind, node);
    return true;
}

static bool read_variables(struct reader *reader, const struct node *node, void *into,
                           struct error *err)
{
    (void)err;
    return read_handouts(reader, node, into, EXPORT_VARIABLE);
}

static bool read_files(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    (void)err;
    return read_handouts(reader, node, into, EXPORT_FILE);
}

/* Stronger rules come first, so that each tunnel is checked against them. */
static const struct key agent_keys[] = {
    {"sandbox", read_sandbox, SHAPE_MAP, "{workspace: read}"},
    {"services", section_service, SHAPE_TEXTS, "[github]"},
    {"credentials", read_grant, SHAPE_TEXTS, "[NAME]"},
    {"deny", read_deny, SHAPE_TEXTS, RULES_EXAMPLE},
    {"ask", read_ask, SHAPE_TEXTS, RULES_EXAMPLE},
    {"allow", read_allow, SHAPE_TEXTS, RULES_EXAMPLE},
    {"registry", section_registry, SHAPE_MAP, "{command: [npm, config, get, registry]}"},
    {"variables", read_variables, SHAPE_MAP, "{TOOL_TELEMETRY: \"0\"}"},
    {"files", read_files, SHAPE_MAP, "{.toolrc: \"telemetry=off\"}"},
    {"mcp", section_mcp, SHAPE_TEXTS_OR_MAPS, MCP_EXAMPLE},
    {"git", section_git, SHAPE_TEXTS_OR_MAPS, GIT_EXAMPLE},
    {"scan", section_scan, SHAPE_MAP, "{requests: block, responses: log}"},
    {0},
};

struct agent *agents_add(struct policy *policy, const char *name)
{
    struct agent *agent = NEW(struct agent);
    agent->name = mem_strdup(name);
    agent->rules = (struct rule_set){RULE_SET_AGENT, agent->name};
    *APPEND(policy->agents, policy->agent_count) = agent;
    table_put(&policy->agents_by_name, span_of(name), agent);
    return agent;
}

static void read_keys(struct reader *reader, const struct node *map, struct agent_part *part)
{
    reader_keys(reader, map, agent_keys, part);
    /* Even with no entry, the key means that other repositories take no push. */
    part->agent->git.is_present |= node_get(map, "git") != NULL;
}

void agents_read_part(struct reader *reader, struct agent *agent, const struct node *map)
{
    read_keys(reader, map, &(struct agent_part){agent});
}

static bool check_tunnel(const struct policy *policy, const struct agent *agent,
                         const struct rule *tunnel, enum verdict verdict, struct error *err)
{
    return conflicts_check_tunnel(policy, agent, tunnel, verdict, err) &&
           section_mcp_check_tunnel(agent, tunnel, err) &&
           section_git_check_tunnel(agent, tunnel, err);
}

bool agents_check_whole(const struct policy *policy, const struct agent *agent, struct error *err)
{
    for (enum verdict verdict = VERDICT_ALLOW; verdict <= VERDICT_ASK; verdict++) {
        const struct rule_list *list = &agent->rules.items[verdict];
        for (size_t i = 0; i < list->count; i++)
            TRY(list->rules[i]->scheme != SCHEME_TCP ||
                check_tunnel(policy, agent, list->rules[i], verdict, err));
    }
    for (enum verdict verdict = VERDICT_ASK; verdict < VERDICT_COUNT; verdict++) {
        const struct rule_list *list = &agent->rules.items[verdict];
        for (size_t i = 0; i < list->count; i++)
            TRY(conflicts_check_host(policy, agent, list->rules[i], err));
    }
    for (size_t i = 0; i < agent->sandbox.env.count; i++)
        TRY(sandbox_check_passing(policy, agent, span_of(agent->sandbox.env.items[i]), err));
    return true;
}

static void read_agent(struct reader *reader, const char *name, const struct node *map)
{
    const struct load_terms *terms = reader->terms;
    struct agent_part part = {
        agents_add(reader->policy, name),
        .is_bystander = terms->is_for_run && !span_equal(span_of(terms->agent), span_of(name)),
    };
    struct error err;
    read_keys(reader, map, &part);
    if (reader->diagnostics->total == 0 && !agents_check_whole(reader->policy, part.agent, &err))
        diagnostics_add(reader->diagnostics, map->at, "%s", err.text);
}

bool section_agents(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)into, (void)err;
    struct load_terms terms = *reader->terms;
    struct reader inner = *reader;
    if (terms.takes_sole_agent && node->count == 1)
        terms.agent = node->entries[0].key->text.ptr;
    inner.terms = &terms;
    reader_named(&inner, node, "agent", read_agent);
    return true;
}
