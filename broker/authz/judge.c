#include "broker/authz/judge.h"

/* Beside a token in Basic, a text that exceeds these is taken for a key, not a user name. */
#define NAME_RUN_MAX 19
#define NAME_DIGITS_MAX 4
#define NAME_LENGTH_MAX 128
/* Longer than any default place. */
#define DEFAULT_PLACE_SIZE 32

/* Rules */

void judge_list_sets(const struct access_request *request, struct rule_chain *chain)
{
    chain->length = 0;
    chain->first = request_rules(request);
    chain->sets[chain->length++] = &chain->first;
    if (request->role)
        chain->sets[chain->length++] = &request->role->rules;
    for (size_t i = 0; i < request->session->scope_count; i++)
        chain->sets[chain->length++] = request->session->scopes[i];
}

bool judge_session(const struct access_request *request, struct decision *decision)
{
    const struct session *session = request->session;
    if (session->is_paused)
        return decision_refuse(decision, REFUSAL_SESSION_PAUSED,
                               "the operator has paused this session");
    if (!request->agent)
        return decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                               "the policy no longer has this session's agent (%s)%s",
                               session->agent_name, session->role_name ? " or its role" : "");
    return true;
}

bool judge_accept(const struct access_request *request, const struct rule_chain *chain,
                  struct judgement judgement, struct decision *decision)
{
    decision->rule = judgement.rule;
    decision->needs_approval = judgement.verdict == VERDICT_ASK;
    decision->is_unlisted = judgement.is_unlisted;
    if (judgement.verdict == VERDICT_ALLOW || judgement.verdict == VERDICT_ASK) /* P3 */
        return true;

    const struct rule_set *set = chain->sets[judgement.set];
    AUTO_FREE char *owner = set->name ? mem_format("%s %s", rule_set_kind_name(set), set->name)
                                      : mem_strdup("the session's scope");
    decision->refused_by = set->kind == RULE_SET_AGENT ? NULL : rule_set_kind_name(set);
    if (judgement.verdict == VERDICT_NOT_ALLOWED) {
        REQUIRE(decision_check_budget(decision));
        decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                        "no rule of %s allows this %.*s request to %s", owner,
                        SPAN_ARGS(judgement.method), request->target.host.name);
        decision_hint_rule(decision, request);
        if (set->kind == RULE_SET_AGENT)
            return decision_suggest(decision, request);
        return decision_rule_out_grant(decision, rule_set_kind_name(set));
    }
    if (!judgement.rule)
        return decision_refuse(decision, REFUSAL_DENIED,
                               "%.*s is always refused by Postern: it echoes headers",
                               SPAN_ARGS(judgement.method));
    decision_refuse(decision, REFUSAL_DENIED, "the rule `%s` of %s denies this request",
                    judgement.rule->text, owner);
    return decision_rule_out_grant(decision, "deny rule");
}

bool judge_rules(const struct access_request *request, struct decision *decision)
{
    struct rule_query query = request_query(request);
    struct rule_chain chain;

    REQUIRE(judge_session(request, decision));
    judge_list_sets(request, &chain);
    return judge_accept(request, &chain,
                        verdict_judge(chain.sets, chain.length, &query, &decision->budget),
                        decision);
}

/* One secret */

/* The policy's loader checks this too, but a promise should not rest on one check. */
static bool is_confidential(const struct policy *policy, const struct target *target)
{
    if (target->scheme == SCHEME_HTTPS)
        return true;
    const struct pin *pin = policy_pin(policy, &target->host, target->port);
    const struct host *dialled = pin ? &pin->host : &target->host;
    return target->scheme == SCHEME_HTTP && dialled->is_address &&
           address_is_loopback(&dialled->address);
}

static bool check_use(const struct access_request *request, const struct secret_use *use,
                      struct decision *decision)
{
    const char *name = cached_secret_name(use->secret);
    const struct credential *credential = agent_credential(request->agent, span_of(name));
    const struct token *token = use->token;
    struct rule_query query = request_query(request);

