#include "policy/file/conflicts.h"

/* A rule on a whole host stops the tunnel too. Only one that must look inside is got round. */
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
            host_pattern_overlaps(&rule->host, &tunnel->host))
            return entry;
    }
    return NULL;
}

bool conflicts_check_tunnel(const struct policy *policy, const struct agent *agent,
                            const struct rule *tunnel, enum verdict verdict, struct error *err)
{
    const struct rule_entry *entry = find_bypassed(&policy->credential_hosts, tunnel, MATCH_STRICT);
    if (entry)
        return FAIL(err,
                    "\"%s\" would get round the checks on the hosts of the credential "
                    "\"%s\"; allow the host without tcp://, or name another host or port",
                    tunnel->text, ((const struct credential *)entry->owner)->name);
    for (enum verdict stronger = verdict + 1; stronger < VERDICT_COUNT; stronger++) {
        entry = find_bypassed(&agent->rules.items[stronger].index, tunnel, MATCH_LOOSE);
        if (entry)
            return FAIL(err,
                        "\"%s\" would get round the %s rule \"%s\", because Postern cannot see "
                        "inside a tunnel; remove one, or give them different ports",
                        tunnel->text, verdict_name(stronger), entry->rule->text);
    }
    return true;
}

bool conflicts_check_grant(const struct agent *agent, const struct credential *credential,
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

bool conflicts_check_host(const struct policy *policy, const struct agent *agent,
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

bool conflicts_widen_regex(struct policy *policy, struct rule_set *rules, enum verdict verdict,
                           const struct rule *rule, struct error *err)
{
    if (!rule_ends_like_regex(rule))
        return true;
    int stem = (int)(strlen(rule->text) - strlen(".*"));
    AUTO_FREE char *below = mem_format("%.*s/**", stem, rule->text);
    if (policy)
        policy_notice(
            policy,
            "the rule \"%.200s\" is no regular expression, and is read as itself and all "
            "below; write %.200s for all below, or end it in %%2E* if only the dot is meant",
            rule->text, below);
    return rule_set_add(rules, verdict, span_of(below), err) != NULL;
}
