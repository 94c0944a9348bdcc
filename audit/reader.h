/*
 * Gives the records of a state directory's chains, merged by time. It verifies nothing. Its memory
 * grows with the number of files and of instances that ran at once, not with that of records.
 */
#pragma once

#include <jansson.h>

#include "common/error.h"
#include "common/span.h"

struct audit_reader;

/* It lasts until the next call on the reader. */
struct audit_record {
    struct span instance;
    json_t *fields; /* an object with the strings `time` and `event`; NULL at the end */
};

/* `instance` may be NULL, for all. */
ALLOCATES struct audit_reader *audit_reader_new(const char *state, const char *instance);
void audit_reader_free(struct audit_reader *reader);

/* Looks for chains and files. Call it first, and again after the end to follow the log. */
MUST_USE bool audit_reader_scan(struct audit_reader *reader, struct error *err);
MUST_USE bool audit_reader_next(struct audit_reader *reader, struct audit_record *record,
                                struct error *err);

size_t audit_reader_chains(const struct audit_reader *reader);
/* How many lines were no records. Each was named on standard error and skipped. */
uint64_t audit_reader_damage(const struct audit_reader *reader);
