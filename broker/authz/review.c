#include "broker/authz/review.h"

#include "broker/authz/gates.h"
#include "broker/authz/inspection.h"
#include "broker/authz/judge.h"

/* A reload that changes one of these refuses a waiting request, even one that would pass. */
static char *describe_credential(const struct credential *credential)
{
    const struct signer *signer = judge_signer_of(credential);
    const struct added_header *add = &credential->add;
    AUTO_BUF struct buf text = {0};

    buf_printf(&text, "credential %s\ntype %d\n", credential->name, credential->type_config.kind);
    if (credential->user)
        buf_printf(&text, "user %s\n", credential->user);
    if (add->name)
        buf_printf(&text, "add %s\n%s\n%s\n", add->name, add->before, add->after);
    for (size_t i = 0; i < credential->place_count; i++)
        buf_printf(&text, "place %d %s\n", credential->places[i].kind, credential->places[i].name);
    if (signer)
        signer->describe(&text, credential);
    return span_dup(buf_span(&text));
}

/* `request` is the in-flight one's, under the old policy or the new. */
static void list_requirements(const struct inflight *inflight, const struct access_request *request,
                              struct requirements *list)
{
    const struct target *target = &request->target;

    gates_list_requirements(inflight, request, list);
    /* P1: a response that is not being scrubbed must stop once its host can be sent a secret. */
    if (target->scheme != SCHEME_TCP && policy_has_credential_for(request->policy, &target->host))
        requirements_add(list, mem_strdup("scrub"), REFUSAL_UNAVAILABLE,
                         "the policy has just given %s a credential; send the request again",
                         target->host.name);
    if (inflight->state == INFLIGHT_LEASED) {
        inspection_list_requirements(request, list);
        return;
    }
    for (size_t i = 0; i < request->use_count; i++) {
        struct span name = span_of(cached_secret_name(request->uses[i].secret));
        REQUIREMENTS_ADD_SETTING(list, describe_credential(agent_credential(request->agent, name)));
    }
}

static bool check_requirements(const struct inflight *inflight, const struct access_request *before,
                               struct decision *decision)
{
    struct requirements list = {.decision = decision};

    list_requirements(inflight, before, &list);
    list.is_new_policy = true;
    list_requirements(inflight, &inflight->request, &list);
    strlist_free(&list.met);
    return !decision->refusal && decision_check_budget(decision);
}

/* P3: a request that passed by a rule or a grant has not been approved, and ends with it. */
static bool check_approval(struct access_request *request, struct decision *decision)
{
    if (decision->is_unlisted && !request->is_unlisted)
        return decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                               "the rule that allowed this request is gone; send it again");
    request->is_unlisted = decision->is_unlisted;
    if (decision->needs_approval && request->needs_standing &&
        !grants_find(&request->session->grants, span_of(request->approval_id)))
        return decision_refuse(decision, REFUSAL_APPROVAL_DENIED,
                               "the operator has withdrawn the approval; send the request again");
    return true;
}

bool review_inflight(const struct runtime *runtime, const struct token_index *tokens,
                     struct inflight *inflight, struct decision *decision)
{
    struct access_request *request = &inflight->request;
    struct access_request before = *request;

    request_bind(request, runtime->policy);
    REQUIRE(judge_rules(request, decision) && check_approval(request, decision));
    for (size_t i = 0; i < request->use_count; i++)
        REQUIRE(judge_use(request, &request->uses[i], decision));
    if (before.policy == request->policy)
        return true;
    REQUIRE(check_requirements(inflight, &before, decision));
    if (inflight->state == INFLIGHT_LEASED)
        return true;

    /*
     * Its head has not been sent, so its slots must pass too. They are judged on a copy: the
     * request keeps the uses that OPA and the operator have been shown.
     */
    struct access_request copy = *request;
    REQUIRE(judge_slots(tokens, runtime->secrets, &copy, decision));
    /* Its cookies are dropped if either policy would drop them. */
    request->allows_foreign &= copy.allows_foreign || !copy.host_has_credential;
    return true;
}
