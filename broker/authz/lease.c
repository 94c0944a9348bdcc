#include "broker/authz/lease.h"

#include "broker/authz/gates.h"
#include "broker/authz/inspection.h"
#include "broker/authz/judge.h"
#include "broker/authz/premises.h"
#include "broker/broker.h"
#include "broker/session/records.h"
#include "broker/session/scrubbed_hosts.h"

static struct auth auth_for(const struct inflight *inflight, struct use *use)
{
    const char *placeholder =
        tokens_placeholder_text(&inflight->request.session->wallet, use->holding);
    struct auth_slot slot = use->claim;
    struct auth auth = {0};

    if (slot.shape == SLOT_SIGNED)
        slot.companion = span_of(inflight->signing_scope);
    use->version = cached_secret_lease(use->holding, use->token ? &slot : NULL, &auth);
    auth.url_token = placeholder ? span_of(placeholder) : use->claim.token;
    if (!auth.url_token.len)
        auth.scrub_id = 0;
    return auth;
}

/* An answer that a company's proxy makes itself, as to plain HTTP, could quote its password. */
static void go_via(struct broker *broker, struct session *session, const struct target *target,
                   struct message_lease *lease, struct use *use)
{
    const struct via *via = &broker->policy->network.via;
    lease->route.dial_host = span_of(via->host.name);
    lease->route.via_port = via->port;
    if (!via->user)
        return;

    use->holding = secret_cache_via(broker->keyring);
    cached_secret_use(use->holding, &session->used);
    use->version = cached_secret_lease(use->holding, NULL, &lease->route.via_auth);
    lease->scrub |= target->scheme == SCHEME_HTTP;
}

void lease_grant(struct broker *broker, struct inflight *inflight)
{
    /* Another session's request may have spent the steps since this one was judged. */
    judge_begin(1);

    struct session *session = inflight->request.session;
    const struct target *target = &inflight->request.target;
    const struct pin *pin = policy_pin(broker->policy, &target->host, target->port);
    struct auth auths[MESSAGE_AUTHS_MAX];
    struct message_lease lease = {
        .id = inflight->id,
        .session = session->number,
        .request_id = span_of(inflight->request_id),
        .route.dial_host = span_of(pin ? pin->host.name : NULL),
        .route.dial_port = pin && pin->port ? pin->port : target->port,
        .route.any_address =
            policy_allows_private_address(broker->policy, session->agent, target, &judge_budget),
        .scrub = target->scheme != SCHEME_TCP &&
                 guarded_visit(session, &target->host, inflight->is_guarded),
        .drop_cookies = inflight->is_guarded && !inflight->allows_foreign,
        .auths = auths,
    };

    inquiry_order(inflight, &lease);
    if (!pin && via_carries(&broker->policy->network.via, &target->host))
        go_via(broker, session, target, &lease, &inflight->via);
    for (size_t i = 0; i < inflight->use_count; i++) {
        cached_secret_use(inflight->uses[i].holding, &session->used);
        auths[lease.auth_count++] = auth_for(inflight, &inflight->uses[i]);
    }
    struct message message = {MESSAGE_LEASE, .lease = lease};
    proxy_link_send(&broker->proxy, &message);
    message_release(&message);
}

static void refuse_unrecorded(struct decision *decision)
{
    decision_refuse(decision, REFUSAL_UNAVAILABLE,
                    "the audit log cannot be written, and no request leaves unrecorded");
    decision_hint(decision, "Postern's own output tells the operator why");
}

void lease_withhold(struct broker *broker, struct inflight *inflight)
{
    AUTO_DECISION struct decision decision = {0};
    refuse_unrecorded(&decision);
    decision_send(&decision, &broker->proxy, MESSAGE_REFUSE, inflight->id, inflight->request_id);
    ledger_close(&broker->ledger, inflight);
}

static void abort_passage(struct broker *broker, struct inflight *inflight,
                          struct decision *decision)
{
    if (inflight->state == INFLIGHT_HELD) {
        decision->culprit = (struct use){0};
        gates_refuse(broker, inflight, decision);
        return;
    }
    decision_send(decision, &broker->proxy, MESSAGE_ABORT, inflight->id, inflight->request_id);
    inquiry_withdraw(inflight);
    ledger_abort(inflight, decision->refusal);
}

/* A response that is not being scrubbed must not go on once a secret can be sent to its host. */
static bool check_guard(const struct policy *policy, const struct inflight *inflight,
                        struct decision *decision)
{
    const struct target *target = &inflight->request.target;
    if (inflight->is_guarded || target->scheme == SCHEME_TCP ||
        !policy_has_credential_for(policy, &target->host))
        return true;
    return decision_refuse(decision, REFUSAL_UNAVAILABLE,
                           "the policy has just given %s a credential; send the request again",
                           target->host.name);
}

