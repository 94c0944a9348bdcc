/* Holds a request, for a bounded time, until the secrets that it needs are there. */
#pragma once

#include "broker/authz/gates.h"

extern const struct gate gate_secrets;
