/*
 * Finds which patterns occur in texts that come in pieces, with the same result however they are
 * split. It reads each text as it is, and again with its escapes undone. Postern's own tokens are
 * never a finding.
 */
#pragma once

#include "policy/scan_settings.h"

struct scanner;

struct scanner *scanner_new(enum scan_direction direction);
/* Adds a pattern that passed regex_check, before any text is fed. At most SCAN_OWN_MAX. */
void scanner_add(struct scanner *self, struct span name, struct span regex);
void scanner_free(struct scanner *self);

/* After the end of one text, the next is read afresh. */
void scanner_feed(struct scanner *self, struct span piece, bool is_end);

/* How many of the last bytes fed may turn out to start a match, counting only the last line. */
size_t scanner_undecided(const struct scanner *self);

/* The name of a pattern that has been found and not yet taken, or NULL. Each comes once. */
const char *scanner_take(struct scanner *self);
/* Between texts: lets the patterns that have been found be found again. */
void scanner_forget(struct scanner *self);