    if (token && token->state == TOKEN_REVOKED) /* P4 */
        return decision_refuse(decision, REFUSAL_TOKEN_INVALID, "the token has been revoked");
    if (!credential) /* P4 */
        return decision_refuse(decision, REFUSAL_TOKEN_INVALID,
                               "agent %s is no longer granted credential %s",
                               request->session->agent_name, name);
    /* P4: a reload can take away the agent's placeholder, or the header that Postern adds. */
    bool lost_placeholder =
        token && token->is_placeholder && !table_get(&request->agent->handed, span_of(name));
    bool lost_header = !token && !credential->add.name;
    if (lost_placeholder || lost_header)
        return decision_refuse(decision, REFUSAL_TOKEN_INVALID,
                               "credential %s is no longer for session-long use; mint a token",
                               name);
    if (!verdict_allows(&credential->hosts, &query, &decision->budget)) { /* P2 */
        decision_refuse(decision, REFUSAL_TOKEN_SCOPE,
                        "this request to %s is outside the hosts of credential %s",
                        request->target.host.name, name);
        return decision_hint_rule(decision, request);
    }
    if (token && token->scope &&
        !verdict_allows(token->scope, &query, &decision->budget)) { /* P4 */
        decision_refuse(decision, REFUSAL_TOKEN_SCOPE, "this request is outside the token's scope");
        return decision_hint_rule(decision, request);
    }
    if (!is_confidential(request->policy, &request->target)) /* P2 */
        return decision_refuse(decision, REFUSAL_TOKEN_SCOPE,
                               "credential %s would travel unencrypted; use https", name);
    return true;
}

bool judge_use(const struct access_request *request, const struct secret_use *use,
               struct decision *decision)
{
    if (check_use(request, use, decision))
        return true;
    decision->offending_use = *use;
    return false;
}

/* Slots */

const struct signer *judge_signer_of(const struct credential *credential)
{
    static const struct signer *const signers[] = {[CREDENTIAL_AWS] = &signer_aws};
    return credential && credential->type_config.kind < COUNT_OF(signers)
               ? signers[credential->type_config.kind]
               : NULL;
}

static bool may_be_read_as(const struct auth_slot *slot, enum place_kind kind, const char *name)
{
    REQUIRE(slot->kind == kind && name && slot->name.len == strlen(name));
    for (size_t i = 0; name[i]; i++)
        REQUIRE(place_fold(kind, slot->name.ptr[i]) == place_fold(kind, name[i]));
    return true;
}

static bool may_be_default_place(const struct auth_slot *slot)
{
    char name[DEFAULT_PLACE_SIZE];
    REQUIRE(slot->name.len <= sizeof name);
    for (size_t i = 0; i < slot->name.len; i++)
        name[i] = place_fold(slot->kind, slot->name.ptr[i]);
    return place_is_default(slot->kind, span_make(name, slot->name.len));
}

static bool may_be_place_of(const struct credential *credential, const struct auth_slot *slot)
{
    const struct signer *signer = judge_signer_of(credential);
    for (size_t i = 0; i < credential->place_count; i++) {
        if (may_be_read_as(slot, credential->places[i].kind, credential->places[i].name))
            return true;
    }
    return may_be_read_as(slot, PLACE_HEADER, credential->add.name) ||
           (signer && signer->is_place(slot));
}

/* Whether some server could read a key there. `own` is the credential of its token, or NULL. */
static bool may_be_place(const struct access_request *request, const struct auth_slot *slot,
                         const struct credential *own)
{
    return may_be_default_place(slot) ||
           (request->host_has_credential &&
            policy_has_place(request->policy, &request->target.host, slot->kind, slot->name)) ||
           (own && may_be_place_of(own, slot));
}

