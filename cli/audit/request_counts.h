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
    const char *error;        /* a refusal's code, or NULL if it was allowed */
    struct target target;     /* its host is empty if the request had no valid one */
    struct target *overrides; /* the same with each method of an override header */
    size_t override_count;
    bool is_narrowed;   /* a scope, a role or OPA applied beside the agent's rules */
    bool was_asked;     /* the requests needed approval by an ask rule */
    bool is_granted;    /* no rule of the policy matched: a grant or the operator let them pass */
    bool is_private;    /* their host is an address that is not public */
    bool has_succeeded; /* one of them got the upstream's response */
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
/* Whether the requests were refused only because no rule matched, and one may be suggested. */
bool request_group_lacks_rule(const struct request_group *group);
/* Appends the targets that rules must allow for these requests to pass. */
void request_group_list_targets(const struct request_group *group, const struct target ***targets,
                                size_t *count);
