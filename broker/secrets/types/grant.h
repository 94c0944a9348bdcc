/*
 * The store's entry for a user's OAuth grant, and the lock on it. A server that rotates refresh
 * tokens takes each one once, and may revoke the grant if it sees one again. So any process that
 * uses or replaces the entry holds the lock from reading it to writing it.
 *
 * The entry is a refresh token. If the server gives none, the access token is kept instead, as
 * "postern-access-1 EXPIRY TOKEN", with a wall time in milliseconds or 0 for never.
 */
#pragma once

#include "common/clock.h"
#include "common/digest.h"
#include "common/secret.h"

/* Longer than one holder can take: opening the store, two tries at the server, and saving. */
#define GRANT_LOCK_WAIT (150 * CLOCK_SECOND)
#define GRANT_LOCK_POLL 50

/*
 * The entry that keeps the successors of a refresh token from outside the store, for mem_free. It
 * is named after that token, so a new token in the source starts afresh.
 */
ALLOCATES char *grant_entry_for(const struct secret *configured);

/* Opens the lock if `*fd` is negative, and tries it without waiting. Closing `*fd` releases it. */
MUST_USE bool grant_try_lock(const char *state, const char *entry, int *fd, bool *is_held,
                             struct error *err);

/*
 * A grant's id is the digest of the token that the user stored, and stays the same through
 * rotations. So an instance can tell a new login from another instance's rotation, which it must
 * not answer with one of its own. The lock's file has the id and the digests of the last two
 * tokens.
 */
struct digest grant_id(const char *state, const char *entry, const struct secret *token);
/* For the holder of the lock, before `next` goes into the store. */
MUST_USE bool grant_record_rotation(int lock, const struct digest *id, const struct secret *spent,
                                    const struct secret *next, struct error *err);

/* An entry of the second form. */
ALLOCATES struct secret *grant_format_access(const struct secret *token, int64_t expires_at);
/* The token in an entry, or NULL if that is empty. `*expires_at` is -1 for a refresh token. */
MUST_USE struct secret *grant_parse(const struct secret *entry, int64_t *expires_at);
