/*
 * Removes the oldest files of the audit log, in rounds. A thread surveys the directory; the loop
 * records what is to go and signs a note for each chain; a thread stores the notes and then removes
 * the files. So nothing goes unrecorded, and a crash at any point leaves chains that verify.
 * On a full disk the notes still come first, but the records wait for the room that is made.
 */
#pragma once

#include "audit/journal.h"
#include "common/file.h"

/* Borrows the journal, and the path of its policy file. It rests until it is configured. */
ALLOCATES struct retention *retention_new(const char *state, struct journal *journal,
                                          const char *policy);
/* Finishes the round that is under way, and frees. */
void retention_close(struct retention *self);

/* Takes the next step, if one is due. It never waits for the disk. */
void retention_tick(struct retention *self);
/*
 * Begins a round on these terms now, or after the one that is under way. If the disk is full, it
 * also waits for that round.
 */
void retention_configure(struct retention *self, const struct audit_settings *settings,
                         struct file_stamp stamp);
