/*
 * Puts the gateway's CA into the trust stores of a sandbox, so that a client needs no variable: the
 * system's bundles and directories, Java's, NSS's in the home directory, and Firefox's policies.
 * The host's stores are only read.
 */
#pragma once

#include "sandbox/plan/plan.h"

/* Covers each directory that is to get a file, and adds it to `directories`. */
void trust_plan(struct plan *plan, struct strlist *directories);
/* Once the broker has filled the session's directory. `root` is the sandbox's root directory. */
MUST_USE bool trust_fill(const struct plan *plan, const struct strlist *directories, int root,
                         struct error *err);
