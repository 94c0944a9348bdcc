/*
 * One chain on disk: its key, its files, their rotation, its checkpoints and its seal. The files
 * hold only whole lines that follow one another, whatever fails.
 */
#pragma once

#include "audit/chain.h"
#include "policy/audit_settings.h"

struct journal;

/*
 * Starts a new chain, or returns NULL. Borrows `policy`, and the settings, which may change. On a
 * full disk it succeeds, and the chain starts once there is space.
 */
MUST_USE struct journal *journal_open(const char *state, const char *instance, const char *policy,
                                      const struct audit_settings *settings, struct error *err);
/* Writes the final checkpoint and waits for the disk. Frees even if that fails. */
MUST_USE bool journal_close(struct journal *journal, struct error *err);

/* P6: fills in the hashes of `lines` (audit/chain.h) and writes all of them or none. */
MUST_USE bool journal_append(struct journal *journal, struct buf *lines, struct error *err);
/* Starts a new file if the current one was disturbed or is old, and signs any new lines. */
MUST_USE bool journal_tick(struct journal *journal, struct error *err);

/* Whether the last write failed because the disk is full. */
bool journal_is_disk_full(const struct journal *journal);
/* Stops writing to the files up to number `last`, which are about to be removed. */
void journal_release(struct journal *journal, uint64_t last);

/* The chain's name, the number of the file that the next record goes to, and the signing key. */
const char *journal_chain(const struct journal *journal);
uint64_t journal_file(const struct journal *journal);
const struct chain_key *journal_key(const struct journal *journal);
