/*
 * Gives the records of a state directory's chains, merged by time. It verifies nothing. Its memory
 * grows with the number of files and of instances that ran at once, not with that of records.
 */
#pragma once

#include <jansson.h>

#include "policy/rules/target.h"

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

/* The target of a `request` record, whose strings it borrows. False if it has no valid host. */
MUST_USE bool audit_record_target(const json_t *record, struct target *target);

size_t audit_reader_chains(const struct audit_reader *reader);
/* How many lines were not records. Each was named on standard error and skipped. */
uint64_t audit_reader_damage(const struct audit_reader *reader);
