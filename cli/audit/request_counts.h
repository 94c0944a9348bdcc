/* Groups the requests of an audit log that have the same agent, target and outcome. */
#pragma once

#include "audit/reader.h"
#include "policy/rules/target.h"

#define REQUEST_GROUPS_MAX 200000

struct request_failures {
    const char *code;
    uint64_t count;
};

struct request_group {
    json_t *record; /* the group's first record, which owns the strings below */
    const char *agent, *credential, *rule;
    const char *error;    /* a refusal's code, or NULL if it was allowed */
    struct target target; /* its host is empty if the request had no valid one */
    bool is_narrowed;     /* a scope, a role or OPA applied beside the agent's rules */
    bool was_asked;       /* the requests needed approval */
    bool is_private;      /* their host is an address that is not public */
    bool has_succeeded;   /* one of them got the upstream's response */
    uint64_t count;
    struct request_failures *failures; /* allowed requests that then failed, by cause */
    size_t failure_kinds;
};

struct request_counts {
    struct request_group **groups; /* in the order in which they first came */
    size_t count;
    uint64_t left_out; /* requests beyond REQUEST_GROUPS_MAX groups */
    json_t *variables; /* by credential, the variables that held its placeholder */
    bool has_session;
};

/* Fills a zeroed struct. `instance` and `session` may each be NULL, for all. */
MUST_USE bool request_counts_read(struct request_counts *counts, const char *state,
                                  const char *instance, const char *session, struct error *err);
void request_counts_free(struct request_counts *counts);
#define AUTO_REQUEST_COUNTS AUTO(request_counts_free)

bool request_group_has_error(const struct request_group *group, const char *code);
/* Adds [SCHEME://]HOST[:PORT] as a rule has it. */
void rule_add_origin(struct buf *out, const struct target *target);
/* Whether the requests were refused only because no rule matched, and their host is public. */
bool request_group_lacks_rule(const struct request_group *group);
