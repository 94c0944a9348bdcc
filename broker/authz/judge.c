#include "broker/authz/judge.h"

#include "broker/session/session.h"
#include "policy/google_token.h"
#include "policy/rules/path.h"

/* One request may take about a millisecond. Of many that are judged together, only a few may. */
#define STEPS_PER_SLOW_REQUEST 200000
#define SLOW_REQUESTS_MAX 10
#define STEPS_PER_OTHER_REQUEST 10000
/* A session pays for no more than limits.rate while its requests stay within these. */
#define FREE_STEPS_PER_REQUEST 1000

/* How many steps are left when those that are free, or have been paid for, are spent. */
static int64_t paid_down_to;
struct match_budget judge_budget = {INT64_MAX};

void judge_begin(size_t request_count)
{
    int64_t slow = (int64_t)MIN(request_count, SLOW_REQUESTS_MAX);
    judge_budget = (struct match_budget){STEPS_PER_SLOW_REQUEST * slow +
                                         STEPS_PER_OTHER_REQUEST * ((int64_t)request_count - slow)};
    paid_down_to = judge_budget.steps_left - FREE_STEPS_PER_REQUEST * (int64_t)request_count;
}

void judge_charge(const struct session *session)
{
    int64_t left = judge_budget.steps_left;
    if (left >= paid_down_to)
        return;
    allowance_charge_steps(session->allowance, (uint64_t)(paid_down_to - left));
    paid_down_to = left;
}

bool judge_within(const struct rule_set *set, const struct request *request)
{
    bool is_within = verdict_allows(set, QUERY_OF(request), &judge_budget);
    judge_charge(request->session);
    return is_within;
}

/* The rule sets that a session's requests must pass: its agent's, its role's, and its scopes. */
struct set_chain {
    const struct rule_set *sets[2 + SESSION_SCOPES_MAX];
    size_t length;
};

static void list_sets(struct set_chain *chain, const struct session *session)
{
    chain->length = 0;
    chain->sets[chain->length++] = session->agent ? &session->agent->rules : NULL;
    chain->sets[chain->length++] = session->role ? &session->role->rules : NULL;
    for (size_t i = 0; i < session->scope_count; i++)
        chain->sets[chain->length++] = session->scopes[i];
}

static char *name_owner(const struct session *session, size_t set)
{
    return set == 0   ? mem_format("agent %s", session->agent_name)
           : set == 1 ? mem_format("role %s", session->role_name)
                      : mem_strdup("the session's scope");
}

static struct judgement judge(const struct request *request)
{
    struct set_chain chain;
    list_sets(&chain, request->session);
    struct judgement judgement =
        verdict_judge(chain.sets, chain.length, QUERY_OF(request), &judge_budget);
    judge_charge(request->session);
    return judgement;
}

bool judge_refuse_overrun(struct decision *decision)
{
    return decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                           "this path takes too long to match against the rules; shorten it");
}

static bool refuse_verdict(const struct request *request, const struct judgement *judgement,
                           struct decision *decision)
{
    AUTO_FREE char *owner = name_owner(request->session, judgement->set);

    if (judgement->set)
        decision->decider = judgement->set == 1 ? "role" : "scope";
    if (judgement->is_overrun)
        return judge_refuse_overrun(decision);
    if (judgement->verdict == VERDICT_NOT_ALLOWED) {
        decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                        "no rule of %s allows this %.*s request to %s", owner,
                        SPAN_ARGS(judgement->method), request->target.host.name);
        return decision_hint_rule(decision, request);
    }
    if (!judgement->rule)
        return decision_refuse(decision, REFUSAL_DENIED,
                               "%.*s is always refused: it echoes headers",
                               SPAN_ARGS(judgement->method));
    return decision_refuse(decision, REFUSAL_DENIED, "the rule `%s` of %s denies this request",
                           judgement->rule->text, owner);
}

static bool check_session(const struct session *session, struct decision *decision)
{
    if (session->is_paused)
        return decision_refuse(decision, REFUSAL_SESSION_PAUSED,
                               "the operator has paused this session");
    if (!session->agent)
        return decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                               "the policy no longer has this session's agent (%s)%s",
                               session->agent_name, session->role_name ? " or its role" : "");
    return true;
}

bool judge_rules(const struct request *request, struct decision *decision)
{
    REQUIRE(check_session(request->session, decision));
    struct judgement judgement = judge(request);
    decision->rule = judgement.rule;
    decision->asks = judgement.verdict == VERDICT_ASK;
    return judgement.verdict == VERDICT_ALLOW || decision->asks ||
           refuse_verdict(request, &judgement, decision);
}

