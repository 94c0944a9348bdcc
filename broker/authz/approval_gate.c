#include "broker/authz/approval_gate.h"

#include "broker/authz/judge.h"
#include "broker/broker.h"

static void on_outcome(void *context, struct decision *decision)
{
    struct inflight *inflight = context;
    struct broker *broker = inflight->request.session->broker;

    inflight->approval = NULL;
    if (!decision->refusal) {
        gates_resume(broker, inflight);
        return;
    }
    judge_begin(1);
    decision->rule = judge_deciding_rule(&inflight->request);
    gates_refuse(broker, inflight, decision);
}

static enum gate_answer check(struct broker *broker, struct inflight *inflight,
                              struct decision *decision)
{
    if (inflight->has_met_approval)
        return inflight->approval ? GATE_HOLD : GATE_PASS;
    inflight->has_met_approval = true;
    if (!decision->asks)
        return GATE_PASS;

    inflight->grounds = judge_grounds(&inflight->request, decision);
    if (!inflight->grounds)
        return GATE_REFUSE;
    if (approvals_cover(inflight, inflight->grounds))
        return GATE_PASS;
    const struct approval_question question = {inflight, inflight->grounds, on_outcome, inflight};
    inflight->approval = approvals_hold(broker, &question, decision);
    if (!inflight->approval)
        return GATE_REFUSE;
    if (inflight->request.target.scheme != SCHEME_TCP)
        proxy_link_send(&broker->proxy, &(struct message){MESSAGE_PEEK, .preview = {inflight->id}});
    return GATE_HOLD;
}

static void release(struct broker *broker, struct inflight *inflight)
{
    (void)broker;
    approvals_withdraw(TAKE(inflight->approval));
}

const struct gate gate_approval = {check, release};

void gate_approval_preview(struct broker *broker, const struct message_preview *preview)
{
    const struct inflight *inflight = ledger_find(&broker->ledger, preview->id);
    if (inflight && inflight->approval)
        approvals_show_preview(inflight->approval, preview);
}
