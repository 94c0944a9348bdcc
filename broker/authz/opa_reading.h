/* The gate before OPA's. It refuses a path for which no one list of `segments` can stand. */
#pragma once

#include "broker/authz/gates.h"

extern const struct gate gate_opa_reading;
