#include "broker/authz/approvals.h"

#include "broker/authz/display.h"
#include "broker/authz/judge.h"
#include "broker/authz/request_log.h"
#include "broker/session/scope.h"
#include "common/json.h"
#include "common/quantity.h"
#include "common/random.h"
#include "common/timer.h"

/* A body usually follows its head at once, so an approval is listed only after it, or this long. */
#define BODY_GRACE (CLOCK_SECOND / 2)

struct approvals {
    struct runtime *runtime;
    struct counters *counters;
    struct notifier *notifier;
    LIST_HEAD(, approval) waiting; /* newest first */
    size_t waiting_count;
    struct table by_session; /* a session_approvals, by the session's number */
};

struct session_approvals {
    size_t waiting_count;
};

struct approval {
    char id[GRANT_ID_LENGTH + 1];
    struct approvals *approvals;
    const struct inflight *inflight;
    char *rules;
    char *host; /* for an unlisted request, the rule for its host; `rules` then starts with a line
                   on it */
    struct request_preview preview;
    enum approval_step step; /* APPROVAL_HELD while it waits */
    int64_t created_at;      /* on the wall clock */
    int64_t held_at, timeout;
    struct event *timer, *wake;
    LIST_ENTRY(approval) link;
};

struct approvals *approvals_new(struct runtime *runtime, struct counters *counters,
                                struct notifier *notifier)
{
    struct approvals *approvals = NEW(struct approvals);
    *approvals = (struct approvals){runtime, counters, notifier};
    return approvals;
}

void approvals_free(struct approvals *approvals)
{
    table_free(&approvals->by_session, mem_free);
    mem_free(approvals);
}

void approvals_forget_session(struct approvals *approvals, const struct session *session)
{
    mem_free(table_remove(&approvals->by_session, TABLE_KEY(session->number)));
}

static struct session_approvals *of_session(struct approvals *approvals,
                                            const struct inflight *inflight)
{
    struct span key = TABLE_KEY(inflight->request.session->number);
    if (!table_get(&approvals->by_session, key))
        table_put(&approvals->by_session, key, NEW(struct session_approvals));
    return table_get(&approvals->by_session, key);
}

const char *approval_step_name(enum approval_step step)
{
    static const char *const names[APPROVAL_STEP_COUNT] = {
        [APPROVAL_HELD] = "held",           [APPROVAL_APPROVED] = "approved",
        [APPROVAL_COVERED] = "covered",     [APPROVAL_REJECTED] = "rejected",
        [APPROVAL_TIMED_OUT] = "timed_out", [APPROVAL_WITHDRAWN] = "withdrawn",
    };
    return names[step];
}

/* The caller ends the record. */
static struct audit *begin_record(struct approvals *approvals, const struct inflight *inflight,
                                  const char *id, const char *rules, enum approval_step step)
{
    struct audit *audit = session_begin_record(inflight->request.session, "approval");
    audit_text(audit, "outcome", approval_step_name(step));
    audit_text(audit, "approval_id", id);
    audit_text(audit, "request_id", inflight->request_id);
    request_log_add_target(audit, &inflight->request);
    audit_text(audit, "rules", rules);
    approvals->counters->approvals[step]++;
    return audit;
}

static struct audit *begin_step(const struct approval *approval, enum approval_step step)
{
    return begin_record(approval->approvals, approval->inflight, approval->id, approval->rules,
                        step);
}

const struct session_grant *approvals_cover(struct approvals *approvals,
                                            const struct inflight *inflight, const char *rules)
{
    const struct session_grant *grant =
        grants_find_answer(&inflight->request.session->grants, rules);
    if (grant)
        audit_end(begin_record(approvals, inflight, grant->id, rules, APPROVAL_COVERED));
    return grant;
}

static void stop_waiting(struct approval *approval, enum approval_step step)
{
    approval->step = step;
    LIST_REMOVE(approval, link);
    approval->approvals->waiting_count--;
    of_session(approval->approvals, approval->inflight)->waiting_count--;
    timer_free(TAKE(approval->timer));
    if (step != APPROVAL_WITHDRAWN)
        event_active(approval->wake, EV_TIMEOUT, 0);
}

