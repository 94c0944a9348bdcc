#include "broker/authz/inspection.h"

#include "broker/authz/inspector.h"
#include "broker/authz/quota.h"
#include "common/timer.h"

static const struct inspector_judge *const judges[INSPECTOR_COUNT] = {
    [INSPECTOR_MCP] = &mcp_inspector_judge,
    [INSPECTOR_GIT] = &git_inspector_judge,
    [INSPECTOR_SCAN] = &scan_inspector_judge,
};

struct inspections {
    struct runtime *runtime;
    struct approvals *approvals;
    struct table waiting; /* by their request's id, the batches that wait for the operator */
};

struct judged_item {
    struct inspect_item item;
    enum refusal refusal;
    struct buf reason;
    const char *rule; /* the policy's, so it lasts only until the batch waits */
    struct buf ask;   /* empty unless the operator must be asked */
    bool is_approved;
};

/* The items of one INSPECT. It has its own copy of them, since it may wait. */
struct item_batch {
    struct inspections *inspections;
    struct inflight *inflight;
    const struct inspector_judge *judge;
    uint64_t id;
    struct buf texts, query;

    struct event *wake; /* NULL until it first waits */
    struct approval *approval;
    struct judged_item *asked; /* the item that the approval is about */

    size_t count;
    struct judged_item items[];
};

struct inspections *inspections_new(struct runtime *runtime, struct approvals *approvals)
{
    struct inspections *inspections = NEW(struct inspections);
    *inspections = (struct inspections){runtime, approvals};
    return inspections;
}

void inspections_free(struct inspections *inspections)
{
    table_free(&inspections->waiting, NULL);
    mem_free(inspections);
}

void inspection_configs_free(struct inspection_configs *configs)
{
    for (enum inspector_id id = 0; id < INSPECTOR_COUNT; id++)
        buf_free(&configs->items[id]);
}

void inspection_configure(struct inflight *inflight, struct match_budget *budget,
                          struct inspection_configs *configs, struct message_lease *lease)
{
    for (enum inspector_id id = 0; id < INSPECTOR_COUNT; id++) {
        if (!judges[id]->applies(&inflight->request, budget, &configs->items[id]))
            continue;
        lease->checks[id] = (struct inspect_config){true, buf_span(&configs->items[id])};
        inflight->inspectors |= 1U << id;
    }
}

void inspection_list_requirements(const struct access_request *request, struct requirements *list)
{
    for (enum inspector_id id = 0; id < INSPECTOR_COUNT; id++) {
        AUTO_BUF struct buf config = {0};
        if (!judges[id]->applies(request, &list->decision->budget, &config))
            continue;
        struct digest digest = digest_of(buf_span(&config));
        AUTO_FREE char *hex = digest_to_hex(&digest);
        requirements_add(
            list, mem_format("inspector %d %s", id, hex), REFUSAL_UNAVAILABLE,
            "the policy has just added or changed a check on this request; send it again");
    }
}

static struct item_batch *new_batch(struct inspections *inspections, struct inflight *inflight,
                                    const struct message_inspect *asked)
{
    size_t count = asked->item_count;
    struct item_batch *batch = mem_alloc(sizeof *batch + count * sizeof(struct judged_item));
    *batch = (struct item_batch){inspections, inflight, judges[asked->inspector], asked->id,
                                 .count = count};

    buf_add(&batch->query, asked->query);
    for (size_t i = 0; i < count; i++) {
        buf_add(&batch->texts, asked->items[i].name);
        buf_add(&batch->texts, asked->items[i].detail);
    }
    struct span texts = buf_span(&batch->texts);
    for (size_t i = 0; i < count; i++) {
        struct inspect_item *item = &batch->items[i].item;
        *item = asked->items[i];
        item->name = span_take(&texts, item->name.len);
        item->detail = span_take(&texts, item->detail.len);
    }
    return batch;
}

static struct item_batch *find_waiting(const struct inspections *inspections,
                                       const struct inflight *inflight)
{
    return table_get(&inspections->waiting, TABLE_KEY(inflight->id));
}

static void free_batch(struct item_batch *batch)
{
    if (batch->wake)
        table_remove(&batch->inspections->waiting, TABLE_KEY(batch->inflight->id));
    approval_free(batch->approval);
    for (size_t i = 0; i < batch->count; i++) {
        buf_free(&batch->items[i].reason);
        buf_free(&batch->items[i].ask);
    }
    timer_free(batch->wake);
    buf_free(&batch->texts);
    buf_free(&batch->query);
    mem_free(batch);
}

static void refuse_item(struct judged_item *item, const struct decision *decision)
{
    item->refusal = decision->refusal;
    buf_add(&item->reason, buf_span(&decision->message));
    mask_tokens(&item->reason);
    buf_truncate(&item->reason, MESSAGE_REASON_MAX);
}

/* Returns whether no item is refused. */
static bool judge_items(struct item_batch *batch)
{
    const struct access_request *request = &batch->inflight->request;
    struct match_budget budget = REQUEST_BUDGET;
    bool is_clear = true;

    AUTO_FREE void *entries =
        batch->judge->find_entries && batch->count
            ? batch->judge->find_entries(request, &batch->items[batch->count - 1].item, &budget)
            : NULL;
    quota_charge_budget(request->quota, &budget);

    for (struct judged_item *item = batch->items; item < batch->items + batch->count; item++) {
        AUTO_DECISION struct decision decision = {budget};
        buf_truncate(&item->ask, 0);
        if (!item->refusal && decision_check_budget(&decision))
            batch->judge->judge(request, entries, &item->item, &decision, &item->ask);
        item->rule = decision.tool_rule;
        if (decision.refusal)
            refuse_item(item, &decision);
        is_clear &= !item->refusal;
    }
    return is_clear;
}

