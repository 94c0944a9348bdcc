/*
 * Sessions: who is asking, and under which rules. Each change takes effect at once, on open
 * requests too, and is recorded and saved. session_setup.h creates and restores sessions.
 */
#pragma once

#include "broker/session/grants.h"
#include "broker/session/runtime.h"
#include "broker/session/scrubbed_hosts.h"
#include "broker/session/session_dir.h"
#include "broker/session/storage.h"
#include "broker/session/tokens.h"
#include "common/clock.h"
#include "ipc/port.h"

/* Each request is judged by every scope, so both their number and all their rules are bounded. */
#define SESSION_SCOPES_MAX 64
#define SESSION_SCOPE_RULES_MAX 1024
#define SESSION_SCOPES_SIZE_MAX MIB
#define SESSION_TTL_MAX (CLOCK_SECOND * 60 * 60 * 24 * 3650)
/* Of a session's record in storage. */
#define SESSION_FORMAT_VERSION 1

/* Only broker/session/ changes a session. Other layers keep their own state, by its number. */
struct session {
    struct sessions *table;
    char id[SESSION_ID_LENGTH + 1];
    uint64_t number;                          /* by which the proxy knows it; never used twice */
    char *agent_name, *role_name, *principal; /* all but the first may be NULL */
    struct rate_limiter log_bytes;            /* of the audit records that it has caused */

    /* Its rights. */
    const struct agent *agent; /* NULL while the policy lacks the agent or the role */
    const struct role *role;
    struct rule_set *scopes[SESSION_SCOPES_MAX];
    size_t scope_count;
    struct grants grants;
    struct event *grants_timer;
    bool is_paused;
    struct session_tokens *tokens;
    struct scrubbed_hosts *scrubbed;

    /* Its lifetime. */
    int64_t created_at, expires_at; /* on the wall clock */
    int64_t deadline;               /* on the steady clock */
    struct event *timer;

    /* How its agent reaches the proxy. */
    struct digest password; /* of "ID:PASSWORD", for the shared port */
    char *from_text;        /* NULL if there is no `from` */
    struct cidr from;
    struct port port;
    struct session_dir dir;
    char *mount_at;
    struct sandbox_listener *listeners;
    size_t listener_count;
};

/* Tells the owner of the open requests of each change that may forbid some of them. */
struct session_observer {
    /* It has been narrowed or paused, its grants have changed, or it has a new policy. */
    void (*changed)(void *context, struct session *session);
    void (*revoked)(void *context, struct token *token);
    /* It is about to be freed, and nothing may refer to it afterwards. */
    void (*ending)(void *context, struct session *session);
    void *context;
};

/* The table of live sessions. It borrows both arguments. */
ALLOCATES struct sessions *sessions_new(struct runtime *runtime, struct storage *storage);
/* Leaves the sessions in storage, and does not tell the observer. Takes NULL. */
void sessions_free(struct sessions *sessions);
void sessions_observe(struct sessions *sessions, struct session_observer observer);
struct token_index *sessions_token_index(const struct sessions *sessions);

size_t sessions_count(const struct sessions *sessions);
/* As table_next. */
struct session *sessions_next(const struct sessions *sessions, struct table_cursor *cursor);
/* Both give NULL for a session that has expired. */
struct session *sessions_find(const struct sessions *sessions, struct span id);
struct session *sessions_identify(const struct sessions *sessions, const struct caller *caller,
                                  int64_t now);

/* Moves every session to the runtime's new policy. The previous one must still exist. */
void sessions_follow_policy(struct sessions *sessions);
/* Sends a new proxy every listener. */
void sessions_announce(const struct sessions *sessions);
/* For a drain. While the broker holds a socket, its clients wait rather than being refused. */
void sessions_close_listeners(struct sessions *sessions);

/* NULL unless the session's agent is granted the credential. */
const struct credential *session_credential(const struct session *session, const char *name);
/* A new object: the session as the admin API shows it. */
json_t *session_describe(const struct session *session);
/* Adds the fields that name the session, which may be NULL, and charges it for the record. */
void session_add_to_record(struct session *session, struct audit *audit);
/* Begins an audit record with those fields. */
struct audit *session_begin_record(struct session *session, const char *event);

/* Takes `fd`, a listener that a run's sandbox has made for the session. */
void session_add_listener(struct session *session, int fd, const struct message_listen *listen);

enum session_actor {
    BY_AGENT, /* its changes are saved without blocking: see session_await_saved */
    BY_OPERATOR,
};

/* Whether a further scope fits. An empty one always does, so the network can always be closed. */
MUST_USE bool session_has_room_for(const struct session *session, const struct rule_set *scope,
                                   struct error *err);

/*
 * These five take rights away, so they take effect even if they cannot be recorded or saved. False
 * means that a restart would undo the change. The first takes a scope for which there is room.
 */
MUST_USE bool session_narrow(struct session *session, struct rule_set *scope, enum session_actor by,
                             struct error *err);
MUST_USE bool session_revoke(struct token *token, enum session_actor by, struct error *err);
MUST_USE bool session_withdraw(struct session *session, struct session_grant *grant,
                               struct error *err);
MUST_USE bool session_pause(struct session *session, struct error *err);
MUST_USE bool session_end(struct session *session, const char *reason, struct error *err);

/* These three give rights, so they must be recorded first (P6). A renewal must be saved too. */
MUST_USE bool session_renew(struct session *session, int64_t ttl, struct error *err);
MUST_USE bool session_resume(struct session *session, struct error *err);
/* Takes `*grant` if it succeeds. There must be room for it, and its rules must have been checked.
 */
MUST_USE bool session_grant(struct session *session, struct session_grant **grant,
                            struct error *err);

/* Fails, with the reason, if granting the rule would allow nothing or would bypass a check. */
MUST_USE bool session_check_grant(const struct session *session, const struct rule *rule,
                                  struct error *err);
/* P4: ends the grants that have expired. Their timer does not count time spent suspended. */
void session_expire_grants(struct session *session, int64_t now);

void session_await_saved(const struct session *session, storage_done_fn *done, void *context);

/* The rest is for session_setup.c. */

/* From the keys id, agent, role, principal, from, mount_at and grants. It is not in the table. */
MUST_USE struct session *session_new(struct sessions *sessions, const json_t *settings,
                                     struct error *err);
/* For a session that is not in the table. Takes NULL. */
void session_free_at(struct session **session);
#define AUTO_SESSION AUTO(session_free_at)

/* Takes `scope`, even if there is no room for it. */
MUST_USE bool session_add_scope(struct session *session, struct rule_set *scope, struct error *err);
void session_set_expiry(struct session *session, int64_t wall);
/* Whether another session, of any instance, has the same directory. */
bool session_dir_is_shared(const struct session *session);
MUST_USE bool session_save(const struct session *session, struct error *err);
/* The table takes the session, and the proxy starts to serve it. */
void sessions_add(struct session *session);
