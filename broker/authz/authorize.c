#include "broker/authz/authorize.h"

#include "broker/authz/approvals.h"
#include "broker/authz/gates.h"
#include "broker/authz/inspection.h"
#include "broker/authz/judge.h"
#include "broker/authz/lease.h"
#include "broker/authz/quota.h"
#include "broker/authz/review.h"

/* A review has a full budget for each of the first few requests, and fewer steps for the rest. */
#define REVIEW_SLOW_REQUESTS 10
#define REVIEW_STEPS_PER_REQUEST 10000

struct authz {
    struct runtime *runtime;
    struct sessions *sessions;
    struct table quotas; /* by the session's number */
    struct quota *unauthenticated;
    struct inflight_table *inflights;
    struct gates *gates;
    struct approvals *approvals;
    struct notifier *notifier;
    struct inspections *inspections;
    struct request_log log;
};

/* Admitting */

static struct quota *quota_of(struct authz *authz, struct session *session)
{
    struct quota *quota = table_get(&authz->quotas, TABLE_KEY(session->number));
    if (!quota) {
        quota = quota_new(authz->runtime, session);
        table_put(&authz->quotas, TABLE_KEY(session->number), quota);
    }
    return quota;
}

bool authz_identify(struct authz *authz, const struct caller *caller,
                    struct access_request *request, struct decision *decision)
{
    request->time = clock_steady();
    request->session = sessions_identify(authz->sessions, caller, request->time);
    if (!request->session) { /* P4 */
        request->quota = authz->unauthenticated;
        decision_refuse(decision, REFUSAL_SESSION_REQUIRED,
                        "no live session has these proxy credentials, from this address");
        return decision_hint(decision, "use the HTTPS_PROXY that `postern session new` prints");
    }
    session_expire_grants(request->session, request->time);
    request->quota = quota_of(authz, request->session);
    request_bind(request, authz->runtime->policy);
    return quota_admit(request->quota, request->time, decision);
}

static struct message_report report_of(enum refusal refusal)
{
    unsigned status = refusal == REFUSAL_CLIENT_CLOSED ? 0 : refusal_info(refusal)->status;
    return (struct message_report){.status = (uint16_t)status, .error = (uint8_t)refusal};
}

void authz_refuse(struct authz *authz, uint64_t id, const struct access_request *request,
                  struct decision *decision)
{
    struct message_report report = report_of(decision->refusal);
    char request_id[REQUEST_ID_SIZE];

    request_log_new_id(&authz->log, request_id);
    if (quota_admit_refusal(request->quota, clock_steady(), decision->refusal)) {
        request_log_decision(&authz->log, request_id, request, decision);
        request_log_response(&authz->log, request_id, &report, 0);
    } else {
        request_log_count_only(&authz->log, &report);
    }
    notify_refused(authz->notifier, request, decision);
    decision_send(decision, authz->runtime->proxy, MESSAGE_REFUSE, id, request_id);
}

static bool check_form(const struct access_request *request, struct error *err)
{
    if (request->target.scheme >= SCHEME_COUNT)
        return FAIL(err, "the scheme is unknown");
    /* P2: nothing in a tunnel is parsed, so no secret can be placed there. */
    if (request->target.scheme == SCHEME_TCP &&
        (request->slot_count || request->override_count || request->target.path.len))
        return FAIL(err, "a tunnel has only a host and a port");
    for (size_t i = 0; i < request->override_count; i++) {
        if (!request->overrides[i].len || !span_all(request->overrides[i], ascii_is_tchar))
            return FAIL(err, "a method-override header does not name one method");
    }
    return target_check(&request->target, err);
}

bool authz_admit(struct authz *authz, const struct message_authorize *asked,
                 struct access_request *request)
{
    AUTO_DECISION struct decision decision = DECISION_INIT;
    struct error err;

    *request = (struct access_request){
        .target = {asked->method, asked->scheme, .port = asked->port, .path = asked->path},
        .overrides = asked->overrides,
        .override_count = asked->override_count,
        .slots = asked->slots,
        .slot_count = asked->slot_count,
    };
    bool has_host = request_set_host(request, asked->host, &err);
    bool is_admitted = authz_identify(authz, &asked->caller, request, &decision);

    if (asked->problem) {
        /* The proxy disconnects on the problem's own code, so that code replaces any other. */
        decision_free(&decision);
        decision_refuse(&decision, asked->problem, "%.*s", SPAN_ARGS(asked->problem_text));
    } else if (is_admitted && !(has_host && check_form(request, &err))) {
        decision_refuse(&decision, REFUSAL_BAD_REQUEST, "%s", err.text);
    }
    if (decision.refusal)
        authz_refuse(authz, asked->id, request, &decision);
    return !decision.refusal;
}

