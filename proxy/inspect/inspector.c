#include "proxy/inspect/inspector.h"

#include "common/log.h"

static void on_answer(struct pending_rpc *question, const struct message *answer)
{
    struct inquiry *inquiry = CONTAINER_OF(question, struct inquiry, question);
    const struct message_inspected *inspected = &answer->inspected;
    if (answer->type != MESSAGE_INSPECTED ||
        (!inspected->is_held && inspected->result_count != inquiry->count))
        log_fatal("the broker's answer does not fit an inquiry");
    inquiry->inspection->is_held = inspected->is_held;
    task_wake(inquiry->inspection->task);
    if (inspected->is_held)
        return;

    for (size_t i = 0; i < inquiry->count; i++)
        buf_add(&inquiry->reasons, inspected->results[i].reason);
    struct span reasons = buf_span(&inquiry->reasons);
    for (size_t i = 0; i < inquiry->count; i++)
        inquiry->results[i] = (struct inspect_result){
            inspected->results[i].refusal, span_take(&reasons, inspected->results[i].reason.len)};
    rpc_end(question);
}

bool inquiry_send(struct inquiry *inquiry, struct inspection *inspection,
                  enum inspector_id inspector, struct inspect_item *items, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += items[i].name.len + items[i].detail.len;
    if (count > MESSAGE_ITEMS_MAX || size > MESSAGE_ITEMS_SIZE_MAX)
        return false;

    inquiry_free(inquiry);
    if (count == 0)
        return true;
    inquiry->question.on_answer = on_answer;
    inquiry->inspection = inspection;
    inquiry->results = mem_array(count, sizeof *inquiry->results);
    inquiry->count = count;
    for (size_t i = 0; i < count; i++)
        inquiry->results[i].refusal = REFUSAL_UNAVAILABLE;
    rpc_send(&(struct message){
        .type = MESSAGE_INSPECT,
        .inspect = {rpc_begin(&inquiry->question), inspection->exchange, (uint8_t)inspector, items,
                    count, request_shown_query(inspection->request)},
    });
    return true;
}

const struct inspect_result *inquiry_refusal(const struct inquiry *inquiry)
{
    for (size_t i = 0; i < inquiry->count; i++) {
        if (inquiry->results[i].refusal)
            return &inquiry->results[i];
    }
    return NULL;
}

void inquiry_free(struct inquiry *inquiry)
{
    rpc_end(&inquiry->question);
    mem_free(inquiry->results);
    buf_free(&inquiry->reasons);
    *inquiry = (struct inquiry){0};
}

struct part inspection_refuse(struct inspection *inspection, const struct inspect_result *decision)
{
    failure_set(inspection->failure, decision->refusal, "%.*s", SPAN_ARGS(decision->reason));
    return part_error(decision->refusal, "a check refused it");
}
