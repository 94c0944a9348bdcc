#include "broker/inquiry/inquiry.h"

#include "broker/approvals/approvals.h"
#include "broker/broker.h"
#include "broker/request/judge.h"
#include "common/timer.h"
#include "common/token.h"

static const struct check *const checks[TOPIC_COUNT] = {
    [TOPIC_MCP] = &check_mcp,
    [TOPIC_GIT] = &check_git,
    [TOPIC_SCAN] = &check_scan,
};

struct matter {
    struct subject subject;
    struct buf reason, grounds; /* `grounds` is empty unless the operator must be asked */
    enum refusal refusal;
    bool is_approved;
};

/* It has its own copy of the subjects, since it may wait. */
struct inquiry {
    struct broker *broker;
    struct passage *passage;
    const struct check *check;
    uint64_t id;
    struct buf texts, query;
    struct event *review; /* runs after a reload */
    struct approval *approval;
    struct matter *asked; /* what that approval is about */
    size_t count;
    struct matter matters[];
};

static bool is_needed(enum topic topic, const struct passage *passage, struct span *terms)
{
    return checks[topic] && checks[topic]->applies(&passage->request, terms);
}

void inquiry_order(struct passage *passage, struct message_lease *lease)
{
    judge_begin(1);
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
        struct order *order = &lease->checks[topic];
        order->is_on = passage->has_check[topic] = is_needed(topic, passage, &order->terms);
        if (order->is_on)
            passage->terms[topic] = digest_of(order->terms);
    }
    judge_charge(passage->request.session);
}

static bool has_check_on_terms(const struct passage *passage, enum topic topic, struct span terms)
{
    struct digest digest = digest_of(terms);
    return passage->has_check[topic] && memcmp(&digest, &passage->terms[topic], sizeof digest) == 0;
}

bool inquiry_review(const struct passage *passage, struct ruling *ruling)
{
    for (enum topic topic = 0; passage->state == PASSAGE_LEASED && topic < TOPIC_COUNT; topic++) {
        struct span terms = {0};
        if (is_needed(topic, passage, &terms) && !has_check_on_terms(passage, topic, terms))
            return ruling_refuse(
                ruling, REFUSAL_UNAVAILABLE,
                "the policy has just added or changed a check on this request; send it again");
    }
    /* From the loop, since concluding can close passages that the caller has yet to visit. */
    if (passage->inquiry)
        event_active(passage->inquiry->review, EV_TIMEOUT, 0);
    return true;
}

static struct inquiry *open_inquiry(struct broker *broker, struct passage *passage,
                                    const struct message_inquire *asked)
{
    size_t count = asked->subject_count;
    struct inquiry *self = mem_alloc(sizeof *self + count * sizeof(struct matter));
    *self = (struct inquiry){broker, passage, checks[asked->topic], asked->id, .count = count};

    buf_add(&self->query, asked->query);
    for (size_t i = 0; i < count; i++) {
        buf_add(&self->texts, asked->subjects[i].name);
        buf_add(&self->texts, asked->subjects[i].detail);
    }
    struct span texts = buf_span(&self->texts);
    for (size_t i = 0; i < count; i++) {
        struct subject *subject = &self->matters[i].subject;
        *subject = asked->subjects[i];
        subject->name = span_take(&texts, subject->name.len);
        subject->detail = span_take(&texts, subject->detail.len);
    }
    return self;
}