static bool is_header(const struct auth_slot *slot, const char *name)
{
    return name && slot->kind == PLACE_HEADER && span_equal_nocase(slot->name, span_of(name));
}

static const char *kind_name(const struct auth_slot *slot)
{
    return slot->kind == PLACE_HEADER ? "header" : "query parameter";
}

static bool refuse_foreign(const struct access_request *request, const struct auth_slot *slot,
                           struct decision *decision)
{
    decision_refuse(decision, REFUSAL_FOREIGN_CREDENTIAL,
                    "the %s %.*s holds something other than a Postern token, and %s takes only the "
                    "policy's credentials",
                    kind_name(slot), SPAN_ARGS(slot->name), request->target.host.name);
    decision_hint(decision, "send a token alone there, or add to the credential's foreign_ok: ");
    return decision_hint_rule(decision, request);
}

/* True for a long run of letters and digits, or a long dashed one with many digits (a UUID). */
static bool looks_like_key(struct span text)
{
    size_t word = 0, run = 0, digits = 0;
    for (size_t i = 0; i < text.len; i++) {
        char c = text.ptr[i];
        bool continues = ascii_is_alnum(c) || c == '-' || c == '_';
        word = ascii_is_alnum(c) ? word + 1 : 0;
        run = continues ? run + 1 : 0;
        digits = continues ? digits + ascii_is_digit(c) : 0;
        if (word > NAME_RUN_MAX || (run > NAME_RUN_MAX && digits > NAME_DIGITS_MAX))
            return true;
    }
    return text.len > NAME_LENGTH_MAX;
}

/* A server may take either half of Basic for the key, so the other half must not be a key. */
static bool check_basic_user(const struct credential *credential, const struct auth_slot *slot,
                             struct decision *decision)
{
    if (credential->user ? span_equal(slot->companion, span_of(credential->user))
                         : !looks_like_key(slot->companion))
        return true;

    decision_refuse(decision, REFUSAL_FOREIGN_CREDENTIAL,
                    "the user name or password that accompanies the token in Basic authentication "
                    "may be someone else's key");
    if (credential->user)
        return decision_hint(decision,
                             "send the user name %s, which is the `user` of credential %s",
                             credential->user, credential->name);
    return decision_hint(decision, "if it is the user name, set it as the `user` of credential %s",
                         credential->name);
}

static bool check_token(const struct access_request *request, struct token *token,
                        struct decision *decision)
{
    static const char *const states[] = {
        [TOKEN_EXPIRED] = "has expired",
        [TOKEN_USED_UP] = "is used up",
        [TOKEN_REVOKED] = "has been revoked",
    };

    /* P4: another session's token gets the same answer as one that never existed. */
    if (!token || token->session != request->session) {
        decision_refuse(decision, REFUSAL_TOKEN_INVALID, "this session has no such token");
        decision_hint(decision, "use the session's own placeholder, or mint a token");
        return false;
    }
    decision->offending_use = (struct secret_use){token->secret, token};
    enum token_state state = token_state_at(token, request->time);
    if (state == TOKEN_LIVE || request->has_spent_tokens) /* P4 */
        return true;
    decision_refuse(decision, REFUSAL_TOKEN_INVALID, "the token %s", states[state]);
    return decision_hint(decision, "mint a new one with `postern token %s`",
                         cached_secret_name(token->secret));
}

static bool check_place(const struct credential *credential, const struct auth_slot *slot,
                        struct decision *decision)
{
    if (credential_has_place(credential, slot->kind, slot->name) ||
        is_header(slot, credential->add.name)) /* P2 */
        return true;
    decision_refuse(decision, REFUSAL_TOKEN_SCOPE, "credential %s does not go in the %s %.*s",
                    credential->name, kind_name(slot), SPAN_ARGS(slot->name));
    return decision_hint(decision, "send the token in one of the credential's `places`");
}

