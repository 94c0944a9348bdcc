/*
 * Removes the oldest files of the audit log, in rounds:
 *
 * 1. A thread scans the directory and chooses the files. They come from this instance's chain and
 *    from ended chains of the same policy file. Other live instances prune their own chains.
 * 2. The loop writes a `prune` record and signs a prune marker for each chain.
 * 3. A thread stores the markers, and then removes the files.
 *
 * So no file goes unrecorded, and a crash at any point leaves chains that verify. On a full disk
 * the markers still come first, but the records wait for the space that step 3 frees.
 */
#pragma once

#include "audit/journal.h"
#include "common/file.h"

/* Borrows the journal and `policy`, its policy file's path. It is idle until it is configured. */
ALLOCATES struct retention *retention_new(const char *state, struct journal *journal,
                                          const char *policy);
/* Finishes the round that is under way, and frees. */
void retention_close(struct retention *self);

/* Takes the next step, if one is due. It never waits for the disk. */
void retention_tick(struct retention *self);
/*
 * Begins a round with these settings now, or after the round that is under way. If the disk is
 * full, it also waits for the new round.
 */
void retention_configure(struct retention *self, const struct audit_settings *settings,
                         struct file_stamp stamp);
