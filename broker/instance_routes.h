/* The operator's calls that are about the whole instance. Their context is the broker. */
#pragma once

#include "broker/api/router.h"

extern const struct api_route instance_routes[];