void lease_refuse_held(struct broker *broker, struct session *session)
{
    struct inflight *next;
    for (struct inflight *inflight = LIST_FIRST(&session->passages.list); inflight;
         inflight = next) {
        AUTO_DECISION struct decision decision = {0};
        next = LIST_NEXT(inflight, in_session);
        if (inflight->state != INFLIGHT_HELD || premises_hold(broker->policy, inflight))
            continue;
        decision_refuse(
            &decision, REFUSAL_UNAVAILABLE,
            "a reload changed how this request is judged while it waited; send it again");
        gates_refuse(broker, inflight, &decision);
    }
}

static bool carries(const struct inflight *inflight, const struct token *token)
{
    for (size_t i = 0; i < inflight->use_count; i++) {
        if (inflight->uses[i].token == token)
            return true;
    }
    return false;
}

void lease_abort_carriers(struct broker *broker, struct session *session, struct token *token)
{
    AUTO_DECISION struct decision decision = {0};
    struct inflight *next;

    decision_refuse(&decision, REFUSAL_TOKEN_INVALID, "the token has been revoked");
    tokens_hold(token);
    for (struct inflight *inflight = LIST_FIRST(&session->passages.list); inflight;
         inflight = next) {
        next = LIST_NEXT(inflight, in_session);
        if (carries(inflight, token))
            abort_passage(broker, inflight, &decision);
    }
    tokens_release(token);
}

void lease_review(struct broker *broker, struct session *session)
{
    struct inflight *next;
    judge_begin(session->passages.count);
    for (struct inflight *inflight = LIST_FIRST(&session->passages.list); inflight;
         inflight = next) {
        AUTO_DECISION struct decision decision = {0};
        next = LIST_NEXT(inflight, in_session);
        if (!judge_again(broker->policy, inflight, &decision) ||
            !check_guard(broker->policy, inflight, &decision) ||
            !inquiry_review(inflight, &decision))
            abort_passage(broker, inflight, &decision);
    }
}

void lease_abort_all(struct broker *broker, struct session *session, enum refusal refusal,
                     const char *why)
{
    AUTO_DECISION struct decision decision = {0};
    decision_refuse(&decision, refusal, "%s", why);
    while (!LIST_EMPTY(&session->passages.list))
        abort_passage(broker, LIST_FIRST(&session->passages.list), &decision);
}

void lease_reject(struct broker *broker, uint64_t id)
{
    const struct inflight *inflight = ledger_find(&broker->ledger, id);
    for (size_t i = 0; inflight && inflight->state == INFLIGHT_LEASED && i < inflight->use_count;
         i++)
        cached_secret_reject(inflight->uses[i].holding, inflight->uses[i].version);
}

void lease_resend(struct broker *broker, uint64_t id)
{
    /* One that is no longer leased has been sent an ABORT. */
    struct inflight *inflight = ledger_find(&broker->ledger, id);
    if (!inflight || inflight->state != INFLIGHT_LEASED)
        return;

    const struct request *request = &inflight->request;
    AUTO_DECISION struct decision decision = {0};
    if (allowance_check_log(request->session->allowance, clock_steady(), &decision)) {
        records_begin(broker->audit, "resend", request->session);
        audit_text(broker->audit, "request_id", inflight->request_id);
        records_add_target(broker->audit, request, span_of(request->target.host.name));
        audit_end(broker->audit);
        if (!broker_settle(broker)) /* P6 */
            refuse_unrecorded(&decision);
    }
    if (decision.refusal)
        abort_passage(broker, inflight, &decision);
    else
        proxy_link_send(&broker->proxy, &(struct message){MESSAGE_RECORDED, .resend = {id}});
}

static void finish(struct broker *broker, struct inflight *inflight, struct message_report report)
{
    if (inflight->state == INFLIGHT_HELD) {
        AUTO_DECISION struct decision decision = {0};
        decision_refuse(&decision, report.error ?: REFUSAL_CLIENT_CLOSED,
                        "it ended while it waited");
        gates_refuse(broker, inflight, &decision);
        return;
    }
    if (inflight->state == INFLIGHT_ABORTED && report.error)
        report.error = (uint8_t)inflight->aborted_for;
    inquiry_withdraw(inflight);
    int64_t ended = report.ended ?: clock_steady();
    ended = MAX(ended, inflight->request.time);
    records_response(broker->audit, inflight->request_id, &report, ended - inflight->request.time);
    ledger_close(&broker->ledger, inflight);
}

void lease_finish(struct broker *broker, const struct message_report *report)
{
    /* A client may leave while a refusal is on its way, and then nothing is open. */
    struct inflight *inflight = ledger_find(&broker->ledger, report->id);
    if (inflight && inflight->state == INFLIGHT_RECORDED) {
        broker_settle(broker);
        inflight = ledger_find(&broker->ledger, report->id);
    }
    if (inflight)
        finish(broker, inflight, *report);
}

void lease_finish_all(struct broker *broker)
{
    struct table_cursor cursor = {0};
    for (struct inflight *inflight; (inflight = table_next(&broker->ledger.by_id, &cursor));)
        finish(broker, inflight, (struct message_report){.error = REFUSAL_UNAVAILABLE});
}