/* Ending */

static void close_request(struct authz *authz, struct inflight *inflight,
                          const struct message_report *report)
{
    int64_t ended = report->ended ?: clock_steady();
    inspection_cancel(authz->inspections, inflight);
    request_log_response(&authz->log, inflight->request_id, report,
                         MAX(ended, inflight->request.time) - inflight->request.time);
    inflight_close(inflight);
}

/* Stops a request in any state but ABORTED. It is gone afterwards, unless it has a lease. */
static void stop_request(struct authz *authz, struct inflight *inflight, struct decision *decision)
{
    const struct access_request *request = &inflight->request;
    struct message_report report = report_of(decision->refusal);
    bool is_leased = inflight->state == INFLIGHT_LEASED;

    decision_send(decision, authz->runtime->proxy, is_leased ? MESSAGE_ABORT : MESSAGE_REFUSE,
                  inflight->id, inflight->request_id);
    if (is_leased) {
        inspection_cancel(authz->inspections, inflight);
        inflight->aborted_for = decision->refusal;
        inflight_set_state(inflight, INFLIGHT_ABORTED);
        return;
    }
    if (inflight->state == INFLIGHT_WAITING) {
        if (!decision->offending_use.secret && request->use_count)
            decision->offending_use = request->uses[0];
        gates_release(inflight);
        request_log_decision(&authz->log, inflight->request_id, request, decision);
    }
    close_request(authz, inflight, &report);
}

static void stop_with(struct authz *authz, struct inflight *inflight, enum refusal refusal,
                      const char *message)
{
    AUTO_DECISION struct decision decision = DECISION_INIT;
    decision_refuse(&decision, refusal, "%s", message);
    stop_request(authz, inflight, &decision);
}

/* Deciding */

/* Returns whether the request now waits. If it does not, it may be gone. */
static bool run_gates(struct authz *authz, struct inflight *inflight, struct decision *decision)
{
    enum gate_answer answer = gates_run(authz->gates, inflight, decision);
    if (answer == GATE_REFUSE) {
        notify_refused(authz->notifier, &inflight->request, decision);
        stop_request(authz, inflight, decision);
    }
    if (answer == GATE_PASS) {
        request_log_decision(&authz->log, inflight->request_id, &inflight->request, decision);
        inflight->audit_failures = authz->runtime->audit_failures;
        inflight_set_state(inflight, INFLIGHT_RECORDED);
    }
    return answer == GATE_WAIT;
}

/* P4: a token that stands in two places of one request is spent once. */
static void spend_tokens(struct access_request *request)
{
    for (size_t i = 0; i < request->use_count; i++) {
        size_t first = 0;
        while (request->uses[first].token != request->uses[i].token)
            first++;
        if (first == i && request->uses[i].token)
            token_spend(request->uses[i].token);
    }
    request->has_spent_tokens = true;
}

void authz_decide(struct authz *authz, uint64_t id, struct access_request *request)
{
    const struct token_index *tokens = sessions_token_index(authz->sessions);
    AUTO_DECISION struct decision decision = DECISION_INIT;

    bool is_allowed = judge_rules(request, &decision) &&
                      judge_slots(tokens, authz->runtime->secrets, request, &decision);
    struct inflight *inflight =
        is_allowed ? inflight_open(authz->inflights, id, request, &decision) : NULL;
    if (inflight) {
        request_log_new_id(&authz->log, inflight->request_id);
        inflight->request.is_unlisted = decision.is_unlisted;
        spend_tokens(&inflight->request);
        quota_charge_response(request->quota);
        if (run_gates(authz, inflight, &decision))
            inflight_keep_slots(inflight, request->slots, request->slot_count);
    } else {
        authz_refuse(authz, id, request, &decision);
    }
    quota_charge_budget(request->quota, &decision.budget);
}

static void on_wake(void *context, struct inflight *inflight)
{
    struct authz *authz = context;
    struct quota *quota = inflight->request.quota;
    AUTO_DECISION struct decision decision = DECISION_INIT;

    /* This also finds the deciding rule again, for the gates and for the record. */
    if (review_inflight(authz->runtime, sessions_token_index(authz->sessions), inflight, &decision))
        run_gates(authz, inflight, &decision);
    else
        stop_request(authz, inflight, &decision);
    quota_charge_budget(quota, &decision.budget);
}

static bool refuse_unrecorded(struct decision *decision)
{
    decision_refuse(decision, REFUSAL_UNAVAILABLE,
                    "the audit log cannot be written, and no request leaves unrecorded");
    return decision_hint(decision, "Postern's own output tells the operator why");
}

