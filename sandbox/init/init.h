/*
 * The first process in a sandbox. It confines itself, so that the command inherits all of it, then
 * starts the command. From then on it reaps, passes signals on and reports. It has no environment
 * or arguments of the caller's, cannot be traced, and kills every other process when it exits.
 */
#pragma once

#include "common/error.h"

/* Each returns only on failure. The first is for process 1 of new namespaces. */
bool init_main(struct error *err);
/* For a stage that has applied these controls, and is the reaper of its descendants. */
bool init_serve(unsigned applied, struct error *err);
