#include "broker/authz/approvals.h"

#include "broker/authz/notice.h"
#include "broker/authz/sight.h"
#include "broker/broker.h"
#include "broker/metrics.h"
#include "common/json.h"
#include "common/quantity.h"
#include "common/random.h"
#include "common/timer.h"

/* A body usually follows its head at once, and nobody should have to decide without it. */
#define BODY_GRACE (CLOCK_SECOND / 2)

struct approval {
    char id[APPROVAL_ID_LENGTH + 1];
    struct broker *broker;
    struct approval_question question; /* with its own copy of the grounds */
    struct sight sight;
    int64_t created_at;       /* on the wall clock */
    int64_t held_at, timeout; /* on the steady clock */
    struct event *timer;
    LIST_ENTRY(approval) link;
};

static struct session *session_of(const struct approval *approval)
{
    return approval->question.inflight->request.session;
}

static void record(const struct inflight *inflight, const char *id, const char *grounds,
                   enum approval_step step, bool for_session)
{
    struct audit *audit = inflight->request.session->broker->audit;

    records_begin(audit, "approval", inflight->request.session);
    audit_text(audit, "outcome", approvals_step_name(step));
    audit_text(audit, "approval_id", id);
    audit_text(audit, "request_id", inflight->request_id);
    records_add_target(audit, &inflight->request, span_of(inflight->request.target.host.name));
    audit_text(audit, "rules", grounds);
    if (step == APPROVAL_APPROVED)
        audit_bool(audit, "for_session", for_session);
    audit_end(audit);
    metrics_count_approval(step);
}

static void record_step(const struct approval *approval, enum approval_step step)
{
    record(approval->question.inflight, approval->id, approval->question.grounds, step, false);
}

const char *approvals_step_name(enum approval_step step)
{
    static const char *const names[APPROVAL_STEP_COUNT] = {
        [APPROVAL_HELD] = "held",           [APPROVAL_APPROVED] = "approved",
        [APPROVAL_COVERED] = "covered",     [APPROVAL_REJECTED] = "rejected",
        [APPROVAL_TIMED_OUT] = "timed_out", [APPROVAL_WITHDRAWN] = "withdrawn",
    };
    return names[step];
}

static void discard(struct approval *approval)
{
    LIST_REMOVE(approval, link);
    approval->broker->approvals.count--;
    session_of(approval)->consents.waiting--;
    timer_free(approval->timer);
    sight_free(&approval->sight);
    mem_free((char *)approval->question.grounds);
    mem_free(approval);
}

static void conclude(struct approval *approval, struct decision *decision)
{
    struct approval_question question = approval->question;
    discard(approval);
    question.done(question.context, decision);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct approval *approval = context;
    AUTO_DECISION struct decision decision = {0};
    AUTO_BUF struct buf wait = {0};

    quantity_format_duration(&wait, approval->timeout);
    decision_refuse(&decision, REFUSAL_APPROVAL_TIMEOUT,
                    "this needs the operator's approval, and none came within %s", buf_text(&wait));
    decision_hint(&decision, "ask the operator to run `postern approvals --watch`, then try again");
    record_step(approval, APPROVAL_TIMED_OUT);
    conclude(approval, &decision);
}

bool approvals_cover(const struct inflight *inflight, const char *grounds)
{
    const char *id = table_get(&inflight->request.session->consents.standing, span_of(grounds));
    if (id)
        record(inflight, id, grounds, APPROVAL_COVERED, false);
    return id;
}

static bool check_room(const struct broker *broker, const struct session *session,
                       struct decision *decision)
{
    if (session->consents.waiting >= APPROVALS_SESSION_MAX)
        return decision_refuse(
            decision, REFUSAL_RATE_LIMITED,
            "%d requests of this session wait for approval; let some be answered",
            APPROVALS_SESSION_MAX);
    return broker->approvals.count < APPROVALS_MAX ||
           decision_refuse(decision, REFUSAL_UNAVAILABLE,
                           "too many requests wait for approval; try again later");
}