static void close_inquiry(struct inquiry *self)
{
    if (self->passage->inquiry == self)
        self->passage->inquiry = NULL;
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

static void refuse_matter(struct matter *matter, const struct ruling *ruling)
{
    matter->refusal = ruling->refusal;
    buf_add(&matter->reason, buf_span(&ruling->message));
    if (buf_len(&matter->reason))
        token_mask(buf_bytes(&matter->reason), buf_len(&matter->reason));
    buf_truncate(&matter->reason, MESSAGE_REASON_MAX);
}

/* Returns whether no subject is refused. */
static bool judge_all(struct inquiry *self)
{
    const struct request *request = &self->passage->request;
    bool is_clear = true;

    judge_begin(1);
    AUTO_FREE void *entries =
        self->check->find_entries && self->count
            ? self->check->find_entries(request, &self->matters[self->count - 1].subject)
            : NULL;
    bool is_overrun = path_steps_left() <= 0;
    judge_charge(request->session);

    for (struct matter *matter = self->matters; matter < self->matters + self->count; matter++) {
        AUTO_RULING struct ruling ruling = {0};
        buf_truncate(&matter->grounds, 0);
        if (!matter->refusal && is_overrun)
            judge_refuse_overrun(&ruling);
        else if (!matter->refusal)
            self->check->judge(request, entries, &matter->subject, &ruling, &matter->grounds);
        if (ruling.refusal)
            refuse_matter(matter, &ruling);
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
    records_begin(audit, event, self->passage->request.session);
    audit_text(audit, "id", self->passage->request_id);
    self->check->record(audit, &self->passage->request, &matter->subject);
    audit_text(audit, "verdict", is_clear ? "allow" : matter->refusal ? "deny" : "withheld");
    audit_text(audit, "error", matter->refusal ? refusal_info(matter->refusal)->code : NULL);
    audit_end(audit);
}

static void send_decisions(struct broker *broker, struct message_decide decide)
{
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_DECIDE, .decide = decide});
}

static void refuse_all(struct broker *broker, uint64_t id, size_t count, enum refusal refusal,
                       const char *why)
{
    AUTO_FREE struct decision *decisions = mem_array(count, sizeof *decisions);
    for (size_t i = 0; i < count; i++)
        decisions[i] = (struct decision){(uint8_t)refusal, span_of(why)};
    send_decisions(broker, (struct message_decide){id, decisions, count});
}

static void conclude(struct inquiry *self, bool is_clear)
{
    AUTO_FREE struct decision *decisions = mem_array(self->count, sizeof *decisions);
    for (size_t i = 0; i < self->count; i++) {
        const struct matter *matter = &self->matters[i];
        record(self, matter, is_clear);
        decisions[i] = (struct decision){(uint8_t)matter->refusal, buf_span(&matter->reason)};
    }
    if (broker_settle(self->broker))
        send_decisions(self->broker, (struct message_decide){self->id, decisions, self->count});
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
    struct passage *passage = self->passage;
    struct approval_question question = {passage, buf_text(&matter->grounds), on_outcome, self};
    struct span detail = matter->subject.detail;
    AUTO_RULING struct ruling ruling = {0};

    if (passage->inquiry && passage->inquiry != self)
        ruling_refuse(&ruling, REFUSAL_UNAVAILABLE, "this request already waits for approval");
    else
        self->approval = approvals_hold(self->broker, &question, &ruling);
    if (!self->approval) {
        refuse_matter(matter, &ruling);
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
    passage->inquiry = self;
    send_decisions(self->broker, (struct message_decide){self->id, .is_held = true});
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
        matter->is_approved = approvals_cover(self->passage, buf_text(&matter->grounds));
        if (!matter->is_approved && hold(self, matter))
            return;
        is_clear = matter->is_approved;
    }
    conclude(self, is_clear);
}

static void on_outcome(void *context, struct ruling *ruling)
{
    struct inquiry *self = context;
    self->approval = NULL;
    if (ruling->refusal)
        refuse_matter(self->asked, ruling);
    else
        self->asked->is_approved = true;
    advance(self);
}

void inquiry_answer(struct broker *broker, const struct message_inquire *asked)
{
    struct passage *passage = ledger_find(&broker->ledger, asked->exchange);
    AUTO_RULING struct ruling ruling = {0};

    if (!passage || passage->state != PASSAGE_LEASED || !passage->has_check[asked->topic])
        ruling_refuse(&ruling, REFUSAL_UNAVAILABLE, "the request has been stopped");
    else if (allowance_check_log(passage->request.session->allowance, clock_steady(), &ruling))
        advance(open_inquiry(broker, passage, asked));
    if (ruling.refusal)
        refuse_all(broker, asked->id, asked->subject_count, ruling.refusal,
                   buf_text(&ruling.message));
}

void inquiry_withdraw(struct passage *passage)
{
    if (passage->inquiry)
        close_inquiry(passage->inquiry);
}
