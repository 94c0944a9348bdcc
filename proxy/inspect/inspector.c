#include "proxy/inspect/inspector.h"

#include "common/log.h"
#include "proxy/filter/inflate.h"

extern const struct inspector mcp_inspector, git_inspector, scan_inspector;

/* They run in the order of their ids, so the scanner reads the body as the others have left it. */
static const struct inspector *const inspectors[INSPECTOR_COUNT] = {
    [INSPECTOR_MCP] = &mcp_inspector,
    [INSPECTOR_GIT] = &git_inspector,
    [INSPECTOR_SCAN] = &scan_inspector,
};

struct filter *inspect_request(struct filter *below, struct inspection *inspection,
                               const struct inspect_config *configs)
{
    for (size_t id = 0; id < INSPECTOR_COUNT; id++) {
        if (configs[id].is_on)
            below = inspectors[id]->request(below, inspection, configs[id].terms);
    }
    return below;
}

static enum response_access access_of(size_t id, const struct head *request,
                                      const struct inspect_config *configs)
{
    if (!configs[id].is_on || !inspectors[id]->response)
        return RESPONSE_IGNORED;
    return inspectors[id]->response_access(request, configs[id].terms);
}

struct filter *inspect_response(struct filter *below, struct inspection *inspection,
                                const struct inspect_config *configs)
{
    for (size_t id = 0; id < INSPECTOR_COUNT; id++) {
        if (access_of(id, inspection->request->head, configs) != RESPONSE_IGNORED)
            below = inspectors[id]->response(below, inspection, configs[id].terms);
    }
    return below;
}

enum response_access inspect_response_access(const struct head *request,
                                             const struct inspect_config *configs)
{
    enum response_access most = RESPONSE_IGNORED;
    for (size_t id = 0; id < INSPECTOR_COUNT; id++) {
        enum response_access access = access_of(id, request, configs);
        most = MAX(most, access);
    }
    return most;
}

struct filter *inspection_plain_body(struct inspection *inspection, struct filter *below)
{
    struct request *request = inspection->request;
    struct span coding;

    if (request->target.scheme == SCHEME_TCP || request->head->upgrade.len)
        failure_set(inspection->failure, REFUSAL_NOT_ALLOWED,
                    "the policy checks what is sent here, and cannot see inside a WebSocket or "
                    "tunnel; use plain requests");
    else if (!head_find_unique(request->head, SPAN("content-encoding"), &coding))
        failure_set(inspection->failure, REFUSAL_BAD_REQUEST,
                    "Content-Encoding is repeated or misspelt");
    else if (coding.len)
        return filter_inflate_request(below, request->head);
    return below;
}

struct part inspection_refuse(struct inspection *inspection, enum refusal refusal,
                              struct span reason)
{
    failure_set(inspection->failure, refusal, "%.*s", SPAN_ARGS(reason));
    return part_error(refusal, "an inspector refused it");
}

static void on_answer(struct pending_rpc *pending, const struct message *answer)
{
    struct inspect_rpc *rpc = CONTAINER_OF(pending, struct inspect_rpc, pending);
    const struct message_inspected *inspected = &answer->inspected;
    if (answer->type != MESSAGE_INSPECTED ||
        (!inspected->is_held && inspected->result_count != rpc->count))
        log_fatal("internal error: the broker's answer does not match the items that an inspector "
                  "reported");
    rpc->inspection->is_held = inspected->is_held;
    task_wake(rpc->inspection->task);
    if (inspected->is_held)
        return;

    for (size_t i = 0; i < rpc->count; i++)
        buf_add(&rpc->reasons, inspected->results[i].reason);
    struct span reasons = buf_span(&rpc->reasons);
    for (size_t i = 0; i < rpc->count; i++)
        rpc->results[i] = (struct inspect_result){
            inspected->results[i].refusal, span_take(&reasons, inspected->results[i].reason.len)};
    rpc_end(pending);
}

bool inspect_rpc_send(struct inspect_rpc *rpc, struct inspection *inspection,
                      enum inspector_id inspector, struct inspect_item *items, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += items[i].name.len + items[i].detail.len;
    if (count > MESSAGE_ITEMS_MAX || size > MESSAGE_ITEMS_SIZE_MAX)
        return false;

    inspect_rpc_free(rpc);
    if (count == 0)
        return true;
    rpc->pending.on_answer = on_answer;
    rpc->inspection = inspection;
    rpc->results = mem_array(count, sizeof *rpc->results);
    rpc->count = count;
    /* P7: every item counts as refused until the answer comes. */
    for (size_t i = 0; i < count; i++)
        rpc->results[i].refusal = REFUSAL_UNAVAILABLE;
    rpc_send(&(struct message){
        .type = MESSAGE_INSPECT,
        .inspect = {rpc_begin(&rpc->pending), inspection->exchange, (uint8_t)inspector, items,
                    count, request_shown_query(inspection->request)},
    });
    return true;
}

const struct inspect_result *inspect_rpc_refusal(const struct inspect_rpc *rpc)
{
    for (size_t i = 0; i < rpc->count; i++) {
        if (rpc->results[i].refusal)
            return &rpc->results[i];
    }
    return NULL;
}

void inspect_rpc_free(struct inspect_rpc *rpc)
{
    rpc_end(&rpc->pending);
    mem_free(rpc->results);
    buf_free(&rpc->reasons);
    *rpc = (struct inspect_rpc){0};
}
