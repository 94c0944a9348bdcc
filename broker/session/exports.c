#include "broker/session/exports.h"

#include "broker/broker.h"
#include "common/json.h"

/* In a sandbox, these lead to the agent's own servers. */
#define OWN_HOSTS "localhost,127.0.0.1,::1,0.0.0.0"

static char *path_inside(const struct session *session, const char *name)
{
    const char *directory = session->mount_at ?: session->directory.path;
    return mem_format("%s%s%s", directory, span_ends_with(span_of(directory), SPAN("/")) ? "" : "/",
                      name);
}

static void add_ways_out(json_t *env, const struct session *session, const char *proxy)
{
    AUTO_FREE char *socket = path_inside(session, DIRECTORY_SOCKET);
    AUTO_FREE char *bundle = path_inside(session, DIRECTORY_BUNDLE);
    AUTO_FREE char *store = path_inside(session, DIRECTORY_JAVA_STORE);
    AUTO_FREE char *java = mem_format("-Djavax.net.ssl.trustStore=%s", store);
    bool is_run = session->broker->options.run != NULL;

    /* A run's environment is kept small: it has capture, and no inherited variable to replace. */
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
static void make_placeholders(struct session *session, json_t *texts, json_t *ids)
{
    const struct agent *agent = session->agent;
    for (size_t i = 0; i < agent->credential_count; i++) {
        const char *name = agent->credentials[i]->name;
        if (!table_get(&agent->handed, span_of(name)))
            continue;
        AUTO_BUF struct buf text = {0};
        struct cached_secret *holding = secret_cache_get(session->broker->keyring, name);
        const struct token *token = tokens_new_placeholder(&session->wallet, holding, &text);
        json_object_set_new(ids, name, json_string(token->id));
        json_object_set_new(texts, name, json_string(buf_text(&text)));
    }
}

/* A further part of a file starts on a line of its own. */
static void add_handout(json_t *to, const struct export *export, const json_t *placeholders)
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

void env_describe(json_t *description, struct session *session, const char *proxy)
{
    const struct exports *exports = &session->agent->exports;
    json_auto_t *placeholders = mem_check(json_object());
    json_t *env = mem_check(json_object());
    json_t *files = mem_check(json_object());
    json_t *ids = mem_check(json_object());

    add_ways_out(env, session, proxy);
    make_placeholders(session, placeholders, ids);
    for (size_t i = 0; i < exports->count; i++)
        add_handout(exports->items[i].kind == EXPORT_FILE ? files : env, &exports->items[i],
                    placeholders);
    json_object_set_new(description, "env", env);
    json_object_set_new(description, "files", files);
    json_object_set_new(description, "placeholder_ids", ids);
    /* The launcher puts them in the stand-ins for hidden files. */
    if (session->broker->options.run)
        json_object_set(description, "placeholders", placeholders);
}
