#include "broker/session/environment.h"

#include "common/json.h"

/* In a sandbox, these lead to the agent's own servers. */
#define OWN_HOSTS "localhost,127.0.0.1,::1,0.0.0.0"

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

/* A further part of a file starts on a line of its own. */
static void add_export(json_t *to, const struct export *export, const json_t *placeholders)
{
    AUTO_BUF struct buf text = {0};
    buf_add(&text, span_of(json_text(to, export->name)));
    if (buf_len(&text) && !span_ends_with(buf_span(&text), SPAN("\n")))
        buf_add_byte(&text, '\n');

    const struct credential *credential = export->credential;
    export_fill(&text, span_of(export->text), SPAN(EXPORT_TOKEN),
                span_of(credential ? json_text(placeholders, credential->name) : NULL));
    json_object_set_new(to, export->name, json_string(buf_text(&text)));
}

void environment_describe(json_t *description, struct session *session,
                          struct secret_cache *secrets, const char *proxy, bool is_sandboxed)
{
    const struct exports *exports = &session->agent->exports;
    json_auto_t *placeholders = mem_check(json_object());
    json_t *env = mem_check(json_object());
    json_t *files = mem_check(json_object());
    json_t *ids = mem_check(json_object());

    add_proxy_variables(env, session, proxy, is_sandboxed);
    make_placeholders(session, secrets, placeholders, ids);
    for (size_t i = 0; i < exports->count; i++)
        add_export(exports->items[i].kind == EXPORT_FILE ? files : env, &exports->items[i],
                   placeholders);
    json_object_set_new(description, "env", env);
    json_object_set_new(description, "files", files);
    json_object_set_new(description, "placeholder_ids", ids);
    /* The launcher puts them in the files that it shows in place of hidden ones. */
    if (is_sandboxed)
        json_object_set(description, "placeholders", placeholders);
}

json_t *environment_list_token_variables(const struct agent *agent)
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
