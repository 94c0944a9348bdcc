/* An exchange's dealings with its upstream: connecting, moving parts each way, and trying again. */
#pragma once

#include "proxy/exchange/state.h"

/* Each does what it can without waiting, and may change the phase or set the failure. */
void forward_connect(struct exchange *self);
void forward_request(struct exchange *self);
void forward_response(struct exchange *self);
/* The bottom of the response's filters. */
struct part forward_read_response(struct filter *bottom);
