/* Minting and revoking. */
#include "broker/api/router.h"
#include "broker/authz/judge.h"
#include "broker/session/records.h"
#include "broker/session/scope.h"
#include "common/json.h"
#include "common/quantity.h"
#include "common/text.h"

#define DEFAULT_TTL (60 * CLOCK_SECOND)

static bool check_terms(struct api_call *call, const struct credential *credential,
                        const struct token_terms *terms)
{
    if (terms->ttl > credential->max_ttl) {
        AUTO_BUF struct buf most = {0};
        quantity_format_duration(&most, credential->max_ttl);
        return API_FAIL(call, REFUSAL_NOT_ALLOWED,
                        "the ttl is over the max_ttl of credential %s; ask for %s or less",
                        credential->name, buf_text(&most));
    }
    for (size_t i = 0; terms->scope && i < scope_rules(terms->scope)->count; i++) {
        const struct rule *rule = scope_rules(terms->scope)->rules[i];
        if (!rule_set_covers(&credential->hosts, rule, &judge_budget))
            return judge_budget.is_exhausted
                       ? API_FAIL(call, REFUSAL_TOKEN_SCOPE,
                                  "the scope takes too long to compare with the hosts of "
                                  "credential %s; shorten it",
                                  credential->name)
                       : API_FAIL(call, REFUSAL_TOKEN_SCOPE,
                                  "the rule `%s` reaches outside the hosts of credential %s, which "
                                  "GET /v1/session lists",
                                  rule->text, credential->name);
    }
    return true;
}

static bool check_room(struct api_call *call, const struct rule_set *scope)
{
    struct wallet *wallet = &call->session->wallet;
    if (wallet->minted_count >= call->broker->policy->limits.items[LIMIT_TOKENS])
        return API_FAIL(call, REFUSAL_RATE_LIMITED,
                        "this session has as many live tokens as limits.tokens allows; revoke "
                        "some, or let them expire");
    if (!wallet_make_room(wallet, scope))
        return API_FAIL(call, REFUSAL_RATE_LIMITED,
                        "the scopes of this session's tokens are too large; revoke some tokens");
    return true;
}

/* It is written directly, since building and dumping a tree is slow. `scope` is JSON. */
static void add_answer(struct buf *out, const struct token *token, struct span text,
                       struct span scope, int64_t expires_at)
{
    buf_add_text(out, "{\"id\":");
    text_add_json(out, span_of(token->id));
    buf_add_text(out, ",\"token\":");
    text_add_json(out, text);
    buf_add_text(out, ",\"expires_at\":\"");
    clock_format(out, expires_at);
    buf_add_text(out, "\",\"scope\":");
    buf_add(out, scope);
    buf_add_text(out, ",\"uses\":");
    if (token->uses_left)
        buf_add_number(out, token->uses_left);
    else
        buf_add_text(out, "null");
    buf_add_text(out, "}\n");
}

static void record_mint(const struct session *session, const struct token *token, struct span scope,
                        int64_t expires_at)
{
    struct audit *audit = session->broker->audit;
    records_begin(audit, "mint", session);
    audit_text(audit, "credential", cached_secret_name(token->holding));
    audit_text(audit, "token_id", token->id);
    audit_json_text(audit, "scope", scope);
    if (token->uses_left)
        audit_number(audit, "uses", token->uses_left);
    else
        audit_text(audit, "uses", NULL);
    audit_time(audit, "expires_at", expires_at);
    audit_end(audit);
}

static bool issue(struct api_call *call, const struct credential *credential,
                  struct token_terms terms)
{
    struct broker *broker = call->broker;
    AUTO_BUF struct buf text = {0};
    struct token *token =
        tokens_mint(&call->session->wallet, secret_cache_get(broker->keyring, credential->name),
                    terms, broker->loop, &text);
    int64_t expires_at = clock_wall() + terms.ttl;
    AUTO_BUF struct buf scope = {0};

    scope_add_json(&scope, terms.scope);
    record_mint(call->session, token, buf_span(&scope), expires_at);
    if (!api_commit(call)) {
        tokens_revoke(token);
        return false;
    }
    add_answer(&call->answer, token, buf_span(&text), buf_span(&scope), expires_at);
    return api_answer(call, 201, NULL);
}

bool api_mint(struct api_call *call)
{
    if (call->session->is_paused)
        return API_FAIL(call, REFUSAL_SESSION_PAUSED, "the operator has paused this session");

    const json_t *rules = json_object_get(call->body, "scope");
    AUTO_SCOPE struct rule_set *scope = rules ? scope_parse_asked(rules, &call->err) : NULL;
    REQUIRE(!rules || scope);

    const char *name = json_text(call->body, "credential");
    const struct credential *credential = session_credential(call->session, name);
    if (!credential)
        return API_FAIL(call, REFUSAL_NOT_ALLOWED,
                        "agent %s is not granted a credential called %.128s; the policy lists "
                        "those that it is under the agent's `credentials`",
                        call->session->agent_name, name);

    struct token_terms terms = {
        .scope = scope,
        .ttl = api_ttl(call, MIN(DEFAULT_TTL, credential->max_ttl)),
        .uses = (uint64_t)json_integer_value(json_object_get(call->body, "uses")),
    };
    bool is_within = check_terms(call, credential, &terms);
    judge_charge(call->session);
    REQUIRE(is_within && check_room(call, scope));
    terms.scope = TAKE(scope);
    return issue(call, credential, terms);
}

bool api_revoke(struct api_call *call)
{
    broker_settle(call->broker);

    struct token *token = tokens_find_id(&call->broker->tokens, call->id);
    if (!token || (call->session && token->wallet != &call->session->wallet))
        return API_FAIL(call, API_NOT_FOUND,
                        "there is no token with that id; give the \"id\" that minting returned");
    if (!sessions_revoke(token, call->session ? "agent" : "operator", &call->err))
        return api_fail_to_save(call);
    return api_answer(call, 204, NULL);
}
