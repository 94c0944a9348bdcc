#include "broker/authz/slots.h"

#include "broker/authz/judge.h"
#include "broker/broker.h"
#include "broker/secrets/types/aws.h"
#include "common/clock.h"

/* Beside a token in Basic, more than this is taken for a key and not for a user's name. */
#define NAME_RUN_MAX 19
#define NAME_DIGITS_MAX 4
#define NAME_LENGTH_MAX 128
/* Longer than any default place. */
#define DEFAULT_PLACE_SIZE 32

static bool may_be_read_as(const struct auth_slot *claim, enum place_kind kind, const char *name)
{
    if (claim->kind != kind || !name || claim->name.len != strlen(name))
        return false;
    for (size_t i = 0; name[i]; i++)
        REQUIRE(place_fold(kind, claim->name.ptr[i]) == place_fold(kind, name[i]));
    return true;
}

static bool is_near_default_place(const struct auth_slot *claim)
{
    char name[DEFAULT_PLACE_SIZE];
    REQUIRE(claim->name.len <= sizeof name);
    for (size_t i = 0; i < claim->name.len; i++)
        name[i] = place_fold(claim->kind, claim->name.ptr[i]);
    return place_is_default(claim->kind, span_make(name, claim->name.len));
}

static bool signs(const struct credential *credential)
{
    return credential && credential->type_config.kind == CREDENTIAL_AWS;
}

static bool is_near_place_of(const struct credential *credential, const struct auth_slot *claim)
{
    if (signs(credential) && aws_is_place(claim))
        return true;
    for (size_t i = 0; i < credential->place_count; i++) {
        if (may_be_read_as(claim, credential->places[i].kind, credential->places[i].name))
            return true;
    }
    return may_be_read_as(claim, PLACE_HEADER, credential->add.name);
}

static bool is_header(const struct auth_slot *claim, const char *name)
{
    return name && claim->kind == PLACE_HEADER && span_equal_nocase(claim->name, span_of(name));
}

static bool is_in_place(const struct policy *policy, const struct host *host,
                        const struct auth_slot *claim, const struct token *token)
{
    const struct credential *own = token ? cached_secret_credential(token->holding) : NULL;
    return is_near_default_place(claim) ||
           policy_has_place(policy, host, claim->kind, claim->name) ||
           (own && is_near_place_of(own, claim));
}

static const char *kind_name(const struct auth_slot *claim)
{
    return claim->kind == PLACE_HEADER ? "header" : "query parameter";
}

static bool refuse_foreign(const struct request *request, const struct auth_slot *claim,
                           struct decision *decision)
{
    decision_refuse(decision, REFUSAL_FOREIGN_CREDENTIAL,
                    "the %s %.*s holds something other than a Postern token, and %s takes only the "
                    "policy's credentials",
                    kind_name(claim), SPAN_ARGS(claim->name), request->target.host.name);
    decision_hint(decision, "send a token alone there, or add to the credential's foreign_ok: ");
    return decision_hint_rule(decision, request);
}

