#include "broker/session/session.h"

#include "broker/session/scope.h"
#include "common/file.h"
#include "common/json.h"
#include "common/random.h"
#include "common/timer.h"
#include "policy/file/load.h"

struct sessions {
    struct runtime *runtime;
    struct storage *storage;
    struct session_observer observer;
    struct token_index *tokens;
    struct table by_id, by_number, by_password, by_directory;
    uint64_t last_number;
};

struct sandbox_listener {
    int fd;
    uint8_t kind; /* enum listener_kind */
    char *host;
};

/* One session */

static char *copy_setting(const json_t *settings, const char *key)
{
    const char *text = json_text(settings, key);
    return text ? mem_strdup(text) : NULL;
}

static void bind_to_policy(struct session *session)
{
    const struct policy *policy = session->table->runtime->policy;
    /* A run's agent is not found by name: the file may come to define another of that name. */
    const struct agent *agent =
        policy->run_agent ?: policy_agent(policy, span_of(session->agent_name));
    session->role = policy_role(policy, span_of(session->role_name));
    /* P3: losing its role must not widen a session. */
    session->agent = session->role_name && !session->role ? NULL : agent;
}

static void on_expiry(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct error err;
    if (!session_end(context, "expired", &err))
        log_line("%s", err.text);
}

static void review_grants(struct session *session);

static void on_grant_expiry(evutil_socket_t fd, short what, void *session)
{
    (void)fd, (void)what;
    review_grants(session);
}

struct session *session_new(struct sessions *sessions, const json_t *settings, struct error *err)
{
    AUTO_SESSION struct session *session = NEW(struct session);
    const char *id = json_text(settings, "id");

    if (id)
        memcpy(session->id, id, strnlen(id, SESSION_ID_LENGTH));
    else
        random_hex(session->id, SESSION_ID_LENGTH);
    session->table = sessions;
    session->agent_name = copy_setting(settings, "agent");
    session->role_name = copy_setting(settings, "role");
    session->principal = copy_setting(settings, "principal");
    session->tokens = session_tokens_new(sessions->tokens, session);
    session->scrubbed = scrubbed_hosts_new(sessions->runtime->secrets);
    session->created_at = clock_wall();
    session->timer = mem_check(evtimer_new(sessions->runtime->loop, on_expiry, session));
    session->grants_timer =
        mem_check(evtimer_new(sessions->runtime->loop, on_grant_expiry, session));
    session->from_text = copy_setting(settings, "from");
    session->port = PORT_NONE;
    session->dir = SESSION_DIR_NONE;
    session->mount_at = copy_setting(settings, "mount_at");
    bind_to_policy(session);

    if (session->from_text && !cidr_parse(&session->from, span_of(session->from_text), err)) {
        error_format_prefix(err, "from");
        return NULL;
    }
    return grants_restore(&session->grants, json_object_get(settings, "grants"), err)
               ? TAKE(session)
               : NULL;
}

static void drop_scopes(struct session *session)
{
    while (session->scope_count)
        scope_free(session->scopes[--session->scope_count]);
}

static void free_session(void *context)
{
    struct session *session = context;
    for (size_t i = 0; i < session->listener_count; i++) {
        file_close(&session->listeners[i].fd);
        mem_free(session->listeners[i].host);
    }
    mem_free(session->listeners);
    scrubbed_hosts_free(session->scrubbed);
    session_tokens_free(session->tokens);
    drop_scopes(session);
    grants_free(&session->grants);
    timer_free(session->grants_timer);
    timer_free(session->timer);
    port_close(&session->port);
    session_dir_close(&session->dir);
    mem_free(session->agent_name);
    mem_free(session->role_name);
    mem_free(session->principal);
    mem_free(session->from_text);
    mem_free(session->mount_at);
    mem_free(session);
}

void session_free_at(struct session **session)
{
    if (*session)
        free_session(*session);
}

