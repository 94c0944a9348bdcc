/*
 * Gates: whatever an allowed request may have to wait for before its record and its lease. A gate
 * is one file and one row in gates.c. They are asked in order, and none can allow what the rules do
 * not. Any wait ends if the request's client leaves, or a review refuses it.
 */
#pragma once

#include "broker/authz/counters.h"
#include "broker/authz/inflight.h"

enum gate_answer {
    GATE_PASS,
    GATE_WAIT,   /* the gate is asked again whenever the request's inflight_wake_event fires */
    GATE_REFUSE, /* the decision has the refusal */
};

struct gate_context {
    struct runtime *runtime;
    struct approvals *approvals;
    struct counters *counters;
    void *shared; /* the gate's own, zeroed at first */
};

/* All but `check` are optional. */
struct gate {
    /* Runs for every request, so it must be cheap unless it applies. It may set `gate_state`. */
    enum gate_answer (*check)(const struct gate_context *, struct inflight *, struct decision *);
    /* Frees a `gate_state` that is not NULL, when the request leaves the gate for any reason. */
    void (*release)(struct inflight *);
    /* For review.h: lists what this gate requires of `request` under that request's policy. */
    void (*list_requirements)(const struct inflight *, const struct access_request *request,
                              struct requirements *);
    /* Takes the answer to a PEEK that the gate has sent. */
    void (*on_preview)(struct inflight *, const struct message_preview *);
    size_t shared_size;
    /* Takes the decision of a review that a request has passed while it waits at this gate. */
    void (*on_review)(struct inflight *, const struct decision *);
};

extern const struct gate gate_opa, gate_approval, gate_secrets;

ALLOCATES struct gates *gates_new(const struct gate_context *context);
/* No request may be waiting. */
void gates_free(struct gates *gates);

/* Takes a WAITING request on from the gate where it stands. */
enum gate_answer gates_run(const struct gates *gates, struct inflight *inflight,
                           struct decision *decision);
/* Ends a request's wait, if it has one. */
void gates_release(struct inflight *inflight);
void gates_preview(struct inflight *inflight, const struct message_preview *preview);
void gates_review(struct inflight *inflight, const struct decision *decision);
void gates_list_requirements(const struct inflight *inflight, const struct access_request *request,
                             struct requirements *list);