static bool looks_like_key(struct span text)
{
    size_t word = 0;
    size_t run = 0;
    size_t digits = 0;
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

/* A server may take either half of Basic for the key, so the other half could be a stranger's. */
static bool check_beside(const struct credential *credential, const struct auth_slot *claim,
                         struct decision *decision)
{
    if (credential->user ? span_equal(claim->companion, span_of(credential->user))
                         : !looks_like_key(claim->companion))
        return true;

    decision_refuse(decision, REFUSAL_FOREIGN_CREDENTIAL,
                    "what stands beside the token in Basic may be someone else's key");
    if (credential->user)
        return decision_hint(decision,
                             "send the user name %s, which is the `user` of credential %s",
                             credential->user, credential->name);
    return decision_hint(decision, "if it is the user name, set it as the `user` of credential %s",
                         credential->name);
}

static bool check_alive(const struct request *request, struct token *token,
                        struct decision *decision)
{
    static const char *const fates[] = {
        [TOKEN_EXPIRED] = "has expired",
        [TOKEN_USED_UP] = "is used up",
        [TOKEN_REVOKED] = "has been revoked",
    };

    /* Another session's token gets the same words as one that never was. */
    if (!token || token->wallet != &request->session->wallet) {
        decision_refuse(decision, REFUSAL_TOKEN_INVALID, "this session has no such token");
        decision_hint(decision, "use the session's own placeholder, or mint a token");
        return false;
    }
    decision->culprit = (struct use){token->holding, token};
    enum token_state state = tokens_state(token, request->time);
    if (state == TOKEN_LIVE)
        return true;
    decision_refuse(decision, REFUSAL_TOKEN_INVALID, "the token %s", fates[state]);
    return decision_hint(decision, "mint a new one with `postern token %s`",
                         cached_secret_name(token->holding));
}

static bool check_place(const struct credential *credential, const struct auth_slot *claim,
                        struct decision *decision)
{
    if (credential_has_place(credential, claim->kind, claim->name) ||
        is_header(claim, credential->add.name))
        return true;
    decision_refuse(decision, REFUSAL_TOKEN_SCOPE, "credential %s does not go in the %s %.*s",
                    credential->name, kind_name(claim), SPAN_ARGS(claim->name));
    return decision_hint(decision, "send the token in one of the credential's `places`");
}

static bool add_use(struct decision *decision, const struct use *use)
{
    if (decision->use_count == COUNT_OF(decision->uses))
        return decision_refuse(decision, REFUSAL_BAD_REQUEST,
                               "one request may carry secrets in at most %zu places",
                               COUNT_OF(decision->uses));
    decision->uses[decision->use_count++] = *use;
    return true;
}

/* An AWS credential is never put in a token's place: the request is signed again. */
static bool judge_signature(const struct credential *credential, const struct auth_slot *claim,
                            struct decision *decision)
{
    struct error err;
    if (claim->shape != SLOT_SIGNED) {
        decision_refuse(decision, REFUSAL_TOKEN_SCOPE,
                        "this form of AWS request cannot be signed again; presigned URLs and "
                        "signatures of version 2 or 4A are such forms");
        return decision_hint(decision, "sign with Signature Version 4 in the Authorization header");
    }
    if (!aws_check_scope(claim->companion, clock_wall(), &err))
        return decision_refuse(decision, REFUSAL_BAD_REQUEST, "%s", err.text);
    const char *denied = aws_denied_service(&credential->type_config, claim->companion);
    if (denied)
        return decision_refuse(decision, REFUSAL_DENIED,
                               "the deny_services of credential %s include %s", credential->name,
                               denied);
    if (decision->signing_scope.len)
        return decision_refuse(decision, REFUSAL_BAD_REQUEST, "the request has two signatures");
    decision->signing_scope = claim->companion;
    return true;
}

static bool judge_claim(const struct broker *broker, const struct request *request,
                        const struct auth_slot *claim, struct decision *decision)
{
    bool is_strict = decision->is_guarded && !decision->allows_foreign;

    if (claim->shape == SLOT_OTHER)
        return !is_strict || !is_in_place(broker->policy, &request->target.host, claim, NULL) ||
               refuse_foreign(request, claim, decision);

    struct token *token = tokens_find(&broker->tokens, claim->token);
    if (!is_in_place(broker->policy, &request->target.host, claim, token))
        return true;
    bool is_signed = token && signs(cached_secret_credential(token->holding));
    bool is_mixed = !is_signed && (claim->shape == SLOT_MIXED || claim->shape == SLOT_SIGNED);
    if (is_mixed && is_strict && (token || claim->shape == SLOT_MIXED))
        return refuse_foreign(request, claim, decision);
    REQUIRE(check_alive(request, token, decision));

    struct use use = {token->holding, token, *claim};
    REQUIRE(judge_use(broker->policy, request, &use, decision));
    REQUIRE(is_signed ? judge_signature(cached_secret_credential(use.holding), claim, decision)
                      : check_place(cached_secret_credential(use.holding), claim, decision));
    if (claim->shape == SLOT_BASIC && is_strict)
        REQUIRE(check_beside(cached_secret_credential(use.holding), claim, decision));
    decision->culprit = (struct use){0};
    return is_mixed || add_use(decision, &use);
}

/* An addition would also replace another credential that stands in its header. */
static bool is_provided(const struct decision *decision, const struct credential *credential)
{
    for (size_t i = 0; i < decision->use_count; i++) {
        const struct use *use = &decision->uses[i];
        struct auth_slot added = {
            PLACE_HEADER, .name = span_of(cached_secret_credential(use->holding)->add.name)};
        if (cached_secret_credential(use->holding) == credential ||
            is_header(use->token ? &use->claim : &added, credential->add.name))
            return true;
    }
    return false;
}

static bool judge_additions(struct broker *broker, const struct request *request,
                            struct decision *decision)
{
    AUTO_CREDENTIAL_LIST struct credential_list added = {0};
    if (request->session->agent)
        agent_list_additions(request->session->agent, QUERY_OF(request), &judge_budget, &added);
    judge_charge(request->session);
    for (size_t i = 0; i < added.count; i++) {
        if (is_provided(decision, added.items[i]))
            continue;
        struct use use = {secret_cache_get(broker->keyring, added.items[i]->name)};
        REQUIRE(judge_use(broker->policy, request, &use, decision) && add_use(decision, &use));
    }
    return true;
}

bool claims_judge(struct broker *broker, const struct request *request, struct decision *decision)
{
    decision->is_guarded = policy_has_credential_for(broker->policy, &request->target.host);
    decision->allows_foreign = policy_find_foreign_ok(broker->policy, request->session->agent,
                                                      QUERY_OF(request), &judge_budget, NULL);
    judge_charge(request->session);
    for (size_t i = 0; i < request->slot_count; i++)
        REQUIRE(judge_claim(broker, request, &request->slots[i], decision));
    REQUIRE(judge_additions(broker, request, decision));
    /* A match that was cut short may have left a header out. */
    return !judge_budget.is_exhausted || judge_refuse_overrun(decision);
}