static void record_item(const struct item_batch *batch, const struct judged_item *item,
                        bool is_clear)
{
    const struct access_request *request = &batch->inflight->request;
    const char *event = batch->judge->event(&item->item);
    if (!event)
        return;
    struct audit *audit = session_begin_record(request->session, event);
    audit_text(audit, "id", batch->inflight->request_id);
    batch->judge->record(audit, request, &item->item);
    audit_text(audit, "verdict", is_clear ? "allow" : item->refusal ? "deny" : "withheld");
    audit_text(audit, "error", item->refusal ? refusal_info(item->refusal)->code : NULL);
    if (item->rule)
        audit_text(audit, "rule", item->rule);
    if (item->refusal)
        audit_span(audit, "reason", buf_span(&item->reason));
    audit_end(audit);
}

static void send_results(const struct inspections *inspections, struct message_inspected inspected)
{
    proxy_link_send(inspections->runtime->proxy,
                    &(struct message){MESSAGE_INSPECTED, .inspected = inspected});
}

static void refuse_all(const struct inspections *inspections, uint64_t id, size_t count,
                       enum refusal refusal, const char *reason)
{
    AUTO_FREE struct inspect_result *results = mem_array(count, sizeof *results);
    for (size_t i = 0; i < count; i++)
        results[i] = (struct inspect_result){(uint8_t)refusal, span_of(reason)};
    send_results(inspections, (struct message_inspected){id, results, count});
}

static void conclude(struct item_batch *batch, bool is_clear)
{
    AUTO_FREE struct inspect_result *results = mem_array(batch->count, sizeof *results);
    for (size_t i = 0; i < batch->count; i++) {
        const struct judged_item *item = &batch->items[i];
        record_item(batch, item, is_clear);
        results[i] = (struct inspect_result){(uint8_t)item->refusal, buf_span(&item->reason)};
    }
    if (runtime_commit(batch->inspections->runtime)) /* P6 */
        send_results(batch->inspections,
                     (struct message_inspected){batch->id, results, batch->count});
    else
        refuse_all(batch->inspections, batch->id, batch->count, REFUSAL_UNAVAILABLE,
                   "the audit log cannot be written, and nothing passes unrecorded");
    free_batch(batch);
}

static void on_wake(evutil_socket_t fd, short what, void *context);

/* Returns whether the batch now waits. If it cannot, the decision has a refusal. */
static bool ask_operator(struct item_batch *batch, struct judged_item *item,
                         struct decision *decision)
{
    struct inspections *inspections = batch->inspections;

    if (!batch->wake && find_waiting(inspections, batch->inflight))
        return decision_refuse(decision, REFUSAL_UNAVAILABLE,
                               "this request already waits for approval");
    if (!batch->wake) {
        batch->wake = mem_check(evtimer_new(inspections->runtime->loop, on_wake, batch));
        table_put(&inspections->waiting, TABLE_KEY(batch->inflight->id), batch);
    }
    batch->asked = item;
    batch->approval = approval_new(inspections->approvals, batch->inflight, buf_text(&item->ask),
                                   batch->wake, decision);
    REQUIRE(batch->approval);
    approval_set_preview(batch->approval,
                         &(struct message_preview){.body = item->item.detail,
                                                   .is_final = true,
                                                   .is_whole = true,
                                                   .query = buf_span(&batch->query)});
    send_results(inspections, (struct message_inspected){batch->id, .is_held = true});
    return true;
}

/* The policy may change during a wait, so all items are judged afresh each time. */
static void advance(struct item_batch *batch)
{
    AUTO_DECISION struct decision decision = DECISION_INIT;
    bool is_clear = judge_items(batch);

    if (is_clear && batch->approval)
        return;
    for (struct judged_item *item = batch->items; is_clear && item < batch->items + batch->count;
         item++) {
        if (!buf_len(&item->ask) || item->is_approved)
            continue;
        item->is_approved =
            approvals_cover(batch->inspections->approvals, batch->inflight, buf_text(&item->ask));
        if (item->is_approved)
            continue;
        if (ask_operator(batch, item, &decision))
            return;
        refuse_item(item, &decision);
        is_clear = false;
    }
    conclude(batch, is_clear);
}

/* After the operator's answer, or after a review. */
static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct item_batch *batch = context;
    AUTO_DECISION struct decision decision = DECISION_INIT;
    enum gate_answer answer = approval_outcome(batch->approval, &decision);

    batch->asked->is_approved = answer == GATE_PASS;
    if (answer == GATE_REFUSE)
        refuse_item(batch->asked, &decision);
    if (answer != GATE_WAIT)
        approval_free(TAKE(batch->approval));
    advance(batch);
}

void inspection_answer(struct inspections *inspections, struct inflight *inflight,
                       const struct message_inspect *asked)
{
    AUTO_DECISION struct decision decision = DECISION_INIT;

    if (!inflight || !(inflight->inspectors & 1U << asked->inspector))
        decision_refuse(&decision, REFUSAL_UNAVAILABLE, "the request has been stopped");
    else if (quota_check_log(inflight->request.quota, clock_steady(), &decision))
        advance(new_batch(inspections, inflight, asked));
    if (decision.refusal)
        refuse_all(inspections, asked->id, asked->item_count, decision.refusal,
                   buf_text(&decision.message));
}

void inspection_review(struct inspections *inspections, const struct inflight *inflight)
{
    const struct item_batch *batch = find_waiting(inspections, inflight);
    if (batch)
        event_active(batch->wake, EV_TIMEOUT, 0);
}

void inspection_cancel(struct inspections *inspections, const struct inflight *inflight)
{
    struct item_batch *batch = find_waiting(inspections, inflight);
    if (batch)
        free_batch(batch);
}
