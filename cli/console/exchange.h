/* One request as the audit log tells it: its records, joined in any order, and what they add up to.
 */
#pragma once

#include <jansson.h>

#include "common/span.h"

/* Zeroed, it has no record. */
struct logged_exchange {
    json_t *request, *response;
    json_t *approval;     /* the one that says most: an answer rather than `held` */
    json_t *waits;        /* by the approval's id, whether no record has ended it */
    json_t *checks;       /* a list of the first records of tools, refs and findings */
    json_t *failed_check; /* one that refused */
    json_int_t check_count;
    bool has_sent_item; /* a tool call or a ref was let through */
};

/* The id of the request that a record belongs to, or NULL. */
const char *exchange_id_of(const json_t *record);
void exchange_add(struct logged_exchange *exchange, json_t *record);
void exchange_free(struct logged_exchange *exchange);

/* The record that says who asked for what, or NULL if there is none yet. */
json_t *exchange_subject(const struct logged_exchange *exchange);
/* Whether it has been held, and no record has ended the wait. */
bool exchange_is_waiting(const struct logged_exchange *exchange);
/*
 * One of the outcomes in docs/audit-and-monitoring.md. `may_be_open` says whether a request without
 * a `response` record is known to be going on.
 */
const char *exchange_outcome(const struct logged_exchange *exchange, bool may_be_open);

/*
 * Whether an exchange that has a subject passes a filter, all of whose keys are optional:
 *
 *     "outcome", "session"   the value that it must have
 *     "words"                a list of lists: one spelling of each word must be found
 *     "offsets"              [[TIME, OFFSET]...] by falling TIME: local time from then on, in ms
 */
bool exchange_matches(const struct logged_exchange *exchange, const char *outcome,
                      const json_t *filter);

/* A new object with its records. */
json_t *exchange_describe(const struct logged_exchange *exchange);
