#include "broker/authz/gates.h"

static const struct gate *const rows[] = {
    &gate_opa, &gate_approval,
    &gate_secrets, /* the last, since a secret may expire during any later wait */
};

struct gates {
    struct gate_context contexts[COUNT_OF(rows)];
};

struct gates *gates_new(const struct gate_context *context)
{
    struct gates *gates = NEW(struct gates);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        gates->contexts[i] = *context;
        gates->contexts[i].shared = mem_alloc(rows[i]->shared_size);
    }
    return gates;
}

void gates_free(struct gates *gates)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        mem_free(gates->contexts[i].shared);
    mem_free(gates);
}

enum gate_answer gates_run(const struct gates *gates, struct inflight *inflight,
                           struct decision *decision)
{
    for (; inflight->gate < COUNT_OF(rows); inflight->gate++) {
        enum gate_answer answer =
            rows[inflight->gate]->check(&gates->contexts[inflight->gate], inflight, decision);
        if (answer != GATE_PASS)
            return answer;
        gates_release(inflight);
    }
    return GATE_PASS;
}

void gates_release(struct inflight *inflight)
{
    if (inflight->gate_state)
        rows[inflight->gate]->release(inflight);
    inflight->gate_state = NULL;
}

void gates_preview(struct inflight *inflight, const struct message_preview *preview)
{
    if (inflight->gate_state && rows[inflight->gate]->on_preview)
        rows[inflight->gate]->on_preview(inflight, preview);
}

void gates_review(struct inflight *inflight, const struct decision *decision)
{
    if (inflight->gate_state && rows[inflight->gate]->on_review)
        rows[inflight->gate]->on_review(inflight, decision);
}

void gates_list_requirements(const struct inflight *inflight, const struct access_request *request,
                             struct requirements *list)
{
    /* A gate that the request has not reached will judge it by the new policy anyway. */
    for (size_t i = 0; i < COUNT_OF(rows) && i <= inflight->gate; i++) {
        if (rows[i]->list_requirements)
            rows[i]->list_requirements(inflight, request, list);
    }
}
