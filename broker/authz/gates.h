/*
 * What an allowed request may have to wait for before its record and its lease. A gate is one file
 * and one row in gates.c. Gates are asked in order, and none can allow what the rules do not. While
 * a passage is held, a revocation, a reload, its session's end or its client's leaving ends it.
 */
#pragma once

#include "broker/authz/inflight.h"

struct broker;

enum gate_answer {
    GATE_PASS,
    GATE_HOLD,   /* the gate calls gates_resume later, from the loop, and is then asked again */
    GATE_REFUSE, /* it has filled the ruling */
};

struct gate {
    /* Runs for every request, so it costs nothing unless it applies. It may use `passage->wait`. */
    enum gate_answer (*check)(struct broker *, struct inflight *, struct decision *);
    /* The gate is done with a passage that it has held, whatever the reason. */
    void (*release)(struct broker *, struct inflight *);
};

/* Takes a new passage through the gates. `ruling` is the one that opened it. */
void gates_enter(struct broker *broker, struct inflight *inflight, struct decision *decision);
/* The passage may be gone when this returns. */
void gates_resume(struct broker *broker, struct inflight *inflight);

/* Records, refuses and closes a passage that is held. */
void gates_refuse(struct broker *broker, struct inflight *inflight, struct decision *decision);
