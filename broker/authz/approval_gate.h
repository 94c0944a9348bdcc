/* Holds the requests that an `ask` rule matches. */
#pragma once

#include "broker/authz/gates.h"

extern const struct gate gate_approval;

/* Takes a PREVIEW. One for a request that does not wait here is late, and is dropped. */
void gate_approval_preview(struct broker *broker, const struct message_preview *preview);
