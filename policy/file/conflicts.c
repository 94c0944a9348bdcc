#include "policy/file/conflicts.h"

/* A rule on a whole host stops the tunnel too. Only one that must look inside is got round. */
static bool looks_inside(const struct rule *rule)
{
    return rule->scheme != SCHEME_TCP &&
           (rule->names_scheme || rule->methods[0] || rule->path.text.len);
}

/* An index cannot list what lies under a wildcard, so for such a tunnel all must be tried. */
static bool may_name(const struct host_index *index, const struct rule *tunnel)
{
    struct host_cursor cursor = host_cursor_over(&tunnel->host);
    return tunnel->host.reach != HOST_EXACT || host_index_next(index, &cursor);
}

static const struct rule *find_bypassed(const struct rule_list *list, const struct rule *tunnel,
                                        enum strictness strictness)
{
    if (!may_name(&list->index.shelves, tunnel))
        return NULL;
    for (size_t i = 0; i < list->count; i++) {
        const struct rule *rule = list->rules[i];
        if ((strictness == MATCH_STRICT || looks_inside(rule)) &&
            rule_matches_port(rule, tunnel->port, strictness) &&
            host_pattern_overlaps(&rule->host, &tunnel->host))
            return rule;
    }
    return NULL;
}

bool conflicts_check_tunnel(const struct policy *policy, const struct agent *agent,
                            const struct rule *tunnel, enum verdict verdict, struct error *err)
{
    size_t count = may_name(&policy->credentials_by_host, tunnel) ? policy->credential_count : 0;
    for (size_t i = 0; i < count; i++) {
        const struct credential *credential = policy->credentials[i];
        if (find_bypassed(&credential->hosts.items[VERDICT_ALLOW], tunnel, MATCH_STRICT))
            return FAIL(err,
                        "\"%s\" would get round the checks on the hosts of the credential "
                        "\"%s\"; allow the host without tcp://, or name another host or port",
                        tunnel->text, credential->name);
    }
    for (enum verdict stronger = verdict + 1; stronger < VERDICT_COUNT; stronger++) {
        const struct rule *rule = find_bypassed(&agent->rules.items[stronger], tunnel, MATCH_LOOSE);
        if (rule)
            return FAIL(err,
                        "\"%s\" would get round the %s rule \"%s\", because Postern cannot see "
                        "inside a tunnel; remove one, or give them different ports",
                        tunnel->text, verdict_name(stronger), rule->text);
    }
    return true;
}

bool conflicts_check_grant(const struct agent *agent, const struct credential *credential,
                           struct error *err)
{
    const struct credential *rival = additions_find_rival(&agent->additions, credential);
    return !rival || FAIL(err,
                          "the credentials \"%s\" and \"%s\" both add the header %s to the same "
                          "requests; grant only one, or give them hosts that do not overlap",
                          rival->name, credential->name, rival->add.name);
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
        if (host_index_get(&rules->items[VERDICT_ALLOW].index.shelves, &rule->host))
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
    if (!rule->path.text.len || !path_ends_doubtfully(span_of(rule->text)))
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