static void end_unapproved(struct approval *approval, enum approval_step step)
{
    audit_end(begin_step(approval, step));
    stop_waiting(approval, step);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    end_unapproved(context, APPROVAL_TIMED_OUT);
}

static bool check_room(struct approvals *approvals, const struct inflight *inflight,
                       struct decision *decision)
{
    if (of_session(approvals, inflight)->waiting_count >= APPROVALS_SESSION_MAX)
        return decision_refuse(
            decision, REFUSAL_RATE_LIMITED,
            "%d requests of this session wait for approval; let some be answered",
            APPROVALS_SESSION_MAX);
    return approvals->waiting_count < APPROVALS_MAX ||
           decision_refuse(decision, REFUSAL_UNAVAILABLE,
                           "too many requests wait for approval; try again later");
}

struct approval *approval_new(struct approvals *approvals, const struct inflight *inflight,
                              const char *rules, struct event *wake, struct decision *decision)
{
    if (!check_room(approvals, inflight, decision))
        return NULL;

    struct approval *approval = NEW(struct approval);
    *approval = (struct approval){
        .approvals = approvals,
        .inflight = inflight,
        .rules = mem_strdup(rules),
        .preview.is_final = inflight->request.target.scheme == SCHEME_TCP,
        .created_at = clock_wall(),
        .held_at = clock_steady(),
        .timeout = (int64_t)approvals->runtime->policy->limits.items[LIMIT_APPROVAL_TIMEOUT],
        .timer = mem_check(evtimer_new(approvals->runtime->loop, on_timeout, approval)),
        .wake = wake,
    };
    random_hex(approval->id, GRANT_ID_LENGTH);
    timer_set(approval->timer, approval->timeout);

    LIST_INSERT_HEAD(&approvals->waiting, approval, link);
    approvals->waiting_count++;
    of_session(approvals, inflight)->waiting_count++;
    audit_end(begin_step(approval, APPROVAL_HELD));
    notify_held(approvals->notifier, &inflight->request, approval->id);
    return approval;
}

void approval_set_preview(struct approval *approval, const struct message_preview *preview)
{
    display_set_preview(&approval->preview, preview);
}

enum gate_answer approval_outcome(const struct approval *approval, struct decision *decision)
{
    if (approval->step == APPROVAL_HELD)
        return GATE_WAIT;
    if (approval->step == APPROVAL_APPROVED || approval->step == APPROVAL_COVERED)
        return GATE_PASS;
    if (approval->step == APPROVAL_REJECTED) {
        decision_refuse(decision, REFUSAL_APPROVAL_DENIED,
                        "this needs the operator's approval, and the operator has rejected it");
        buf_add_text(&decision->advice, "Do not try again unless the user tells you to");
        return GATE_REFUSE;
    }
    AUTO_BUF struct buf timeout = {0};
    quantity_format_duration(&timeout, approval->timeout);
    decision_refuse(decision, REFUSAL_APPROVAL_TIMEOUT,
                    "this needs the operator's approval, and none came within %s",
                    buf_text(&timeout));
    decision_hint(decision, "ask the operator to run `postern approvals --watch`, then try again");
    if (approval->host)
        decision_suggest(decision, &approval->inflight->request);
    return GATE_REFUSE;
}

void approval_free(struct approval *approval)
{
    if (!approval)
        return;
    if (approval->step == APPROVAL_HELD)
        end_unapproved(approval, APPROVAL_WITHDRAWN);
    display_free_preview(&approval->preview);
    mem_free(approval->rules);
    mem_free(approval->host);
    mem_free(approval);
}

/* The operator's side */

size_t approvals_count_waiting(const struct approvals *approvals)
{
    return approvals->waiting_count;
}

