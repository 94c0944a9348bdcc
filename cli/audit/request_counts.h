/* The different requests in an audit log, each with its count and what became of it. */
#pragma once

#include "audit/reader.h"
#include "common/table.h"
#include "policy/rules/target.h"

#define TALLY_ENTRIES_MAX 200000

struct tally_failure {
    const char *code;
    uint64_t count;
};

struct tally_entry {
    json_t *record; /* the first of them; it owns the texts below */
    const char *agent, *credential, *rule;
    const char *error;    /* a refusal's code, or NULL if it was allowed */
    struct target target; /* its host is empty if the request had no valid one */
    bool is_narrowed;     /* a scope, a role or OPA had a say beside the agent's rules */
    uint64_t count;
    struct tally_failure *failures; /* of those that were allowed and then failed, by cause */
    size_t failure_count;
};

struct tally {
    struct tally_entry **entries; /* in the order in which they first came */
    size_t count;
    uint64_t left_out; /* requests for which there was no room */
    json_t *variables; /* by credential, the variables that held its placeholder */
    bool has_session;
};

/* Fills a zeroed tally. `instance` and `session` may each be NULL, for all. */
MUST_USE bool tally_read(struct tally *tally, const char *state, const char *instance,
                         const char *session, struct error *err);
void tally_free(struct tally *tally);
#define AUTO_TALLY AUTO(tally_free)

bool tally_has_error(const struct tally_entry *entry, const char *code);
/* Adds [SCHEME://]HOST[:PORT] as a rule has it. */
void tally_add_origin(struct buf *out, const struct target *target);
/* Whether a rule for this refused request would open an address that is not public. */
bool tally_is_inward(const struct tally_entry *entry);
/* Whether it was refused only for want of a rule, and one could be added with no special care. */
bool tally_lacks_rule(const struct tally_entry *entry);
