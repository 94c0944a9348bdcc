/*
 * The sandbox's seccomp filter. Agents run anything, so it lists what is refused: ways to reach the
 * caller's terminal or keys, to make namespaces and mounts, and the kernel's rarely needed
 * interfaces.
 */
#pragma once

#include "common/error.h"

MUST_USE bool filter_apply(struct error *err);
