/*
 * The store's entry for a user's OAuth grant, and the lock on it. A server that rotates refresh
 * tokens takes each one once, and may revoke the grant if it sees one again. So whoever uses or
 * replaces the entry, in any process, holds the lock from reading it to writing it.
 *
 * The entry is a refresh token. A server that gives none leaves only an access token to keep, and
 * that is written "postern-access-1 EXPIRY TOKEN", with a wall time in milliseconds or 0 for never.
 */
#pragma once

#include "broker/secrets/types/oauth.h"
#include "common/digest.h"

/* Longer than one holder can take: opening the store, two tries at the server, and saving. */
#define GRANT_LOCK_WAIT (150 * CLOCK_SECOND)
#define GRANT_LOCK_POLL 50

/*
 * The entry's name, for mem_free. A `store:` source is kept up to date in place. Any other has an
 * entry named after the token that it holds, so a new token there starts afresh.
 */
ALLOCATES char *grant_entry(const struct source *source, const char *configured);

/* Opens the lock if `*fd` is negative, and tries it without waiting. Closing `*fd` releases it. */
MUST_USE bool grant_try_lock(const char *state, const char *entry, int *fd, bool *is_held,
                             struct error *err);

/*
 * A token's root is the digest of the one that a user stored, and that it has come from by
 * rotation. So an instance can tell another's rotation, which it must not answer with one of its
 * own, from a new login. The lock's file has the root of the last two tokens, and their digests.
 */
struct digest grant_root(const char *state, const char *entry, struct span token);
/* For the holder of the lock, before `next` goes into the store. */
MUST_USE bool grant_note(int lock, const struct digest *root, struct span spent, struct span next,
                         struct error *err);

void grant_format_access(struct buf *out, const char *token, int64_t expires_at);
/* Leaves only the token in `*text`, if the entry is of the second form. */
bool grant_take_access(struct span *text, int64_t *expires_at);
