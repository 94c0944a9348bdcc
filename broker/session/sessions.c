/* The table of live sessions, and the changes that reach beyond one session. */
#include "broker/authz/lease.h"
#include "broker/broker.h"
#include "broker/session/records.h"
#include "broker/session/scope.h"
#include "broker/session/storage.h"
#include "common/log.h"

static void announce(const struct session *session)
{
    /* First, since a run's barrier is among these and must be there before any client (P1). */
    run_announce(session);
    proxy_link_listen(&session->broker->proxy, session->number, session->directory.socket);
    proxy_link_listen(&session->broker->proxy, session->number, session->port.fd);
}

void sessions_add(struct session *session)
{
    struct sessions *sessions = &session->broker->sessions;
    session->number = ++sessions->last_number;
    table_put(&sessions->by_id, span_of(session->id), session);
    table_put(&sessions->by_number, TABLE_KEY(session->number), session);
    table_put(&sessions->by_password, TABLE_KEY(session->password), session);
    table_put(&sessions->by_directory, span_of(session->directory.path), session);
    announce(session);
}

/* The timer does not count time spent suspended, so it can be hours late. */
static struct session *unless_expired(struct session *session, int64_t now)
{
    if (!session || now < session->deadline)
        return session;
    event_active(session->timer, EV_TIMEOUT, 0);
    return NULL;
}

struct session *sessions_find(const struct sessions *sessions, struct span id)
{
    return unless_expired(table_get(&sessions->by_id, id), clock_steady());
}

static bool admits_peer(const struct session *session, const struct caller *caller)
{
    /* A listener of its own is open to all who can reach it, unless `from` says otherwise. */
    if (caller->session && !session->from_text)
        return true;

    /* A peer on the Unix socket has no address. */
    struct address peer;
    if (!address_parse(&peer, caller->peer))
        return caller->session != 0;
    return address_is_loopback(&peer) ||
           (session->from_text && cidr_contains(&session->from, &peer));
}

struct session *sessions_identify(const struct sessions *sessions, const struct caller *caller,
                                  int64_t now)
{
    struct session *session;
    if (caller->session) {
        session = table_get(&sessions->by_number, TABLE_KEY(caller->session));
    } else {
        struct digest password = digest_of(caller->password);
        session = table_get(&sessions->by_password, TABLE_KEY(password));
    }
    return session && admits_peer(session, caller) ? unless_expired(session, now) : NULL;
}

/* A file that allows more than the session now does must not be there at the next start. */
static bool save_or_forget(struct session *session, const char *by, struct error *err)
{
    if (strcmp(by, "agent") == 0 ? saved_write_soon(session, err) : saved_write(session, err))
        return true;
    log_line("session %s will not survive a restart: %s", session->id, err->text);
    return saved_remove(session, err);
}

bool sessions_narrowed(struct session *session, const char *by, struct error *err)
{
    struct broker *broker = session->broker;
    json_auto_t *scope = scope_to_json(session->scopes[session->scope_count - 1]);

    records_begin(broker->audit, "session_narrow", session);
    audit_json(broker->audit, "scope", scope);
    audit_text(broker->audit, "by", by);
    audit_end(broker->audit);
    lease_review(broker, session);
    return save_or_forget(session, by, err);
}

bool sessions_revoke(struct token *token, const char *by, struct error *err)
{
    struct session *session = CONTAINER_OF(token->wallet, struct session, wallet);
    struct broker *broker = session->broker;
    bool is_saved = token->is_placeholder;
    bool is_carried = token->holders > 1 || token->state != TOKEN_LIVE;

    if (token->state == TOKEN_REVOKED)
        return true;
    tokens_revoke(token);
    records_begin(broker->audit, "revoke", session);
    audit_text(broker->audit, "credential", cached_secret_name(token->holding));
    audit_text(broker->audit, "token_id", token->id);
    audit_text(broker->audit, "by", by);
    audit_end(broker->audit);
    if (is_carried)
        lease_abort_carriers(broker, session, token);
    return !is_saved || save_or_forget(session, by, err);
}

bool sessions_pause(struct session *session, struct error *err)
{
    struct broker *broker = session->broker;

    broker_settle(broker);
    if (!session->is_paused) {
        session->is_paused = true;
        records_begin(broker->audit, "session_pause", session);
        audit_end(broker->audit);
        lease_review(broker, session);
    }
    return save_or_forget(session, "operator", err);
}

static void remove_from_table(struct session *session)
{
    struct sessions *sessions = &session->broker->sessions;
    table_remove(&sessions->by_directory, span_of(session->directory.path));
    table_remove(&sessions->by_id, span_of(session->id));
    table_remove(&sessions->by_number, TABLE_KEY(session->number));
    table_remove(&sessions->by_password, TABLE_KEY(session->password));
}

bool sessions_end(struct session *session, const char *reason, struct error *err)
{
    struct broker *broker = session->broker;

    broker_settle(broker);
    lease_abort_all(broker, session, REFUSAL_SESSION_REQUIRED, "the session has ended");
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_END, .end = {session->number}});
    records_begin(broker->audit, "session_end", session);
    audit_text(broker->audit, "reason", reason);
    audit_end(broker->audit);

    bool is_removed = saved_remove(session, err);
    run_drop_listeners(&broker->run);
    session_clear_directory(session);
    remove_from_table(session);
    session_free(session);
    return is_removed;
}

void sessions_follow_policy(struct broker *broker)
{
    struct table_cursor cursor = {0};
    for (struct session *session; (session = table_next(&broker->sessions.by_id, &cursor));) {
        session_bind(session);
        guarded_outdate(&session->guarded);
        lease_review(broker, session);
        lease_refuse_held(broker, session);

        /* A new value is scrubbed from now on, and not only once it has been sent. */
        struct table_cursor used = {0};
        for (struct cached_secret *holding; (holding = table_next(&session->used, &used));) {
            if (session_credential(session, cached_secret_name(holding)))
                cached_secret_use(holding, &session->used);
        }
    }
}

void sessions_announce(struct broker *broker)
{
    struct table_cursor cursor = {0};
    for (struct session *session; (session = table_next(&broker->sessions.by_id, &cursor));) {
        saved_drop_waiters(session);
        announce(session);
    }
}

void sessions_free(struct broker *broker)
{
    struct sessions *sessions = &broker->sessions;
    struct table_cursor cursor = {0};

    for (struct session *session; (session = table_next(&sessions->by_id, &cursor));)
        session_free(session);
    table_free(&sessions->by_directory, NULL);
    table_free(&sessions->by_id, NULL);
    table_free(&sessions->by_number, NULL);
    table_free(&sessions->by_password, NULL);
}
