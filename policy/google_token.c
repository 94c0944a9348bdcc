#include "policy/google_token.h"

#define SERVICE "google"

static bool is_token_request(const struct target *target)
{
    static const struct {
        const char *host, *path;
    } endpoints[] = {
        {"oauth2.googleapis.com", "/token"},
        /* Older libraries use these. */
        {"www.googleapis.com", "/oauth2/v4/token"},
        {"accounts.google.com", "/o/oauth2/token"},
    };
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        if (strcmp(target->host.name, endpoints[i].host) == 0)
            return span_equal(target->method, SPAN("POST")) &&
                   span_equal(target->path, span_of(endpoints[i].path));
    }
    return false;
}

/* The credential of the google service, whatever its source; else the first service account. */
const struct credential *google_token_credential(const struct agent *agent,
                                                 const struct target *target)
{
    if (!agent || !is_token_request(target))
        return NULL;
    const struct credential *own = agent_credential(agent, SPAN(SERVICE));
    if (own && strlist_has_span(&agent->services, SPAN(SERVICE)))
        return own;
    for (size_t i = 0; i < agent->credential_count; i++) {
        if (agent->credentials[i]->type_config.kind == CREDENTIAL_GOOGLE)
            return agent->credentials[i];
    }
    return NULL;
}

static const struct rule *find_users_deny(const struct rule_set *set, const struct target *target,
                                          struct match_budget *budget)
{
    struct path path = path_parse(target->path);
    AUTO_RULE_CURSOR struct rule_cursor cursor = rule_index_search(
        &set->items[VERDICT_DENY].index, host_cursor_at(&target->host), &path, budget);
    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
        if (!entry->rule->is_from_preset &&
            rule_matches(entry->rule, target, target->method, &path, MATCH_LOOSE, budget))
            return entry->rule;
    }
    return NULL;
}

static bool share_a_host(const struct rule_list *a, const struct rule_list *b)
{
    for (size_t i = 0; i < a->count; i++) {
        for (size_t j = 0; j < b->count; j++) {
            if (host_pattern_overlaps(&a->rules[i]->host, &b->rules[j]->host))
                return true;
        }
    }
    return false;
}

/* Whether a role or scope allows the token request, or any host of the credential. */
static bool can_use_token(const struct rule_set *set, const struct target *target,
                          const struct credential *credential, struct match_budget *budget)
{
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    return verdict_allows(set, &(struct rule_query){target}, budget) || set->allows_rest ||
           share_a_host(&set->items[VERDICT_ALLOW], hosts) ||
           share_a_host(&set->items[VERDICT_ASK], hosts);
}

struct judgement google_token_judge(const struct rule_set *const *chain, size_t chain_length,
                                    const struct target *target,
                                    const struct credential *credential,
                                    struct match_budget *budget)
{
    struct judgement judgement = {VERDICT_ALLOW, .method = target->method};
    for (size_t set = 0; set < chain_length; set++) {
        const struct rule *deny = chain[set] ? find_users_deny(chain[set], target, budget) : NULL;
        if (deny)
            return (struct judgement){VERDICT_DENY, deny, set, target->method};
        if (chain[set] && chain[set]->kind != RULE_SET_AGENT &&
            !can_use_token(chain[set], target, credential, budget))
            judgement = (struct judgement){VERDICT_NOT_ALLOWED, NULL, set, target->method};
    }
    return judgement;
}