void authz_send_leases(struct authz *authz)
{
    struct runtime *runtime = authz->runtime;

    runtime_commit(runtime);
    /* Only a lease leads to a look-up, so the request that follows an edit already sees it. */
    if (inflight_first_recorded(authz->inflights))
        proxy_link_update_dns(runtime->proxy);

    for (struct inflight *inflight; (inflight = inflight_first_recorded(authz->inflights));) {
        AUTO_DECISION struct decision decision = DECISION_INIT;
        if (inflight->audit_failures != runtime->audit_failures) { /* P6 */
            refuse_unrecorded(&decision);
            decision_send(&decision, runtime->proxy, MESSAGE_REFUSE, inflight->id,
                          inflight->request_id);
            inflight_close(inflight);
        } else if (lease_send(runtime, inflight, &decision)) {
            inflight_set_state(inflight, INFLIGHT_LEASED);
            quota_charge_budget(inflight->request.quota, &decision.budget);
        } else {
            stop_request(authz, inflight, &decision);
        }
    }
}

/* The proxy's messages about an open request */

/* The proxy wants to send the request once more, for another range. */
static void record_resend(struct authz *authz, struct inflight *inflight)
{
    const struct access_request *request = &inflight->request;
    AUTO_DECISION struct decision decision = DECISION_INIT;

    if (quota_check_log(request->quota, clock_steady(), &decision)) {
        struct audit *audit = session_begin_record(request->session, "resend");
        audit_text(audit, "request_id", inflight->request_id);
        request_log_add_target(audit, request);
        audit_end(audit);
        if (!runtime_commit(authz->runtime)) /* P6 */
            refuse_unrecorded(&decision);
    }
    if (decision.refusal)
        stop_request(authz, inflight, &decision);
    else
        proxy_link_send(authz->runtime->proxy,
                        &(struct message){MESSAGE_RECORDED, .resend = {inflight->id}});
}

static void take_report(struct authz *authz, struct inflight *inflight,
                        struct message_report report)
{
    if (inflight->state == INFLIGHT_WAITING) {
        stop_with(authz, inflight, report.error ?: REFUSAL_CLIENT_CLOSED,
                  "the request ended while it waited");
        return;
    }
    if (inflight->state == INFLIGHT_LEASED && report.error == REFUSAL_ADDRESS_BLOCKED) {
        AUTO_DECISION struct decision decision = DECISION_INIT;
        decision_refuse(&decision, report.error, "its address is not public; see network.private");
        notify_refused(authz->notifier, &inflight->request, &decision);
    }
    if (inflight->state == INFLIGHT_ABORTED && report.error)
        report.error = (uint8_t)inflight->aborted_for;
    close_request(authz, inflight, &report);
}

static struct inflight *find_leased(const struct authz *authz, uint64_t id)
{
    struct inflight *inflight = inflight_find(authz->inflights, id);
    return inflight && inflight->state == INFLIGHT_LEASED ? inflight : NULL;
}

/* Any of these may cross a REFUSE or an ABORT on its way, and is then ignored. */
void authz_follow_exchange(struct authz *authz, const struct message *message)
{
    struct inflight *inflight;

    if (message->type == MESSAGE_REPORT &&
        (inflight = inflight_find(authz->inflights, message->report.id)))
        take_report(authz, inflight, message->report);
    if (message->type == MESSAGE_PREVIEW &&
        (inflight = inflight_find(authz->inflights, message->preview.id)))
        gates_preview(inflight, &message->preview);
    if (message->type == MESSAGE_INSPECT)
        inspection_answer(authz->inspections, find_leased(authz, message->inspect.exchange),
                          &message->inspect);
    if (message->type == MESSAGE_RESEND && (inflight = find_leased(authz, message->resend.id)))
        record_resend(authz, inflight);
    if (message->type == MESSAGE_REJECTED &&
        (inflight = find_leased(authz, message->rejected.id))) {
        for (size_t i = 0; i < inflight->request.use_count; i++)
            cached_secret_reject(inflight->leased[i].secret, inflight->leased[i].version);
    }
}

void authz_abort_all(struct authz *authz, const char *message)
{
    struct table_cursor cursor = {0};
    for (struct inflight *inflight; (inflight = inflight_next(authz->inflights, &cursor));) {
        if (inflight->state != INFLIGHT_ABORTED)
            stop_with(authz, inflight, REFUSAL_UNAVAILABLE, message);
    }
}

