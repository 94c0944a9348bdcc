/*
 * Copies a chain to a descriptor as it is written. A thread reads the files behind the writer, so a
 * slow reader costs no memory and delays no request. It misses only files that retention removes
 * first.
 */
#pragma once

#include "common/error.h"

/* Starts at the first line of `file`, or returns NULL. Borrows `fd`. */
MUST_USE struct mirror *mirror_start(const char *logs, const char *chain, uint64_t file, int fd,
                                     struct error *err);
/* The chain has whole lines up to `size` bytes of this file. */
void mirror_advance(struct mirror *self, uint64_t file, uint64_t size);
/* Waits a little for the copy to catch up, and says so if it does not. Takes NULL. */
void mirror_stop(struct mirror *self);
