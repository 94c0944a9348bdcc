#include "broker/authz/inspection.h"

#include "broker/authz/approvals.h"
#include "broker/authz/judge.h"
#include "broker/broker.h"
#include "common/timer.h"
#include "common/token.h"

static const struct inspector_judge *const checks[INSPECTOR_COUNT] = {
    [INSPECTOR_MCP] = &check_mcp,
    [INSPECTOR_GIT] = &check_git,
    [INSPECTOR_SCAN] = &check_scan,
};

struct matter {
    struct inspect_item subject;
    struct buf reason, grounds; /* `grounds` is empty unless the operator must be asked */
    enum refusal refusal;
    bool is_approved;
};

/* It has its own copy of the subjects, since it may wait. */
struct inquiry {
    struct broker *broker;
    struct inflight *inflight;
    const struct inspector_judge *check;
    uint64_t id;
    struct buf texts, query;
    struct event *review; /* runs after a reload */
    struct approval *approval;
    struct matter *asked; /* what that approval is about */
    size_t count;
    struct matter matters[];
};

static bool is_needed(enum inspector_id inspector, const struct inflight *inflight,
                      struct span *terms)
{
    return checks[inspector] && checks[inspector]->applies(&inflight->request, terms);
}

void inquiry_order(struct inflight *inflight, struct message_lease *lease)
{
    judge_begin(1);
    for (enum inspector_id inspector = 0; inspector < INSPECTOR_COUNT; inspector++) {
        struct inspect_config *order = &lease->checks[inspector];
        order->is_on = inflight->has_check[inspector] =
            is_needed(inspector, inflight, &order->terms);
        if (order->is_on)
            inflight->terms[inspector] = digest_of(order->terms);
    }
    judge_charge(inflight->request.session);
}

static bool has_check_on_terms(const struct inflight *inflight, enum inspector_id inspector,
                               struct span terms)
{
    struct digest digest = digest_of(terms);
    return inflight->has_check[inspector] &&
           memcmp(&digest, &inflight->terms[inspector], sizeof digest) == 0;
}

bool inquiry_review(const struct inflight *inflight, struct decision *decision)
{
    for (enum inspector_id inspector = 0;
         inflight->state == INFLIGHT_LEASED && inspector < INSPECTOR_COUNT; inspector++) {
        struct span terms = {0};
        if (is_needed(inspector, inflight, &terms) &&
            !has_check_on_terms(inflight, inspector, terms))
            return decision_refuse(
                decision, REFUSAL_UNAVAILABLE,
                "the policy has just added or changed a check on this request; send it again");
    }
    /* From the loop, since concluding can close passages that the caller has yet to visit. */
    if (inflight->inquiry)
        event_active(inflight->inquiry->review, EV_TIMEOUT, 0);
    return true;
}

static struct inquiry *open_inquiry(struct broker *broker, struct inflight *inflight,
                                    const struct message_inspect *asked)
{
    size_t count = asked->item_count;
    struct inquiry *self = mem_alloc(sizeof *self + count * sizeof(struct matter));
    *self = (struct inquiry){broker, inflight, checks[asked->inspector], asked->id, .count = count};

    buf_add(&self->query, asked->query);
    for (size_t i = 0; i < count; i++) {
        buf_add(&self->texts, asked->items[i].name);
        buf_add(&self->texts, asked->items[i].detail);
    }
    struct span texts = buf_span(&self->texts);
    for (size_t i = 0; i < count; i++) {
        struct inspect_item *subject = &self->matters[i].subject;
        *subject = asked->items[i];
        subject->name = span_take(&texts, subject->name.len);
        subject->detail = span_take(&texts, subject->detail.len);
    }
    return self;
}

static void close_inquiry(struct inquiry *self)
{
    if (self->inflight->inquiry == self)
        self->inflight->inquiry = NULL;
    approvals_withdraw(self->approval);
    for (size_t i = 0; i < self->count; i++) {
        buf_free(&self->matters[i].reason);
        buf_free(&self->matters[i].grounds);
    }
    if (self->review)
        timer_free(self->review);
    buf_free(&self->texts);
    buf_free(&self->query);
    mem_free(self);
}

static void refuse_matter(struct matter *matter, const struct decision *decision)
{
    matter->refusal = decision->refusal;
    buf_add(&matter->reason, buf_span(&decision->message));
    if (buf_len(&matter->reason))
        token_mask(buf_bytes(&matter->reason), buf_len(&matter->reason));
    buf_truncate(&matter->reason, MESSAGE_REASON_MAX);
}

/* Returns whether no subject is refused. */
static bool judge_all(struct inquiry *self)
{
    const struct request *request = &self->inflight->request;
    bool is_clear = true;

    judge_begin(1);
    AUTO_FREE void *entries =
        self->check->find_entries && self->count
            ? self->check->find_entries(request, &self->matters[self->count - 1].subject)
            : NULL;
    bool is_overrun = judge_budget.is_exhausted;
    judge_charge(request->session);

    for (struct matter *matter = self->matters; matter < self->matters + self->count; matter++) {
        AUTO_DECISION struct decision decision = {0};
        buf_truncate(&matter->grounds, 0);
        if (!matter->refusal && is_overrun)
            judge_refuse_overrun(&decision);
        else if (!matter->refusal)
            self->check->judge(request, entries, &matter->subject, &decision, &matter->grounds);
        if (decision.refusal)
            refuse_matter(matter, &decision);
        is_clear &= !matter->refusal;
    }
    return is_clear;
}

