#include "broker/session/session_setup.h"

#include <stdlib.h>
#include <unistd.h>

#include "broker/session/scope.h"
#include "certs/java_store.h"
#include "certs/roots.h"
#include "common/json.h"
#include "common/log.h"
#include "common/random.h"

#define PASSWORD_LENGTH 32
/* In a sandbox, these lead to the agent's own servers. */
#define OWN_HOSTS                                 \
    "localhost,127.0.0.1,::1,0.0.0.0,.localhost," \
    "127.0.0.0/8,localhost.localdomain,ip6-localhost,postern"

bool session_open_dir(const struct session_setup *setup, struct session *session, const char *path,
                      struct error *err)
{
    AUTO_FREE char *own = path ? NULL : mem_format("%s/%s", setup->directory, session->id);
    session->dir.is_default = !path;
    return session_dir_open(&session->dir, path ?: own, err);
}

static bool fill_dir(const struct session_setup *setup, struct session *session, struct error *err)
{
    AUTO_BUF struct buf bundle = {0};
    AUTO_BUF struct buf java_store = {0};

    TRY(roots_add_bundle(&bundle, ca_certificate(setup->ca), "", err));
    buf_add(&bundle, buf_span(setup->roots));
    if (setup->is_sandboxed)
        java_store_add(&java_store, buf_span(&bundle));
    return session_dir_fill(&session->dir, buf_span(&bundle), buf_span(&java_store), err);
}

/* The variables and files that point an agent's tools at Postern and hold its placeholders */

static char *path_inside(const struct session *session, const char *name)
{
    const char *directory = session->mount_at ?: session->dir.path;
    return mem_format("%s%s%s", directory, span_ends_with(span_of(directory), SPAN("/")) ? "" : "/",
                      name);
}

