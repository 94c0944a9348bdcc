/* One session by itself. sessions.c has the table. */
#include "broker/session/session.h"

#include <unistd.h>

#include "broker/broker.h"
#include "broker/session/scope.h"
#include "broker/session/storage.h"
#include "certs/java_store.h"
#include "certs/roots.h"
#include "common/json.h"
#include "common/random.h"
#include "common/timer.h"

static char *copy_or_null(const char *text)
{
    return text ? mem_strdup(text) : NULL;
}

static void on_expiry(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct error err;
    if (!sessions_end(context, "expired", &err))
        log_line("%s", err.text);
}

struct session_terms session_terms_of(const json_t *object)
{
    return (struct session_terms){
        .id = json_text(object, "id"),
        .agent = json_text(object, "agent"),
        .role = json_text(object, "role"),
        .principal = json_text(object, "principal"),
        .from = json_text(object, "from"),
        .mount_at = json_text(object, "mount_at"),
    };
}

struct session *session_new(struct broker *broker, const struct session_terms *terms,
                            struct error *err)
{
    AUTO_SESSION struct session *session = NEW(struct session);
    session->broker = broker;
    session->port = PORT_NONE;
    session->directory = DIRECTORY_NONE;
    session->timer = mem_check(evtimer_new(broker->loop, on_expiry, session));
    session->allowance = allowance_new(session);
    wallet_init(&session->wallet, &broker->tokens);

    if (terms->id)
        memcpy(session->id, terms->id, strnlen(terms->id, SESSION_ID_LENGTH));
    else
        random_hex(session->id, SESSION_ID_LENGTH);
    session->agent_name = mem_strdup(terms->agent);
    session->role_name = copy_or_null(terms->role);
    session->principal = copy_or_null(terms->principal);
    session->from_text = copy_or_null(terms->from);
    session->mount_at = copy_or_null(terms->mount_at);
    session_bind(session);

    if (terms->from && !cidr_parse(&session->from, span_of(terms->from), err)) {
        error_format_prefix(err, "from");
        return NULL;
    }
    return TAKE(session);
}

static void drop_scopes(struct session *session)
{
    while (session->scope_count)
        scope_free(session->scopes[--session->scope_count]);
}

void session_free(struct session *session)
{
    if (!session)
        return;
    saved_finish(session);
    allowance_free(session->allowance);
    guarded_free(&session->guarded);
    secret_cache_leave(&session->used);
    wallet_free(&session->wallet);
    table_free(&session->consents.standing, mem_free);
    drop_scopes(session);
    timer_free(session->timer);
    port_close(&session->port);
    directory_close(&session->directory);
    mem_free(session->agent_name);
    mem_free(session->role_name);
    mem_free(session->principal);
    mem_free(session->from_text);
    mem_free(session->mount_at);
    mem_free(session);
}

void session_free_at(struct session **session)
{
    session_free(*session);
}

bool session_open_directory(struct session *session, const char *dir, struct error *err)
{
    AUTO_FREE char *own = dir ? NULL : mem_format("%s/%s", session->broker->kept, session->id);
    session->has_own_directory = !dir;
    return directory_open(&session->directory, dir ?: own, err);
}

bool session_directory_is_taken(const struct session *session)
{
    /* An agent can remove its socket, so a directory that looks free may not be. */
    return table_get(&session->broker->sessions.by_directory, span_of(session->directory.path)) ||
           directory_is_taken(&session->directory);
}

bool session_fill_directory(struct session *session, struct error *err)
{
    AUTO_BUF struct buf bundle = {0};
    TRY(roots_add_bundle(&bundle, ca_certificate(session->broker->ca), "", err));
    buf_add(&bundle, buf_span(&session->broker->roots));

    AUTO_BUF struct buf java_store = {0};
    if (session->broker->options.run)
        java_store_add(&java_store, buf_span(&bundle));
    return directory_fill(&session->directory, buf_span(&bundle), buf_span(&java_store), err);
}

void session_clear_directory(const struct session *session)
{
    directory_empty(&session->directory);
    if (session->has_own_directory)
        rmdir(session->directory.path);
}

bool session_add_scope(struct session *session, struct rule_set *scope, struct error *err)
{
    /* An empty scope makes the others moot, so the network can always be closed. */
    size_t rules = scope_rules(scope)->count;
    if (rules == 0)
        drop_scopes(session);

    size_t size = scope_size(scope);
    for (size_t i = 0; i < session->scope_count; i++) {
        rules += scope_rules(session->scopes[i])->count;
        size += scope_size(session->scopes[i]);
    }
    if (size > SESSION_SCOPES_SIZE_MAX || session->scope_count == SESSION_SCOPES_MAX ||
        rules > SESSION_SCOPE_RULES_MAX) {
        scope_free(scope);
        return FAIL(
            err,
            "a session has at most %d scopes, of %d rules and 1 MiB in all; start a new one, or "
            "close its network with an empty scope",
            SESSION_SCOPES_MAX, SESSION_SCOPE_RULES_MAX);
    }
    session->scopes[session->scope_count++] = scope;
    return true;
}

void session_set_expiry(struct session *session, int64_t wall)
{
    int64_t left = wall - clock_wall();
    session->expires_at = wall;
    session->deadline = clock_steady() + left;
    timer_set(session->timer, left);
}

void session_bind(struct session *session)
{
    const struct policy *policy = session->broker->policy;
    session->role = policy_role(policy, span_of(session->role_name));
    /* Losing its role must not widen a session. */
    bool lacks_role = session->role_name && !session->role;
    /* Not by name in a run: the file may come to have an agent called like that of the flags. */
    const struct agent *agent =
        policy->run_agent ?: policy_agent(policy, span_of(session->agent_name));
    session->agent = lacks_role ? NULL : agent;
}

const struct credential *session_credential(const struct session *session, const char *name)
{
    return session->agent ? agent_credential(session->agent, span_of(name)) : NULL;
}
