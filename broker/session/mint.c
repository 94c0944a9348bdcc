#include "broker/session/mint.h"

#include "broker/session/scope.h"
#include "common/quantity.h"
#include "common/text.h"

#define DEFAULT_TTL (60 * CLOCK_SECOND)

#define REFUSE(minting, code, ...) ((minting)->refusal = (code), FAIL(__VA_ARGS__))

/* P4: a token never has more rights than its credential. */
static bool check_limits(struct minting *minting, const struct credential *credential,
                         struct error *err)
{
    const struct rule_set *scope = minting->limits.scope;

    if (minting->limits.ttl > credential->max_ttl) {
        AUTO_BUF struct buf most = {0};
        quantity_format_duration(&most, credential->max_ttl);
        return REFUSE(minting, REFUSAL_NOT_ALLOWED, err,
                      "the ttl is over the max_ttl of credential %s; ask for %s or less",
                      credential->name, buf_text(&most));
    }
    for (size_t i = 0; scope && i < scope_rules(scope)->count; i++) {
        const struct rule *rule = scope_rules(scope)->rules[i];
        if (rule_set_covers(&credential->hosts, rule, &minting->budget))
            continue;
        if (minting->budget.is_exhausted)
            return REFUSE(minting, REFUSAL_TOKEN_SCOPE, err,
                          "the scope takes too long to compare with the hosts of credential %s; "
                          "shorten it",
                          credential->name);
        return REFUSE(minting, REFUSAL_TOKEN_SCOPE, err,
                      "the rule `%s` reaches outside the hosts of credential %s, which "
                      "GET /v1/session lists",
                      rule->text, credential->name);
    }
    return true;
}

static bool check_request(const struct policy *policy, const struct session *session,
                          struct minting *minting, struct error *err)
{
    const struct credential *credential = session_credential(session, minting->credential);

    if (session->is_paused)
        return REFUSE(minting, REFUSAL_SESSION_PAUSED, err, "the operator has paused this session");
    if (!credential)
        return REFUSE(minting, REFUSAL_NOT_ALLOWED, err,
                      "agent %s is not granted a credential called %.128s; the policy lists its "
                      "credentials under the agent's `credentials`",
                      session->agent_name, minting->credential);
    minting->limits.ttl = minting->limits.ttl ?: MIN(DEFAULT_TTL, credential->max_ttl);
    TRY(check_limits(minting, credential, err));
    if (session_tokens_count_minted(session->tokens) >= policy->limits.items[LIMIT_TOKENS])
        return REFUSE(minting, REFUSAL_RATE_LIMITED, err,
                      "this session has as many live tokens as limits.tokens allows; revoke some, "
                      "or let them expire");
    return true;
}

static void add_scope(struct buf *json, const struct rule_set *scope)
{
    const struct rule_list *list = scope ? scope_rules(scope) : NULL;
    buf_add_text(json, list ? "[" : "null");
    for (size_t i = 0; list && i < list->count; i++) {
        buf_add_text(json, i ? "," : "");
        text_add_json(json, span_of(list->rules[i]->text));
    }
    buf_add_text(json, list ? "]" : "");
}

static void record(struct session *session, const struct minting *minting)
{
    struct audit *audit = session_begin_record(session, "mint");
    audit_text(audit, "credential", minting->credential);
    audit_text(audit, "token_id", minting->token->id);
    audit_json_text(audit, "scope", buf_span(&minting->scope));
    if (minting->limits.uses)
        audit_number(audit, "uses", minting->limits.uses);
    else
        audit_text(audit, "uses", NULL);
    audit_time(audit, "expires_at", minting->expires_at);
    audit_end(audit);
}

bool mint_token(struct runtime *runtime, struct session *session, struct minting *minting,
                struct error *err)
{
    TRY(check_request(runtime->policy, session, minting, err));

    struct cached_secret *secret = secret_cache_get(runtime->secrets, minting->credential);
    struct token *token =
        token_new_minted(session->tokens, secret, minting->limits, &minting->text, err);
    minting->limits.scope = NULL;
    if (!token) {
        minting->refusal = REFUSAL_RATE_LIMITED;
        return false;
    }
    minting->token = token;
    add_scope(&minting->scope, token->scope);
    minting->expires_at = clock_wall() + minting->limits.ttl;
    record(session, minting);
    if (runtime_commit_grant(runtime, err)) /* P6 */
        return true;
    token_revoke(token);
    minting->refusal = REFUSAL_UNAVAILABLE;
    return false;
}

void minting_free(struct minting *minting)
{
    scope_free(minting->limits.scope);
    buf_free(&minting->text);
    buf_free(&minting->scope);
}
