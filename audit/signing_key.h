/* The one key that signs every chain of a state directory. */
#pragma once

#include "audit/chain.h"

/*
 * The private half, for secret_free, or NULL. The first instance to start makes the key, and each
 * instance checks that the public half is beside it.
 */
MUST_USE struct chain_key *audit_key_load(const char *state, struct error *err);