static void record(const struct inquiry *self, const struct matter *matter, bool is_clear)
{
    struct audit *audit = self->broker->audit;
    const char *event = self->check->event(&matter->subject);
    if (!event)
        return;
    records_begin(audit, event, self->inflight->request.session);
    audit_text(audit, "id", self->inflight->request_id);
    self->check->record(audit, &self->inflight->request, &matter->subject);
    audit_text(audit, "verdict", is_clear ? "allow" : matter->refusal ? "deny" : "withheld");
    audit_text(audit, "error", matter->refusal ? refusal_info(matter->refusal)->code : NULL);
    audit_end(audit);
}

static void send_decisions(struct broker *broker, struct message_inspected inspected)
{
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_INSPECTED, .inspected = inspected});
}

static void refuse_all(struct broker *broker, uint64_t id, size_t count, enum refusal refusal,
                       const char *why)
{
    AUTO_FREE struct inspect_result *results = mem_array(count, sizeof *results);
    for (size_t i = 0; i < count; i++)
        results[i] = (struct inspect_result){(uint8_t)refusal, span_of(why)};
    send_decisions(broker, (struct message_inspected){id, results, count});
}

static void conclude(struct inquiry *self, bool is_clear)
{
    AUTO_FREE struct inspect_result *results = mem_array(self->count, sizeof *results);
    for (size_t i = 0; i < self->count; i++) {
        const struct matter *matter = &self->matters[i];
        record(self, matter, is_clear);
        results[i] = (struct inspect_result){(uint8_t)matter->refusal, buf_span(&matter->reason)};
    }
    if (broker_settle(self->broker))
        send_decisions(self->broker, (struct message_inspected){self->id, results, self->count});
    else
        refuse_all(self->broker, self->id, self->count, REFUSAL_UNAVAILABLE,
                   "the audit log cannot be written, and nothing passes unrecorded");
    close_inquiry(self);
}

/* Nobody should be asked about what the policy now refuses. */
static void on_review(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    if (!judge_all(context))
        conclude(context, false);
}

static approval_done_fn on_outcome;

/* Returns whether the inquiry now waits. If it cannot, the matter is refused. */
static bool hold(struct inquiry *self, struct matter *matter)
{
    struct inflight *inflight = self->inflight;
    struct approval_question question = {inflight, buf_text(&matter->grounds), on_outcome, self};
    struct span detail = matter->subject.detail;
    AUTO_DECISION struct decision decision = {0};

    if (inflight->inquiry && inflight->inquiry != self)
        decision_refuse(&decision, REFUSAL_UNAVAILABLE, "this request already waits for approval");
    else
        self->approval = approvals_hold(self->broker, &question, &decision);
    if (!self->approval) {
        refuse_matter(matter, &decision);
        return false;
    }
    approvals_show_preview(self->approval,
                           &(struct message_preview){.body = detail,
                                                     .is_final = true,
                                                     .is_whole = detail.len <= MESSAGE_PREVIEW_MAX,
                                                     .query = buf_span(&self->query)});
    if (!self->review)
        self->review = mem_check(evtimer_new(self->broker->loop, on_review, self));
    self->asked = matter;
    inflight->inquiry = self;
    send_decisions(self->broker, (struct message_inspected){self->id, .is_held = true});
    return true;
}

/* The policy may change during a wait, so all is judged afresh after each. */
static void advance(struct inquiry *self)
{
    bool is_clear = judge_all(self);
    for (size_t i = 0; is_clear && i < self->count; i++) {
        struct matter *matter = &self->matters[i];
        if (!buf_len(&matter->grounds) || matter->is_approved)
            continue;
        matter->is_approved = approvals_cover(self->inflight, buf_text(&matter->grounds));
        if (!matter->is_approved && hold(self, matter))
            return;
        is_clear = matter->is_approved;
    }
    conclude(self, is_clear);
}

static void on_outcome(void *context, struct decision *decision)
{
    struct inquiry *self = context;
    self->approval = NULL;
    if (decision->refusal)
        refuse_matter(self->asked, decision);
    else
        self->asked->is_approved = true;
    advance(self);
}

void inquiry_answer(struct broker *broker, const struct message_inspect *asked)
{
    struct inflight *inflight = ledger_find(&broker->ledger, asked->exchange);
    AUTO_DECISION struct decision decision = {0};

    if (!inflight || inflight->state != INFLIGHT_LEASED || !inflight->has_check[asked->inspector])
        decision_refuse(&decision, REFUSAL_UNAVAILABLE, "the request has been stopped");
    else if (allowance_check_log(inflight->request.session->allowance, clock_steady(), &decision))
        advance(open_inquiry(broker, inflight, asked));
    if (decision.refusal)
        refuse_all(broker, asked->id, asked->item_count, decision.refusal,
                   buf_text(&decision.message));
}

void inquiry_withdraw(struct inflight *inflight)
{
    if (inflight->inquiry)
        close_inquiry(inflight->inquiry);
}
