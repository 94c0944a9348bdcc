#include "broker/authz/gates.h"

#include "broker/authz/approval_gate.h"
#include "broker/authz/judge.h"
#include "broker/authz/opa_reading.h"
#include "broker/authz/premises.h"
#include "broker/authz/secret_wait.h"
#include "broker/broker.h"
#include "broker/session/records.h"

static const struct gate *const gates[] = {
    &gate_opa_reading,
    &gate_opa,
    &gate_approval,
    &gate_secrets, /* the last: nothing may wait between it and the lease */
    NULL,
};

static void release(struct broker *broker, struct inflight *inflight)
{
    if (inflight->is_waiting)
        gates[inflight->gate]->release(broker, inflight);
    inflight->is_waiting = false;
    inflight->wait = NULL;
}

static struct span host_of(const struct inflight *inflight)
{
    return span_of(inflight->request.target.host.name);
}

void gates_refuse(struct broker *broker, struct inflight *inflight, struct decision *decision)
{
    struct message_report report = {.error = (uint8_t)decision->refusal};
    if (decision->refusal != REFUSAL_CLIENT_CLOSED)
        report.status = (uint16_t)refusal_info(decision->refusal)->status;
    if (!decision->culprit.holding && inflight->use_count)
        decision->culprit = inflight->uses[0];

    release(broker, inflight);
    records_request(broker->audit, inflight->request_id, &inflight->request, host_of(inflight),
                    decision);
    records_response(broker->audit, inflight->request_id, &report,
                     clock_steady() - inflight->request.time);
    decision_send(decision, &broker->proxy, MESSAGE_REFUSE, inflight->id, inflight->request_id);
    ledger_close(&broker->ledger, inflight);
}

void gates_enter(struct broker *broker, struct inflight *inflight, struct decision *decision)
{
    for (; gates[inflight->gate]; inflight->gate++) {
        enum gate_answer answer = gates[inflight->gate]->check(broker, inflight, decision);
        if (answer == GATE_HOLD) {
            inflight->is_waiting = true;
            inflight->premises = inflight->premises ?: premises_describe(broker->policy, inflight);
            return;
        }
        if (answer == GATE_REFUSE) {
            gates_refuse(broker, inflight, decision);
            return;
        }
        release(broker, inflight);
    }
    records_request(broker->audit, inflight->request_id, &inflight->request, host_of(inflight),
                    decision);
    mem_free(TAKE(inflight->premises));
    ledger_queue(&broker->ledger, inflight);
}

void gates_resume(struct broker *broker, struct inflight *inflight)
{
    AUTO_DECISION struct decision decision = {.use_count = inflight->use_count};
    memcpy(decision.uses, inflight->uses, sizeof decision.uses);

    judge_begin(1);
    if (judge_again(broker->policy, inflight, &decision))
        gates_enter(broker, inflight, &decision);
    else
        gates_refuse(broker, inflight, &decision);
}