bool session_has_room_for(const struct session *session, const struct rule_set *scope,
                          struct error *err)
{
    size_t rules = scope_rules(scope)->count, size = scope_size(scope);
    if (rules == 0)
        return true;
    for (size_t i = 0; i < session->scope_count; i++) {
        rules += scope_rules(session->scopes[i])->count;
        size += scope_size(session->scopes[i]);
    }
    if (session->scope_count == SESSION_SCOPES_MAX || rules > SESSION_SCOPE_RULES_MAX ||
        size > SESSION_SCOPES_SIZE_MAX)
        return FAIL(err,
                    "a session has at most %d scopes, of %d rules and 1 MiB in all; start a new "
                    "one, or close its network with an empty scope",
                    SESSION_SCOPES_MAX, SESSION_SCOPE_RULES_MAX);
    return true;
}

bool session_add_scope(struct session *session, struct rule_set *scope, struct error *err)
{
    if (!session_has_room_for(session, scope, err)) {
        scope_free(scope);
        return false;
    }
    /* An empty scope allows nothing, so it replaces the others. */
    if (scope_rules(scope)->count == 0)
        drop_scopes(session);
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

bool session_dir_is_shared(const struct session *session)
{
    /* An agent can remove its socket, so a directory that looks free may not be. */
    return table_get(&session->table->by_directory, span_of(session->dir.path)) ||
           session_dir_has_listener(&session->dir);
}

const struct credential *session_credential(const struct session *session, const char *name)
{
    return session->agent ? agent_credential(session->agent, span_of(name)) : NULL;
}

void session_add_to_record(struct session *session, struct audit *audit)
{
    audit_charge(audit, session ? &session->log_bytes : NULL);
    audit_text(audit, "session", session ? session->id : NULL);
    audit_text(audit, "agent", session ? session->agent_name : NULL);
    if (session && session->role_name)
        audit_text(audit, "role", session->role_name);
    if (session && session->principal)
        audit_text(audit, "principal", session->principal);
}

struct audit *session_begin_record(struct session *session, const char *event)
{
    struct audit *audit = session->table->runtime->audit;
    audit_begin(audit, event);
    session_add_to_record(session, audit);
    return audit;
}

/* The keys that the admin API and the record in storage share. */
static json_t *describe_settings(const struct session *session)
{
    json_t *scopes = mem_check(json_array());
    for (size_t i = 0; i < session->scope_count; i++)
        json_array_append_new(scopes, scope_to_json(session->scopes[i]));

    return mem_check(json_pack(
        "{s:s, s:s, s:s?, s:s?, s:o, s:o, s:o, s:s?, s:s?, s:s?, s:b}", "id", session->id, "agent",
        session->agent_name, "role", session->role_name, "principal", session->principal,
        "created_at", json_time(session->created_at), "expires_at", json_time(session->expires_at),
        "scopes", scopes, "listen", session->port.bound, "from", session->from_text, "mount_at",
        session->mount_at, "paused", session->is_paused));
}

json_t *session_describe(const struct session *session)
{
    json_t *description = describe_settings(session);
    json_object_set_new(description, "grants", grants_describe(&session->grants));
    json_object_set_new(description, "dir", json_string(session->dir.path));
    json_object_set_new(description, "socket",
                        json_sprintf("%s/" DIRECTORY_SOCKET, session->dir.path));
    return description;
}

static bool save(const struct session *session, enum session_actor by, struct error *err)
{
    struct storage *storage = session->table->storage;
    AUTO_FREE char *password = digest_to_hex(&session->password);
    /* A storage that needs the path to be UTF-8 refuses one that is not. */
    json_t *dir = session->dir.is_default ? json_null() : json_string_nocheck(session->dir.path);
    json_auto_t *record = mem_check(json_pack(
        "{s:i, s:o, s:s, s:o}", "version", SESSION_FORMAT_VERSION, "dir", dir, "password_sha256",
        password, "placeholders", token_save_placeholders(session->tokens)));

    json_object_update_new(record, describe_settings(session));
    if (session->grants.rules.count)
        json_object_set_new(record, "grants", grants_save(&session->grants));
    return (by == BY_AGENT ? storage->save_async : storage->save)(storage, session->id, record,
                                                                  err);
}

bool session_save(const struct session *session, struct error *err)
{
    return save(session, BY_OPERATOR, err);
}

void session_await_saved(const struct session *session, storage_done_fn *done, void *context)
{
    session->table->storage->await(session->table->storage, session->id, done, context);
}

/* The table */

struct sessions *sessions_new(struct runtime *runtime, struct storage *storage)
{
    struct sessions *sessions = NEW(struct sessions);
    sessions->runtime = runtime;
    sessions->storage = storage;
    sessions->tokens = token_index_new(runtime->loop, TOKENS_SCOPES_SIZE_MAX);
    return sessions;
}

void sessions_free(struct sessions *sessions)
{
    if (!sessions)
        return;
    table_free(&sessions->by_id, free_session);
    table_free(&sessions->by_number, NULL);
    table_free(&sessions->by_password, NULL);
    table_free(&sessions->by_directory, NULL);
    token_index_free(sessions->tokens);
    mem_free(sessions);
}

void sessions_observe(struct sessions *sessions, struct session_observer observer)
{
    sessions->observer = observer;
}

struct token_index *sessions_token_index(const struct sessions *sessions)
{
    return sessions->tokens;
}

static void announce_listener(const struct session *session,
                              const struct sandbox_listener *listener)
{
    proxy_link_listen(
        session->table->runtime->proxy, listener->fd,
        (struct message_listen){session->number, listener->kind, span_of(listener->host)});
}

static void announce(const struct session *session)
{
    /* P1: these come first, since a run's barrier is among them and must precede any client. */
    for (size_t i = 0; i < session->listener_count; i++)
        announce_listener(session, &session->listeners[i]);
    announce_listener(session, &(struct sandbox_listener){session->dir.socket, LISTENER_PROXY});
    announce_listener(session, &(struct sandbox_listener){session->port.fd, LISTENER_PROXY});
}

void session_add_listener(struct session *session, int fd, const struct message_listen *listen)
{
    struct sandbox_listener *listener = APPEND(session->listeners, session->listener_count);
    *listener = (struct sandbox_listener){fd, listen->kind, span_dup(listen->host)};
    announce_listener(session, listener);
}

void sessions_add(struct session *session)
{
    struct sessions *sessions = session->table;
    session->number = ++sessions->last_number;
    table_put(&sessions->by_id, span_of(session->id), session);
    table_put(&sessions->by_number, TABLE_KEY(session->number), session);
    table_put(&sessions->by_password, TABLE_KEY(session->password), session);
    table_put(&sessions->by_directory, span_of(session->dir.path), session);
    /* A restored session's grants may have expired, or may not fit the policy. */
    if (session->grants.count)
        review_grants(session);
    announce(session);
}

size_t sessions_count(const struct sessions *sessions)
{
    return sessions->by_id.count;
}

struct session *sessions_next(const struct sessions *sessions, struct table_cursor *cursor)
{
    return table_next(&sessions->by_id, cursor);
}

/* P4: the timer does not count time spent suspended, so it can be hours late. */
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

/* P4: a password works only from this machine, or from the addresses in `from`. */
static bool admits_peer(const struct session *session, const struct caller *caller)
{
    /* A session's own listener is open to all who can reach it, unless `from` says otherwise. */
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

void sessions_announce(const struct sessions *sessions)
{
    struct table_cursor cursor = {0};
    for (const struct session *session; (session = sessions_next(sessions, &cursor));)
        announce(session);
}

void sessions_close_listeners(struct sessions *sessions)
{
    struct table_cursor cursor = {0};
    for (struct session *session; (session = sessions_next(sessions, &cursor));) {
        file_close(&session->dir.socket);
        file_close(&session->port.fd);
    }
}

/* Changes */

static void notify_changed(struct session *session)
{
    session->table->observer.changed(session->table->observer.context, session);
}

void sessions_follow_policy(struct sessions *sessions)
{
    struct table_cursor cursor = {0};
    for (struct session *session; (session = sessions_next(sessions, &cursor));) {
        bind_to_policy(session);
        review_grants(session);
        scrubbed_hosts_follow_policy(session->scrubbed, session->agent);
    }
}

/* P4: a record that allows more than the session now does must not be there at the next start. */
static bool save_or_remove(struct session *session, enum session_actor by, struct error *err)
{
    if (save(session, by, err))
        return true;
    log_line("session %s will not survive a restart: %s", session->id, err->text);
    return session->table->storage->remove(session->table->storage, session->id, err);
}

static void end_record_by(struct audit *audit, enum session_actor by)
{
    audit_text(audit, "by", by == BY_AGENT ? "agent" : "operator");
    audit_end(audit);
}

bool session_narrow(struct session *session, struct rule_set *scope, enum session_actor by,
                    struct error *err)
{
    /* A closed network cannot be narrowed, and each narrowing costs a write to the disk. */
    if (session->scope_count && !scope_rules(session->scopes[session->scope_count - 1])->count) {
        scope_free(scope);
        return true;
    }
    TRY(session_add_scope(session, scope, err));

    json_auto_t *rules = scope_to_json(scope);
    struct audit *audit = session_begin_record(session, "session_narrow");
    audit_json(audit, "scope", rules);
    end_record_by(audit, by);
    notify_changed(session);
    return save_or_remove(session, by, err);
}

bool session_revoke(struct token *token, enum session_actor by, struct error *err)
{
    struct session *session = token->session;
    bool is_saved = token->is_placeholder;
    /* A live token has one reference from its session, and any other is a request's. */
    bool may_be_carried = token->references > 1 || token->state != TOKEN_LIVE;

    if (token->state == TOKEN_REVOKED)
        return true;
    token_revoke(token);
    struct audit *audit = session_begin_record(session, "revoke");
    audit_text(audit, "credential", cached_secret_name(token->secret));
    audit_text(audit, "token_id", token->id);
    end_record_by(audit, by);
    if (may_be_carried)
        session->table->observer.revoked(session->table->observer.context, token);
    return !is_saved || save_or_remove(session, by, err);
}

bool session_pause(struct session *session, struct error *err)
{
    if (!session->is_paused) {
        session->is_paused = true;
        audit_end(session_begin_record(session, "session_pause"));
        notify_changed(session);
    }
    return save_or_remove(session, BY_OPERATOR, err);
}

bool session_end(struct session *session, const char *reason, struct error *err)
{
    struct sessions *sessions = session->table;

    sessions->observer.ending(sessions->observer.context, session);
    proxy_link_send(sessions->runtime->proxy,
                    &(struct message){MESSAGE_END, .end = {session->number}});
    struct audit *audit = session_begin_record(session, "session_end");
    audit_text(audit, "reason", reason);
    audit_end(audit);

    bool is_removed = sessions->storage->remove(sessions->storage, session->id, err);
    session_dir_clear(&session->dir);
    table_remove(&sessions->by_id, span_of(session->id));
    table_remove(&sessions->by_number, TABLE_KEY(session->number));
    table_remove(&sessions->by_password, TABLE_KEY(session->password));
    table_remove(&sessions->by_directory, span_of(session->dir.path));
    free_session(session);
    return is_removed;
}

bool session_renew(struct session *session, int64_t ttl, struct error *err)
{
    int64_t before = session->expires_at, after = clock_wall() + ttl;
    struct audit *audit = session_begin_record(session, "session_renew");
    audit_time(audit, "expires_at", after);
    audit_end(audit);
    TRY(runtime_commit_grant(session->table->runtime, err));

    session_set_expiry(session, after);
    if (session_save(session, err))
        return true;
    session_set_expiry(session, before);
    return false;
}

bool session_resume(struct session *session, struct error *err)
{
    if (!session->is_paused)
        return true;
    audit_end(session_begin_record(session, "session_resume"));
    TRY(runtime_commit_grant(session->table->runtime, err));
    session->is_paused = false;
    return session_save(session, err);
}

/* Grants */

static bool check_not_stopped(const struct rule_set *set, const struct rule *rule,
                              struct error *err)
{
    const struct rule *deny = rule_set_find_over(set, VERDICT_DENY, rule);
    if (deny)
        return FAIL(
            err,
            "the rule `%.200s` of %s %s denies all of \"%.200s\", and no grant beats a deny "
            "rule",
            deny->text, rule_set_kind_name(set), set->name, rule->text);
    if (set->kind == RULE_SET_AGENT || rule_set_overlaps(set, rule))
        return true;
    if (set->kind == RULE_SET_ROLE)
        return FAIL(err, "role %s allows nothing of \"%.200s\", and no grant beats a role",
                    set->name, rule->text);
    return FAIL(err, "the session's scope allows nothing of \"%.200s\", and no grant beats a scope",
                rule->text);
}

bool session_check_grant(const struct session *session, const struct rule *rule, struct error *err)
{
    if (!session->agent)
        return FAIL(err, "the policy no longer has this session's agent (%s) or its role",
                    session->agent_name);
    /* P2, P3 */
    TRY(policy_check_tunnel(session->table->runtime->policy, session->agent, rule, VERDICT_ALLOW,
                            err));
    TRY(check_not_stopped(&session->agent->rules, rule, err));
    TRY(!session->role || check_not_stopped(&session->role->rules, rule, err));
    for (size_t i = 0; i < session->scope_count; i++)
        TRY(check_not_stopped(session->scopes[i], rule, err));
    return true;
}

/* The caller ends the record. */
static struct audit *begin_grant_record(struct session *session, const char *event,
                                        const struct session_grant *grant)
{
    json_auto_t *description = grant_describe(grant);
    struct audit *audit = session_begin_record(session, event);
    audit_text(audit, "grant", grant->id);
    audit_json(audit, "kind", json_object_get(description, "kind"));
    audit_json(audit, "rules", json_object_get(description, "rules"));
    audit_json(audit, "expires_at", json_object_get(description, "expires_at"));
    return audit;
}

static void end_grant(struct session *session, struct session_grant *grant, const char *reason)
{
    struct audit *audit = begin_grant_record(session, "grant_end", grant);
    audit_text(audit, "reason", reason);
    audit_end(audit);
    grants_remove(&session->grants, grant);
}

/* P2, P3: a new policy may give a tunnel's host a credential, or finer rules. */
static bool fits_policy(const struct session *session, const struct session_grant *grant)
{
    const struct rule_list *rules = scope_rules(grant->rules);
    struct error why;
    for (size_t i = 0; session->agent && i < rules->count; i++) {
        if (!policy_check_tunnel(session->table->runtime->policy, session->agent, rules->rules[i],
                                 VERDICT_ALLOW, &why)) {
            log_line("grant %s of session %s is withdrawn: %s", grant->id, session->id, why.text);
            return false;
        }
    }
    return true;
}

/* Ends the grants that no longer hold, and has the session's open requests judged again. */
static void review_grants(struct session *session)
{
    struct grants *grants = &session->grants;
    size_t before = grants->count;
    int64_t now = clock_steady();
    struct error err;

    for (size_t i = before; i--;) {
        if (now >= grants->items[i]->deadline)
            end_grant(session, grants->items[i], "expired");
        else if (!fits_policy(session, grants->items[i]))
            end_grant(session, grants->items[i], "policy");
    }
    if (grants->count && grants->deadline != INT64_MAX)
        timer_set(session->grants_timer, grants->deadline - now);
    notify_changed(session);
    if (grants->count != before && !save_or_remove(session, BY_OPERATOR, &err))
        log_line("%s", err.text);
}

void session_expire_grants(struct session *session, int64_t now)
{
    if (session->grants.count && now >= session->grants.deadline)
        review_grants(session);
}

bool session_grant(struct session *session, struct session_grant **grant, struct error *err)
{
    struct error cause;
    bool has_rules = scope_rules((*grant)->rules)->count;

    audit_end(begin_grant_record(session, "grant", *grant));
    TRY(runtime_commit_grant(session->table->runtime, err)); /* P6 */
    grants_add(&session->grants, TAKE(*grant));
    if (has_rules && !session_save(session, &cause))
        log_line("a grant of session %s will not survive a restart: %s", session->id, cause.text);
    review_grants(session);
    return true;
}

bool session_withdraw(struct session *session, struct session_grant *grant, struct error *err)
{
    end_grant(session, grant, "withdrawn");
    notify_changed(session);
    return save_or_remove(session, BY_OPERATOR, err);
}
