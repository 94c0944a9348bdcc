/*
 * The stage between the launcher and bwrap. It makes the network namespace, which bwrap would keep
 * to itself, binds the listeners in it and hands them out, and then runs bwrap.
 */
#pragma once

#include "common/error.h"

/* Returns only on failure. */
bool enter_main(struct error *err);

/* Why user namespaces may be refused on this machine, and the fix. */
const char *enter_advice(void);