void authz_close_all(struct authz *authz)
{
    struct table_cursor cursor = {0};
    for (struct inflight *inflight; (inflight = inflight_next(authz->inflights, &cursor));)
        take_report(authz, inflight, (struct message_report){.error = REFUSAL_UNAVAILABLE});
}

/* Changes to a session. P3, P4: each reaches its open requests before anything else happens. */

static void on_session_changed(void *context, struct session *session)
{
    struct authz *authz = context;
    struct inflight *first = inflight_first_of(authz->inflights, session), *next;
    int64_t steps = 0, count = 0;

    for (struct inflight *each = first; each; each = LIST_NEXT(each, in_session))
        steps += count++ < REVIEW_SLOW_REQUESTS ? REQUEST_STEPS_MAX : REVIEW_STEPS_PER_REQUEST;

    for (struct inflight *inflight = first; inflight; inflight = next) {
        AUTO_DECISION struct decision decision = {.budget = {steps}};
        struct quota *quota = inflight->request.quota;
        next = LIST_NEXT(inflight, in_session);
        if (review_inflight(authz->runtime, sessions_token_index(authz->sessions), inflight,
                            &decision)) {
            inspection_review(authz->inspections, inflight);
            gates_review(inflight, &decision);
        } else {
            stop_request(authz, inflight, &decision);
        }

        int64_t spent = steps - decision.budget.steps_left;
        quota_charge_budget(quota, &(struct match_budget){REQUEST_STEPS_MAX - spent});
        steps -= spent;
    }
}

static bool carries(const struct access_request *request, const struct token *token)
{
    for (size_t i = 0; i < request->use_count; i++) {
        if (request->uses[i].token == token)
            return true;
    }
    return false;
}

static void on_token_revoked(void *context, struct token *token)
{
    struct authz *authz = context;
    struct inflight *inflight = inflight_first_of(authz->inflights, token->session), *next;

    token_ref(token);
    for (; inflight; inflight = next) {
        next = LIST_NEXT(inflight, in_session);
        if (carries(&inflight->request, token))
            stop_with(authz, inflight, REFUSAL_TOKEN_INVALID, "the token has been revoked");
    }
    token_unref(token);
}

static void on_session_ending(void *context, struct session *session)
{
    struct authz *authz = context;
    for (struct inflight *inflight; (inflight = inflight_first_of(authz->inflights, session));)
        stop_with(authz, inflight, REFUSAL_SESSION_REQUIRED, "the session has ended");
    approvals_forget_session(authz->approvals, session);
    notifier_forget_session(authz->notifier, session);
    quota_free(table_remove(&authz->quotas, TABLE_KEY(session->number)));
}

/* Setup and accessors */

struct authz *authz_new(struct runtime *runtime, struct sessions *sessions, bool is_run)
{
    struct authz *authz = NEW(struct authz);
    struct counters *counters = &authz->log.counters;

    authz->runtime = runtime;
    authz->sessions = sessions;
    request_log_init(&authz->log, runtime->audit);
    authz->unauthenticated = quota_new(runtime, NULL);
    authz->inflights = inflight_table_new(&(struct inflight_table_options){
        runtime->loop, INFLIGHT_SESSION_SIZE_MAX, INFLIGHT_SIZE_MAX, on_wake, authz});
    authz->notifier = notifier_new(runtime, is_run);
    authz->approvals = approvals_new(runtime, counters, authz->notifier);
    authz->gates = gates_new(&(struct gate_context){runtime, authz->approvals, counters});
    authz->inspections = inspections_new(runtime, authz->approvals);
    sessions_observe(sessions, (struct session_observer){on_session_changed, on_token_revoked,
                                                         on_session_ending, authz});
    return authz;
}

static void free_quota(void *quota)
{
    quota_free(quota);
}

void authz_free(struct authz *authz)
{
    if (!authz)
        return;
    inspections_free(authz->inspections);
    gates_free(authz->gates);
    approvals_free(authz->approvals);
    notifier_free(authz->notifier);
    inflight_table_free(authz->inflights);
    table_free(&authz->quotas, free_quota);
    quota_free(authz->unauthenticated);
    mem_free(authz);
}

struct approvals *authz_approvals(const struct authz *authz)
{
    return authz->approvals;
}

struct notifier *authz_notifier(const struct authz *authz)
{
    return authz->notifier;
}

struct request_log *authz_log(struct authz *authz)
{
    return &authz->log;
}

size_t authz_count_open(const struct authz *authz)
{
    return inflight_count(authz->inflights);
}

bool authz_is_open(const struct authz *authz, uint64_t id)
{
    return inflight_find(authz->inflights, id) != NULL;
}