static bool add_use(struct access_request *request, const struct secret_use *use,
                    struct decision *decision)
{
    if (request->use_count == COUNT_OF(request->uses))
        return decision_refuse(decision, REFUSAL_BAD_REQUEST,
                               "one request may carry secrets in at most %zu places",
                               COUNT_OF(request->uses));
    request->uses[request->use_count++] = *use;
    return true;
}

static bool judge_slot(const struct token_index *tokens, struct access_request *request,
                       const struct auth_slot *slot, struct decision *decision)
{
    /* With a key of its own, an agent could send data to an attacker's account at such a host. */
    bool refuses_foreign = request->host_has_credential && !request->allows_foreign;

    if (slot->shape == SLOT_OTHER)
        return !refuses_foreign || !may_be_place(request, slot, NULL) ||
               refuse_foreign(request, slot, decision);

    struct token *token = token_find_by_text(tokens, slot->token);
    const struct credential *credential = token ? cached_secret_credential(token->secret) : NULL;
    if (!may_be_place(request, slot, credential))
        return true;

    /* A signature counts as other text around its token, unless the token's credential signs. */
    const struct signer *signer = judge_signer_of(credential);
    bool is_mixed = !signer && (slot->shape == SLOT_MIXED || slot->shape == SLOT_SIGNED);
    /* check_token refuses this too, with a more useful message. */
    bool is_signed_by_unknown = !token && slot->shape == SLOT_SIGNED;
    if (is_mixed && refuses_foreign && !is_signed_by_unknown)
        return refuse_foreign(request, slot, decision);
    REQUIRE(check_token(request, token, decision));

    struct secret_use use = {token->secret, token, *slot};
    REQUIRE(judge_use(request, &use, decision));
    REQUIRE(signer ? signer->check(request, credential, slot, decision)
                   : check_place(credential, slot, decision));
    if (slot->shape == SLOT_BASIC && refuses_foreign)
        REQUIRE(check_basic_user(credential, slot, decision));
    decision->offending_use = (struct secret_use){0};
    /* P2: a token among other text is never swapped. It goes upstream as it is. */
    return is_mixed || add_use(request, &use, decision);
}

/* Whether the request has that secret already, or another one in the header that it would add. */
static bool is_provided(const struct access_request *request, const struct credential *credential)
{
    for (size_t i = 0; i < request->use_count; i++) {
        const struct secret_use *use = &request->uses[i];
        const struct credential *other = cached_secret_credential(use->secret);
        struct auth_slot added = {PLACE_HEADER, .name = span_of(other->add.name)};
        if (other == credential ||
            is_header(use->token ? &use->slot : &added, credential->add.name))
            return true;
    }
    return false;
}

static bool judge_added_headers(struct secret_cache *secrets, struct access_request *request,
                                struct decision *decision)
{
    AUTO_CREDENTIAL_LIST struct credential_list added = {0};
    struct rule_query query = request_query(request);

    agent_list_additions(request->agent, &query, &decision->budget, &added);
    for (size_t i = 0; i < added.count; i++) {
        struct secret_use use = {secret_cache_get(secrets, added.items[i]->name)};
        if (!is_provided(request, added.items[i]))
            REQUIRE(judge_use(request, &use, decision) && add_use(request, &use, decision));
    }
    return true;
}

bool judge_slots(const struct token_index *tokens, struct secret_cache *secrets,
                 struct access_request *request, struct decision *decision)
{
    struct rule_query query = request_query(request);

    request->use_count = 0;
    request->host_has_credential =
        policy_has_credential_for(request->policy, &request->target.host);
    request->allows_foreign =
        request->host_has_credential &&
        policy_find_foreign_ok(request->policy, request->agent, &query, &decision->budget, NULL);
    for (size_t i = 0; i < request->slot_count; i++)
        REQUIRE(judge_slot(tokens, request, &request->slots[i], decision));
    if (request->host_has_credential)
        REQUIRE(judge_added_headers(secrets, request, decision));
    return decision_check_budget(decision);
}