struct approval *approvals_hold(struct broker *broker, const struct approval_question *question,
                                struct decision *decision)
{
    const struct request *request = &question->inflight->request;
    if (!check_room(broker, request->session, decision))
        return NULL;

    struct approval *approval = NEW(struct approval);
    random_hex(approval->id, APPROVAL_ID_LENGTH);
    approval->broker = broker;
    approval->question = *question;
    approval->question.grounds = mem_strdup(question->grounds);
    approval->sight.is_final = request->target.scheme == SCHEME_TCP;
    approval->created_at = clock_wall();
    approval->held_at = clock_steady();
    approval->timeout = (int64_t)broker->policy->limits.items[LIMIT_APPROVAL_TIMEOUT];
    approval->timer = mem_check(evtimer_new(broker->loop, on_timeout, approval));
    timer_set(approval->timer, approval->timeout);

    LIST_INSERT_HEAD(&broker->approvals.list, approval, link);
    broker->approvals.count++;
    request->session->consents.waiting++;
    record_step(approval, APPROVAL_HELD);
    notice_give(broker, request);
    return approval;
}

void approvals_show_preview(struct approval *approval, const struct message_preview *preview)
{
    approval->sight.is_upgrade = preview->is_upgrade;
    sight_set_query(&approval->sight, preview->query);
    sight_set_body(&approval->sight, preview->body, preview->is_whole, preview->is_final);
}

void approvals_withdraw(struct approval *approval)
{
    if (!approval)
        return;
    record_step(approval, APPROVAL_WITHDRAWN);
    discard(approval);
}

/* Timers do not count time spent suspended, so they can be hours late. */
static bool is_live(const struct approval *approval, int64_t now)
{
    if (now < approval->held_at + approval->timeout && now < session_of(approval)->deadline)
        return true;
    event_active(approval->timer, EV_TIMEOUT, 0);
    return false;
}

static json_t *describe(const struct approval *approval)
{
    const struct session *session = session_of(approval);
    json_t *description = mem_check(
        json_pack("{s:s, s:s, s:s, s:s?, s:s?, s:o, s:o}", "id", approval->id, "session",
                  session->id, "agent", session->agent_name, "role", session->role_name,
                  "principal", session->principal, "created_at", json_time(approval->created_at),
                  "expires_at", json_time(approval->created_at + approval->timeout)));

    json_object_update_new(description, sight_describe(&approval->sight, &approval->question));
    return description;
}

json_t *approvals_list(const struct approvals *approvals)
{
    json_t *list = mem_check(json_array());
    int64_t now = clock_steady();
    const struct approval *approval;

    LIST_FOREACH (approval, &approvals->list, link) {
        bool is_ripe = approval->sight.is_final || now >= approval->held_at + BODY_GRACE;
        if (is_ripe && is_live(approval, now))
            json_array_insert_new(list, 0, describe(approval));
    }
    return list;
}

struct approval *approvals_find(const struct approvals *approvals, struct span id)
{
    struct approval *approval;
    LIST_FOREACH (approval, &approvals->list, link) {
        if (span_equal(span_of(approval->id), id))
            return is_live(approval, clock_steady()) ? approval : NULL;
    }
    return NULL;
}

bool approvals_approve(struct approval *approval, bool for_session)
{
    const struct approval_question *question = &approval->question;
    AUTO_DECISION struct decision decision = {0};

    record(question->inflight, approval->id, question->grounds, APPROVAL_APPROVED, for_session);
    REQUIRE(broker_settle(approval->broker));
    if (for_session)
        mem_free(table_put(&session_of(approval)->consents.standing, span_of(question->grounds),
                           mem_strdup(approval->id)));
    conclude(approval, &decision);
    return true;
}

void approvals_reject(struct approval *approval)
{
    AUTO_DECISION struct decision decision = {0};
    decision_refuse(&decision, REFUSAL_APPROVAL_DENIED,
                    "this needs the operator's approval, and the operator has rejected it");
    record_step(approval, APPROVAL_REJECTED);
    conclude(approval, &decision);
}
