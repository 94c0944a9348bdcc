/*
 * The stage that keeps the container's capabilities until the plan is known. It has no environment.
 * It sets up the network as it is told, becomes the agent's user, and goes on as init.
 */
#pragma once

#include "common/error.h"

/* Returns only on failure. */
bool setup_main(struct error *err);