bool judge_google_token(const struct request *request, const struct credential *credential,
                        struct decision *decision)
{
    struct set_chain chain;
    REQUIRE(check_session(request->session, decision));
    list_sets(&chain, request->session);
    struct judgement judgement =
        google_token_judge(chain.sets, chain.length, &request->target, credential, &judge_budget);
    decision->rule = judgement.rule;
    return judgement.verdict == VERDICT_ALLOW || refuse_verdict(request, &judgement, decision);
}

const struct rule *judge_deciding_rule(const struct request *request)
{
    return judge(request).rule;
}

static bool has_line(struct span lines, struct span line)
{
    while (lines.len) {
        if (span_equal(span_take_until(&lines, '\n'), line))
            return true;
    }
    return false;
}

char *judge_grounds(const struct request *request, struct decision *decision)
{
    AUTO_BUF struct buf grounds = {0};
    struct set_chain chain;

    list_sets(&chain, request->session);
    for (size_t set = 0; set < chain.length; set++) {
        AUTO_STRLIST struct strlist rules = {0};
        AUTO_FREE char *owner = name_owner(request->session, set);
        if (chain.sets[set])
            rule_set_list_asks(chain.sets[set], QUERY_OF(request), &judge_budget, &rules);
        for (size_t i = 0; i < rules.count; i++)
            buf_printf(&grounds, "%s%s: %s", buf_len(&grounds) ? "\n" : "", owner, rules.items[i]);
    }
    judge_charge(request->session);
    if (!judge_budget.is_exhausted)
        return span_dup(buf_span(&grounds));
    judge_refuse_overrun(decision);
    return NULL;
}

/* The operator answers for the rules that were shown, and for none that a reload adds. */
static bool check_grounds(const struct inflight *inflight, struct decision *decision)
{
    if (!decision->asks || !inflight->has_met_approval)
        return true;

    AUTO_FREE char *grounds = judge_grounds(&inflight->request, decision);
    REQUIRE(grounds);
    for (struct span rest = span_of(grounds); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        if (!has_line(span_of(inflight->grounds), line))
            return decision_refuse(decision, REFUSAL_APPROVAL_DENIED,
                                   "a new rule asks for approval (%.*s); send the request again",
                                   SPAN_ARGS(line));
    }
    return true;
}

/* The policy's loader checks this too, but a promise should not rest on one check. */
static bool is_private_path(const struct policy *policy, const struct target *target)
{
    if (target->scheme == SCHEME_HTTPS)
        return true;
    const struct pin *pin = policy_pin(policy, &target->host, target->port);
    const struct host *dialled = pin ? &pin->host : &target->host;
    return target->scheme == SCHEME_HTTP && dialled->is_address &&
           address_is_loopback(&dialled->address);
}

static bool check_use(const struct policy *policy, const struct request *request,
                      const struct use *use, struct decision *decision)
{
    const char *name = cached_secret_name(use->holding);
    const struct credential *credential = session_credential(request->session, name);
    const struct token *token = use->token;

    if (token && token->state == TOKEN_REVOKED)
        return decision_refuse(decision, REFUSAL_TOKEN_INVALID, "the token has been revoked");
    if (!credential)
        return decision_refuse(decision, REFUSAL_TOKEN_INVALID,
                               "agent %s is no longer granted credential %s",
                               request->session->agent_name, name);
    if (token ? token->is_placeholder && !table_get(&request->session->agent->handed, span_of(name))
              : !credential->add.name)
        return decision_refuse(decision, REFUSAL_TOKEN_INVALID,
                               "credential %s is no longer for session-long use; mint a token",
                               name);
    if (!judge_within(&credential->hosts, request)) {
        decision_refuse(decision, REFUSAL_TOKEN_SCOPE,
                        "this request to %s is outside the hosts of credential %s",
                        request->target.host.name, name);
        return decision_hint_rule(decision, request);
    }
    if (token && token->scope && !judge_within(token->scope, request)) {
        decision_refuse(decision, REFUSAL_TOKEN_SCOPE, "this request is outside the token's scope");
        return decision_hint_rule(decision, request);
    }
    if (!is_private_path(policy, &request->target))
        return decision_refuse(decision, REFUSAL_TOKEN_SCOPE,
                               "credential %s would travel unencrypted; use https", name);
    return true;
}

bool judge_use(const struct policy *policy, const struct request *request, const struct use *use,
               struct decision *decision)
{
    if (check_use(policy, request, use, decision))
        return true;
    decision->culprit = *use;
    return false;
}

bool judge_again(const struct policy *policy, const struct inflight *inflight,
                 struct decision *decision)
{
    REQUIRE(judge_rules(&inflight->request, decision) && check_grounds(inflight, decision));
    for (size_t i = 0; i < inflight->use_count; i++)
        REQUIRE(judge_use(policy, &inflight->request, &inflight->uses[i], decision));
    return true;
}