static void add_proxy_variables(json_t *env, const struct session *session, const char *proxy,
                                bool is_run)
{
    AUTO_FREE char *socket = path_inside(session, DIRECTORY_SOCKET);
    AUTO_FREE char *bundle = path_inside(session, DIRECTORY_BUNDLE);
    AUTO_FREE char *store = path_inside(session, DIRECTORY_JAVA_STORE);
    AUTO_FREE char *java = mem_format("-Djavax.net.ssl.trustStore=%s", store);

    /* A run needs fewer: its sandbox captures all connections, and inherits no variable. */
    const struct {
        const char *name, *value;
    } variables[] = {
        {"POSTERN_SOCKET", socket},
        /* Tools differ on which case they read, and on which wins. */
        {"HTTPS_PROXY", proxy},
        {"https_proxy", is_run ? NULL : proxy},
        {"HTTP_PROXY", is_run ? NULL : proxy},
        {"http_proxy", proxy},
        {"NO_PROXY", is_run ? OWN_HOSTS : ""},
        {"no_proxy", is_run ? OWN_HOSTS : ""},
        {"NODE_USE_ENV_PROXY", is_run ? NULL : "1"},
        {"SSL_CERT_FILE", bundle},
        {"CURL_CA_BUNDLE", is_run ? NULL : bundle}, /* else curl reads SSL_CERT_FILE */
        {"GIT_SSL_CAINFO", bundle},
        {"REQUESTS_CA_BUNDLE", bundle},
        {"PIP_CERT", is_run ? NULL : bundle}, /* else pip reads REQUESTS_CA_BUNDLE */
        {"NODE_EXTRA_CA_CERTS", bundle},
        {"npm_config_cafile", bundle}, /* an npmrc's `cafile` would replace the one above */
        {"CARGO_HTTP_CAINFO", bundle},
        {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", bundle},
        {"AWS_CA_BUNDLE", bundle},
        {"JAVA_TOOL_OPTIONS", is_run ? java : NULL},
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        if (variables[i].value)
            json_object_set_new(env, variables[i].name, json_string(variables[i].value));
    }
}

/* One for each credential, however many variables and files hold it. */
static void make_placeholders(struct session *session, struct secret_cache *secrets, json_t *texts,
                              json_t *ids)
{
    const struct agent *agent = session->agent;
    for (size_t i = 0; i < agent->credential_count; i++) {
        const char *name = agent->credentials[i]->name;
        if (!table_get(&agent->handed, span_of(name)))
            continue;
        const struct token *token =
            token_new_placeholder(session->tokens, secret_cache_get(secrets, name));
        json_object_set_new(ids, name, json_string(token->id));
        json_object_set_new(texts, name, json_string(token->text));
    }
}

/* Parts of a file that are JSON objects are merged. Any other part starts on a line of its own. */
static void add_part(struct buf *text, struct span part)
{
    json_auto_t *before = json_loads(buf_text(text), 0, NULL);
    json_auto_t *added = before ? json_loadb(part.ptr, part.len, 0, NULL) : NULL;

    if (added && json_object_update_recursive(before, added) == 0) {
        buf_clear(text);
        json_add_line(text, before);
        return;
    }
    if (buf_len(text) && !span_ends_with(buf_span(text), SPAN("\n")))
        buf_add_byte(text, '\n');
    buf_add(text, part);
}

static void add_export(json_t *to, const struct export *export, const json_t *placeholders)
{
    const struct credential *credential = export->credential;
    struct span token = span_of(credential ? json_text(placeholders, credential->name) : NULL);
    AUTO_BUF struct buf half = {0};
    AUTO_BUF struct buf part = {0};
    AUTO_BUF struct buf text = {0};

    export_fill(&half, span_of(export->text), SPAN(EXPORT_TOKEN), token);
    export_fill(&part, buf_span(&half), SPAN(EXPORT_TOKEN_END),
                span_skip(token, token.len - MIN(token.len, (size_t)EXPORT_END_LENGTH)));
    buf_add(&text, span_of(json_text(to, export->name)));
    add_part(&text, buf_span(&part));
    json_object_set_new(to, export->name, json_string(buf_text(&text)));
}

/*
 * Makes the session's placeholders, and sets "env", "files" and "placeholder_ids" in `description`.
 * `proxy` is an http:// URL, as the agent sees it.
 */
static void describe_environment(json_t *description, struct session *session,
                                 const struct session_setup *setup, const char *proxy)
{
    const struct exports *exports = &session->agent->exports;
    json_auto_t *placeholders = mem_check(json_object());
    json_t *env = mem_check(json_object());
    json_t *files = mem_check(json_object());
    json_t *ids = mem_check(json_object());

    add_proxy_variables(env, session, proxy, setup->is_sandboxed);
    make_placeholders(session, setup->runtime->secrets, placeholders, ids);
    for (size_t i = 0; i < exports->count; i++)
        add_export(exports->items[i].kind == EXPORT_FILE ? files : env, &exports->items[i],
                   placeholders);
    json_object_set_new(description, "env", env);
    json_object_set_new(description, "files", files);
    json_object_set_new(description, "placeholder_ids", ids);
    /* The launcher puts them in the files that it shows in place of hidden ones. */
    if (setup->is_sandboxed)
        json_object_set(description, "placeholders", placeholders);
}

/* A new object: by credential, the variables that hold its placeholder. */
static json_t *list_token_variables(const struct agent *agent)
{
    json_t *all = mem_check(json_object());
    for (size_t i = 0; i < agent->exports.count; i++) {
        const struct export *export = &agent->exports.items[i];
        if (export->kind != EXPORT_VARIABLE || !export->credential)
            continue;
        const char *credential = export->credential->name;
        if (!json_object_get(all, credential))
            json_object_set_new(all, credential, json_array());
        json_array_append_new(json_object_get(all, credential), json_string(export->name));
    }
    return all;
}

/* New sessions */

/* Also sets the session's password, whose only copy is in the URL. */
static char *make_proxy_url(const struct session_setup *setup, struct session *session)
{
    char password[PASSWORD_LENGTH + 1];
    random_text(password, PASSWORD_LENGTH);
    AUTO_FREE char *login = mem_format("%s:%s", session->id, password);
    explicit_bzero(password, sizeof password);

    session->password = digest_of(span_of(login));
    if (session->port.for_client || setup->is_sandboxed)
        return mem_format("http://%s", session->port.for_client ?: setup->proxy);
    return mem_format("http://%s@%s", login, setup->proxy);
}

static bool record_new(const struct session_setup *setup, struct session *session,
                       const json_t *description, struct error *err)
{
    static const char *const keys[] = {"expires_at", "scopes", "listen",
                                       "from",       "dir",    "placeholder_ids"};
    json_auto_t *variables = list_token_variables(session->agent);
    struct audit *audit = session_begin_record(session, "session_new");

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        audit_json(audit, keys[i], json_object_get(description, keys[i]));
    audit_json(audit, "variables", variables);
    audit_end(audit);
    return runtime_commit_grant(setup->runtime, err);
}

json_t *session_start(const struct session_setup *setup, struct session **session,
                      struct error *err)
{
    json_auto_t *description = session_describe(*session);
    AUTO_FREE char *proxy = make_proxy_url(setup, *session);
    describe_environment(description, *session, setup, proxy);

    if (fill_dir(setup, *session, err) && session_save(*session, err) &&
        record_new(setup, *session, description, err)) {
        sessions_add(TAKE(*session));
        return TAKE(description);
    }
    struct error cause;
    session_dir_clear(&(*session)->dir);
    if (!setup->storage->remove(setup->storage, (*session)->id, &cause))
        log_line("%s", cause.text);
    return NULL;
}

/* Restored sessions */

/* P4: a key that is lost or has another type must not read as "no role" or "no scope". */
static bool is_well_formed(const json_t *record, const char *id)
{
    static const char *const nullable[] = {"role",     "principal", "from",
                                           "mount_at", "listen",    "dir"};

    for (size_t i = 0; i < COUNT_OF(nullable); i++) {
        const json_t *value = json_object_get(record, nullable[i]);
        REQUIRE(json_is_string(value) || json_is_null(value));
    }
    const json_t *paused = json_object_get(record, "paused");
    return (!paused || json_is_boolean(paused)) && json_text(record, "agent") &&
           span_equal(span_of(json_text(record, "id")), span_of(id)) &&
           json_is_array(json_object_get(record, "scopes")) &&
           json_is_array(json_object_get(record, "placeholders"));
}

static bool read_rights(const struct session_setup *setup, struct session *session,
                        const json_t *record, struct error *err)
{
    const json_t *scopes = json_object_get(record, "scopes");
    int64_t expires_at;

    if (!clock_parse(span_of(json_text(record, "created_at")), &session->created_at) ||
        !clock_parse(span_of(json_text(record, "expires_at")), &expires_at) ||
        !digest_from_hex(&session->password, json_text(record, "password_sha256")))
        return FAIL(err, "the file is damaged");
    session_set_expiry(session, expires_at);
    session->is_paused = json_is_true(json_object_get(record, "paused"));

    for (size_t i = 0; i < json_array_size(scopes); i++) {
        struct rule_set *scope = scope_parse(json_array_get(scopes, i), SCOPE_SAVED, err);
        TRY(scope && session_add_scope(session, scope, err));
    }
    return token_restore_placeholders(session->tokens, json_object_get(record, "placeholders"),
                                      setup->runtime->secrets, err);
}

static bool reopen_dir(const struct session_setup *setup, struct session *session, const char *path,
                       struct error *err)
{
    /* The saved path had no link in it, so a link that is there now was planted. */
    AUTO_FREE char *resolved = path ? realpath(path, NULL) : NULL;
    bool has_moved = resolved && strcmp(resolved, path) != 0;

    TRY(has_moved || session_open_dir(setup, session, path, err));
    if (has_moved || (path && strcmp(session->dir.path, path) != 0))
        return FAIL(err, "%s now leads through a symbolic link", path);
    if (session_dir_is_shared(session))
        return FAIL(err, "another session is using %s", session->dir.path);
    return true;
}

static bool discard_expired(const struct session_setup *setup, struct session *session,
                            const char *dir, struct error *err)
{
    struct audit *audit = session_begin_record(session, "session_end");
    audit_text(audit, "reason", "expired");
    audit_end(audit);
    if ((!dir || access(dir, F_OK) == 0) && reopen_dir(setup, session, dir, err))
        session_dir_clear(&session->dir);
    return setup->storage->remove(setup->storage, session->id, err);
}

static bool restore(void *context, const char *id, json_t *record, struct error *err)
{
    const struct session_setup *setup = context;
    const char *listen = json_text(record, "listen"), *dir = json_text(record, "dir");

    if (json_integer_value(json_object_get(record, "version")) != SESSION_FORMAT_VERSION)
        return FAIL(err, "the file is from another version of Postern");
    if (!is_well_formed(record, id))
        return FAIL(err, "the file is damaged");
    AUTO_SESSION struct session *session = session_new(setup->sessions, record, err);
    TRY(session && read_rights(setup, session, record, err));
    if (session->expires_at <= clock_wall())
        return discard_expired(setup, session, dir, err);
    TRY(!listen || port_open(&session->port, listen, err));
    /* After a failure the directory stays, since a container may have it mounted. */
    TRY(reopen_dir(setup, session, dir, err) && fill_dir(setup, session, err));

    struct audit *audit = session_begin_record(session, "session_restore");
    audit_time(audit, "expires_at", session->expires_at);
    audit_end(audit);

    /* P1: it is not known which secrets the session sent before, so all of them are scrubbed. */
    for (size_t i = 0; session->agent && i < session->agent->credential_count; i++)
        scrubbed_hosts_add_secret(
            session->scrubbed,
            secret_cache_get(setup->runtime->secrets, session->agent->credentials[i]->name));
    sessions_add(TAKE(session));
    return true;
}

bool sessions_restore(struct session_setup *setup, struct error *err)
{
    return setup->storage->load_all(setup->storage, restore, setup, err);
}