/* Timers do not count time spent suspended, so they can be hours late. */
static bool is_live(const struct approval *approval, int64_t now)
{
    if (now < approval->held_at + approval->timeout &&
        now < approval->inflight->request.session->deadline)
        return true;
    event_active(approval->timer, EV_TIMEOUT, 0);
    return false;
}

static json_t *describe(const struct approval *approval)
{
    const struct access_request *request = &approval->inflight->request;
    const struct session *session = request->session;
    json_t *rules = mem_check(json_array());

    for (struct span lines = span_of(approval->rules); lines.len;)
        json_array_append_new(rules, display_text(span_take_until(&lines, '\n')));
    json_t *description = mem_check(
        json_pack("{s:s, s:s, s:s, s:s?, s:s?, s:o, s:o, s:s, s:o}", "id", approval->id, "session",
                  session->id, "agent", session->agent_name, "role", session->role_name,
                  "principal", session->principal, "created_at", json_time(approval->created_at),
                  "expires_at", json_time(approval->created_at + approval->timeout), "request_id",
                  approval->inflight->request_id, "rules", rules));
    json_object_set_new(description, "grants",
                        approval->host ? json_string(approval->host) : json_null());
    json_object_update_new(description, display_request(request, &approval->preview));
    return description;
}

json_t *approvals_list(const struct approvals *approvals)
{
    json_t *list = mem_check(json_array());
    int64_t now = clock_steady();
    const struct approval *approval;

    LIST_FOREACH (approval, &approvals->waiting, link) {
        bool is_ready = approval->preview.is_final || now >= approval->held_at + BODY_GRACE;
        if (is_ready && is_live(approval, now))
            json_array_insert_new(list, 0, describe(approval));
    }
    return list;
}

struct approval *approvals_find(const struct approvals *approvals, struct span id)
{
    struct approval *approval;
    LIST_FOREACH (approval, &approvals->waiting, link) {
        if (span_equal(span_of(approval->id), id))
            return is_live(approval, clock_steady()) ? approval : NULL;
    }
    return NULL;
}

static struct session_grant *make_grant(const struct approval *approval, struct error *err)
{
    json_auto_t *texts = mem_check(json_pack("[s*]", approval->host));
    struct rule_set *rules = scope_parse(texts, SCOPE_OF_OPERATOR, err);
    struct span question = span_of(approval->rules);
    if (!rules)
        return NULL;

    AUTO_GRANT struct session_grant *grant = grant_new(approval->id, GRANT_APPROVAL, rules);
    if (approval->host)
        span_take_until(&question, '\n');
    grant->question = question.len ? span_dup(question) : NULL;
    return grants_have_room_for(&approval->inflight->request.session->grants, grant, err)
               ? TAKE(grant)
               : NULL;
}

bool approval_approve(struct approval *approval, bool for_session, struct error *err)
{
    AUTO_GRANT struct session_grant *grant = NULL;
    TRY(!for_session || (grant = make_grant(approval, err)));

    struct audit *audit = begin_step(approval, APPROVAL_APPROVED);
    audit_bool(audit, "for_session", for_session);
    audit_end(audit);
    TRY(runtime_commit_grant(approval->approvals->runtime, err)); /* P6 */

    /* A grant has the session's requests judged again, which may free this approval. */
    stop_waiting(approval, APPROVAL_APPROVED);
    return !grant || session_grant(approval->inflight->request.session, &grant, err);
}

void approval_reject(struct approval *approval)
{
    end_unapproved(approval, APPROVAL_REJECTED);
    for (struct approval *next, *other = LIST_FIRST(&approval->approvals->waiting); other;
         other = next) {
        next = LIST_NEXT(other, link);
        if (approval->host && other->host && strcmp(other->host, approval->host) == 0 &&
            other->inflight->request.session == approval->inflight->request.session)
            end_unapproved(other, APPROVAL_REJECTED);
    }
}

/* The gate */

/* Every `ask` rule that matches, in any set and for any of the request's methods. */
static void list_ask_rules(const struct access_request *request, struct match_budget *budget,
                           struct strlist *lines)
{
    struct rule_query query = request_query(request);
    struct rule_chain chain;

