/*
 * What the credentials that name a host ask of every request to it, whoever sends it. It is summed
 * up for each host pattern as the policy loads, so that a request need not visit each credential.
 */
#pragma once

#include "ipc/message.h"
#include "policy/rules/rule_set.h"

/* Of a header or query parameter that a credential names. */
#define PLACE_NAME_MAX 256

struct agent;
struct credential;
struct policy;

/* A zeroed struct guards nothing. It borrows its credentials. */
struct guards {
    struct host_index by_host;
};

/* Takes a credential that has been read whole. */
void guards_add(struct guards *guards, const struct credential *credential);
void guards_free(struct guards *guards);

/* The guards of one host. There is at most one for each label of its name, and one for `*`. */
struct host_guards {
    const struct guard *items[HOST_LENGTH_MAX / 2 + 2];
    size_t count; /* 0 if no credential names the host */
};

void guards_find(const struct guards *guards, const struct host *host, struct host_guards *found);

/* Some servers read X_Api_Key as X-Api-Key, and ?KEY= as ?key=. */
static inline char place_fold(enum place_kind kind, char c)
{
    return kind == PLACE_HEADER && c == '_' ? '-' : ascii_lower(c);
}

/* Whether the name may be read as one of their `places`, or as a header that one adds. */
bool guards_have_place(const struct host_guards *guards, enum place_kind kind, struct span name);
/* Whether one of them signs for AWS. */
bool guards_sign(const struct host_guards *guards);

/*
 * Whose foreign_ok counts for an agent at a host. An exception belongs to the agents that have its
 * credential, so it never lifts the guard of a credential that is closer to another agent. Set the
 * first three fields.
 */
struct foreign_rights {
    const struct policy *policy;
    const struct agent *agent;
    const struct host *host;
    unsigned closest; /* of the credentials that name the host; 0 until it is needed */
};

/* Takes a credential that names the host. */
bool guards_foreign_counts(struct foreign_rights *rights, const struct credential *credential);
/* Whether a foreign_ok that counts lets the target through, with all of these methods too. */
bool guards_allow_foreign(const struct host_guards *guards, const struct policy *policy,
                          const struct agent *agent, const struct target *target,
                          const struct span *overrides, size_t override_count);
