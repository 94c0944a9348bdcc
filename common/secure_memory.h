/*
 * Secure memory: locked in RAM, left out of core dumps and wiped when it is freed. Where the
 * kernel has memfd_secret, not even root can read it through /proc. Small secrets share pages, and
 * the whole is bounded by `ulimit -l`; memory that cannot be locked is an error.
 *
 * The kernel refuses such memory for some calls, such as O_DIRECT and vmsplice. A child of fork has
 * none of it, so start programs with posix_spawn or vfork. For one thread only.
 */
#pragma once

#include "common/error.h"
#include "common/span.h"

/* Zeroed memory, or NULL. */
MUST_USE void *secure_alloc(size_t size, struct error *err);

/* Wipes and frees. Takes NULL. */
void secure_free(void *block);
void secure_free_at(void *address_of_pointer);
#define AUTO_SECURE AUTO(secure_free_at)

/*
 * Moves every variable of the environment into secure memory and wipes the originals, which
 * /proc/PID/environ shows. getenv and `environ` work as before; earlier results of getenv are void.
 * Call it once, at the start of main.
 */
MUST_USE bool secure_take_environment(struct error *err);