    judge_list_sets(request, &chain);
    for (const struct rule_set **set = chain.sets; set < chain.sets + chain.length; set++) {
        AUTO_STRLIST struct strlist rules = {0};
        rule_set_list_asks(*set, &query, budget, &rules);
        for (size_t i = 0; i < rules.count; i++)
            strlist_take(lines, mem_format("%s %s: %s", rule_set_kind_name(*set), (*set)->name,
                                           rules.items[i]));
    }
}

/* Notes the approval that lets the request pass. */
static enum gate_answer pass(struct access_request *request, const char *id)
{
    memcpy(request->approval_id, id, sizeof request->approval_id);
    request->needs_standing = grants_find(&request->session->grants, span_of(id));
    return GATE_PASS;
}

static enum gate_answer check(const struct gate_context *context, struct inflight *inflight,
                              struct decision *decision)
{
    struct access_request *request = &inflight->request;
    struct approval *approval = inflight->gate_state;

    if (approval && approval->step == APPROVAL_APPROVED)
        return pass(request, approval->id);
    if (approval)
        return approval_outcome(approval, decision);
    if (!decision->needs_approval)
        return GATE_PASS;

    AUTO_STRLIST struct strlist lines = {0};
    AUTO_BUF struct buf rules = {0};
    AUTO_BUF struct buf host = {0};
    if (decision->is_unlisted) {
        rule_hint_host(&host, &request->target);
        strlist_take(
            &lines,
            mem_format(request_host_is_limited(request)
                           ? "agent %s: unlisted request; the policy limits %s, and approving for "
                             "the session opens all of it, with its credentials"
                           : "agent %s: unlisted host %s",
                       request->session->agent_name, buf_text(&host)));
    }
    list_ask_rules(request, &decision->budget, &lines);
    if (!decision_check_budget(decision))
        return GATE_REFUSE;
    for (size_t i = 0; i < lines.count; i++)
        buf_printf(&rules, "%s%s", i ? "\n" : "", lines.items[i]);
    const struct session_grant *standing =
        approvals_cover(context->approvals, inflight, buf_text(&rules));
    if (standing)
        return pass(request, standing->id);

    inflight->gate_state = approval = approval_new(context->approvals, inflight, buf_text(&rules),
                                                   inflight_wake_event(inflight), decision);
    if (!approval)
        return GATE_REFUSE;
    approval->host = decision->is_unlisted ? span_dup(buf_span(&host)) : NULL;
    if (inflight->request.target.scheme != SCHEME_TCP)
        proxy_link_send(context->runtime->proxy,
                        &(struct message){MESSAGE_PEEK, .preview = {inflight->id}});
    return GATE_WAIT;
}

static void release(struct inflight *inflight)
{
    approval_free(inflight->gate_state);
}

/* The operator answers for the rules that were shown, and for none that a reload adds. */
static void list_requirements(const struct inflight *inflight, const struct access_request *request,
                              struct requirements *list)
{
    (void)inflight;
    AUTO_STRLIST struct strlist lines = {0};
    list_ask_rules(request, &list->decision->budget, &lines);
    for (size_t i = 0; i < lines.count; i++)
        requirements_add(list, mem_format("ask %s", lines.items[i]), REFUSAL_APPROVAL_DENIED,
                         "a new rule asks for approval (%s); send the request again",
                         lines.items[i]);
}

static void on_preview(struct inflight *inflight, const struct message_preview *preview)
{
    approval_set_preview(inflight->gate_state, preview);
}

/* An unlisted request needs no answer once a grant or a new rule allows it. */
static void on_review(struct inflight *inflight, const struct decision *decision)
{
    struct approval *approval = inflight->gate_state;
    if (approval->step == APPROVAL_HELD && approval->host && !decision->needs_approval)
        end_unapproved(approval, APPROVAL_COVERED);
}

const struct gate gate_approval = {check, release, list_requirements, on_preview,
                                   .on_review = on_review};
