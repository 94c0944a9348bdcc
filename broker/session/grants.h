/*
 * Grants: what the operator has added to one live session. Their rules count as `allow` rules of
 * the session's agent, so a deny or ask rule, a role, a scope and every later check still hold.
 * session.h has the calls that record and apply a change.
 */
#pragma once

#include <jansson.h>

#include "policy/policy.h"

#define GRANT_ID_LENGTH 8
/* Of one session. */
#define GRANTS_MAX 1024
#define GRANTS_SIZE_MAX MIB

enum grant_kind {
    GRANT_ALLOW,    /* from `postern allow` */
    GRANT_APPROVAL, /* from `approve --session` */
};

struct session_grant {
    char id[GRANT_ID_LENGTH + 1];
    enum grant_kind kind;
    struct rule_set *rules;         /* a scope (scope.h), which may be empty */
    char *question;                 /* what it answers for good (approvals.h), or NULL */
    int64_t created_at, expires_at; /* on the wall clock; the second is 0 if it does not expire */
    int64_t deadline;               /* on the steady clock, or INT64_MAX */
};

/* A zeroed struct has none. */
struct grants {
    struct session_grant **items; /* oldest first */
    size_t count;
    struct rule_list rules; /* those of all items, borrowed; each one's owner is its grant */
    int64_t deadline;       /* the earliest of the items, if there are any */
    uint64_t changes;
};

/* Takes `rules`. With NULL for `id` it gets a new one. */
ALLOCATES struct session_grant *grant_new(const char *id, enum grant_kind kind,
                                          struct rule_set *rules);
void grant_set_expiry(struct session_grant *grant, int64_t wall);
/* Takes NULL. */
void grant_free_at(struct session_grant **grant);
#define AUTO_GRANT AUTO(grant_free_at)
/* A new object: the grant as the API shows it. */
json_t *grant_describe(const struct session_grant *grant);

MUST_USE bool grants_have_room_for(const struct grants *grants, const struct session_grant *grant,
                                   struct error *err);
/* Takes a grant for which there is room. */
void grants_add(struct grants *grants, struct session_grant *grant);
/* Frees the grant. */
void grants_remove(struct grants *grants, struct session_grant *grant);
void grants_free(struct grants *grants);

/* Each gives NULL if there is none. */
struct session_grant *grants_find(const struct grants *grants, struct span id);
const struct session_grant *grants_find_answer(const struct grants *grants, const char *question);
const struct session_grant *grants_find_owner(const struct grants *grants, const struct rule *rule);

/* New lists: as the API shows them, and for storage, which keeps rules but no question. */
json_t *grants_describe(const struct grants *grants);
json_t *grants_save(const struct grants *grants);
/* Takes NULL for `saved`, as in a record of release 0.1.0. */
MUST_USE bool grants_restore(struct grants *grants, const json_t *saved, struct error *err);
