/*
 * Sessions: who is asking, and under which rules. The table owns them. Each change here takes
 * effect at once, on open exchanges too, and is recorded and saved.
 */
#pragma once

#include <jansson.h>

#include "broker/authz/approvals.h"
#include "broker/authz/opa.h"
#include "broker/session/quota.h"
#include "broker/session/scrubbed_hosts.h"
#include "broker/session/session_dir.h"
#include "broker/session/storage.h"
#include "ipc/port.h"

#define SESSION_ID_LENGTH 12
#define SESSION_PASSWORD_LENGTH 32
/* Each request is judged by every scope, so both their number and all their rules are bounded. */
#define SESSION_SCOPES_MAX 64
#define SESSION_SCOPE_RULES_MAX 1024
#define SESSION_SCOPES_SIZE_MAX MIB

struct broker;

struct session {
    struct broker *broker;
    char id[SESSION_ID_LENGTH + 1];
    uint64_t number; /* by which the proxy knows it */

    char *agent_name, *role_name, *principal; /* all but the first may be NULL */
    const struct agent *agent;                /* NULL while the policy lacks it or the role */
    const struct role *role;
    struct rule_set *scopes[SESSION_SCOPES_MAX];
    size_t scope_count;
    bool is_paused;

    int64_t created_at, expires_at; /* on the wall clock */
    int64_t deadline;               /* on the steady clock */
    struct event *timer;

    struct digest password; /* of "ID:PASSWORD" */
    char *from_text;        /* NULL if there is no `from` */
    struct cidr from;
    struct port port;
    struct directory directory;
    bool has_own_directory; /* under the state directory, rather than the operator's */
    char *mount_at;

    struct allowance *allowance;
    struct saving saving;
    struct wallet wallet;
    struct table used; /* see keyring_use */
    struct guarded guarded;
    struct passages passages;
    struct consents consents;
    struct opa_line opa;
};

struct sessions {
    struct table by_id, by_number, by_password, by_directory;
    uint64_t last_number;
};

/* What a session is made from. All but `agent` may be NULL. */
struct session_terms {
    const char *id; /* NULL for a new one */
    const char *agent, *role, *principal, *from, *mount_at;
};

/* Borrows the strings at the keys of those names. */
struct session_terms session_terms_of(const json_t *object);

/* A session that is not in the table and has no directory, port or lifetime yet; or NULL. */
MUST_USE struct session *session_new(struct broker *broker, const struct session_terms *terms,
                                     struct error *err);
/* For a session that is not in the table. Takes NULL. */
void session_free(struct session *session);
void session_free_at(struct session **session);
#define AUTO_SESSION AUTO(session_free_at)

/* Opens `dir`, or a directory of its own if that is NULL. */
MUST_USE bool session_open_directory(struct session *session, const char *dir, struct error *err);
/* Whether another session, of any instance, has that directory. */
bool session_directory_is_taken(const struct session *session);
MUST_USE bool session_fill_directory(struct session *session, struct error *err);
/* Removes the socket, the bundle and a directory of its own. */
void session_clear_directory(const struct session *session);

/* Takes `scope`, even if there is no room for it. */
MUST_USE bool session_add_scope(struct session *session, struct rule_set *scope, struct error *err);
void session_set_expiry(struct session *session, int64_t wall);
/* Looks its agent and role up in the broker's policy. */
void session_bind(struct session *session);

/* NULL unless the session's agent is granted it. */
const struct credential *session_credential(const struct session *session, const char *name);

/* The table takes the session, and the proxy starts to serve it. */
void sessions_add(struct session *session);
/* Both give NULL for a session whose time is up. */
struct session *sessions_find(const struct sessions *sessions, struct span id);
struct session *sessions_identify(const struct sessions *sessions, const struct caller *caller,
                                  int64_t now);

/*
 * These four take effect even if they cannot be recorded or saved. False means that a restart
 * would undo the change. `by` is "agent" or "operator"; it and `reason` are recorded. The first two
 * follow a broker_settle: see lease_review.
 */
MUST_USE bool sessions_narrowed(struct session *session, const char *by, struct error *err);
MUST_USE bool sessions_revoke(struct token *token, const char *by, struct error *err);
MUST_USE bool sessions_pause(struct session *session, struct error *err);
MUST_USE bool sessions_end(struct session *session, const char *reason, struct error *err);

/* Brings back the saved sessions. One that cannot be is logged, and its file is left as it is. */
MUST_USE bool sessions_restore(struct broker *broker, struct error *err);
/* After a reload. */
void sessions_follow_policy(struct broker *broker);
/* Tells a new proxy of every listener. */
void sessions_announce(struct broker *broker);
/* Leaves them saved. */
void sessions_free(struct broker *broker);
