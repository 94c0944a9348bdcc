/* The keys that replace a credential's `from`: `oauth2`, `aws`, `github_app` and `google`. */
#include <openssl/sha.h>
#include <stdlib.h>

#include "common/encode.h"
#include "common/state.h"
#include "common/variable.h"
#include "policy/file/sections.h"
#include "policy/url.h"

#define GITHUB_API "https://api.github.com"
#define GOOGLE_KEY_VARIABLE "GOOGLE_APPLICATION_CREDENTIALS"
#define GOOGLE_SCOPES "https://www.googleapis.com/auth/"

#define FIELD(name) .offset = offsetof(struct type_config, name)
#define INPUT(key, index, example) \
    key, section_source, SHAPE_TEXT_OR_MAP, example, FIELD(inputs[index].source)

static KEY_READER(read_text)
{
    if (!node->text.len || !span_all(node->text, ascii_is_printable))
        return FAIL(err,
                    "this is empty, or not one line of ASCII; copy it again from the provider");
    *(char **)into = span_dup(node->text);
    return true;
}

static KEY_READER(read_number)
{
    uint64_t number;
    if (!span_to_number(node->text, INT64_MAX, &number))
        return FAIL(err, "this is not a number; write the digits alone");
    return read_text(reader, node, into, err);
}

static KEY_READER(read_url)
{
    struct url url;
    return url_parse(&url, node->text, err) && url_check_confidential(&url, reader->policy, err) &&
           read_text(reader, node, into, err);
}

static KEY_READER(read_redirect)
{
    struct url url;
    TRY(url_parse(&url, node->text, err));
    if (url.scheme != SCHEME_HTTP || !host_is_local(&url.host) || span_contains(url.rest, '?'))
        return FAIL(err, "the browser must come back to this machine, with no query; write a URL "
                         "like http://127.0.0.1:8400/callback");
    return read_text(reader, node, into, err);
}

/* Providers' pages give scopes in one line, with spaces between them. */
static KEY_READER(read_scopes)
{
    if (!span_all(node->text, ascii_is_printable))
        return FAIL(err, "a scope is one word of ASCII; write one in each entry");
    for (struct span rest = node->text; rest.len;) {
        struct span scope = span_take_until(&rest, ' ');
        if (scope.len)
            strlist_add_once(into, scope);
    }
    return true;
}

static KEY_READER(read_repository)
{
    if (!node->text.len || !span_all(node->text, percent_is_unreserved))
        return FAIL(err, "this is not the name of a repository; leave out its owner, which is the "
                         "installation's");
    strlist_add_once(into, node->text);
    return true;
}

static KEY_READER(read_pairs)
{
    struct type_config *config = into;
    for (size_t i = 0; i < node->count; i++) {
        const struct node *name = node->entries[i].key;
        const struct node *value = node->entries[i].value;
        if (value->kind != NODE_TEXT)
            reader_report(reader, name, "\"%.*s\" takes one value; write one after it",
                          NAME_ARGS(name->text));
        else
            *APPEND(config->pairs, config->pair_count) =
                (struct credential_param){span_dup(name->text), span_dup(value->text)};
    }
    return true;
}

static KEY_READER(read_params)
{
    static const char *const own[] = {
        "grant_type", "client_id",    "client_secret", "refresh_token",  "scope",
        "state",      "redirect_uri", "response_type", "code_challenge", "code_challenge_method"};
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        if (node_get(node, own[i]))
            return FAIL(err, "Postern sends %s itself; remove it from \"params\"", own[i]);
    }
    return read_pairs(reader, node, into, err);
}

static KEY_READER(read_client_auth)
{
    struct span text = node->text;
    span_take_prefix(&text, SPAN("client_secret_"));
    bool is_basic = span_equal(text, SPAN("basic"));
    *(enum client_auth *)into = is_basic ? CLIENT_AUTH_BASIC : CLIENT_AUTH_POST;
    return is_basic || span_equal(text, SPAN("post")) ||
           FAIL(err, "\"client_auth\" is basic or post; write one of those, or remove the key");
}

/* Returns whether the map was free of errors. */
static bool read_type(struct policy_reader *reader, const struct node *map,
                      const struct key_spec *keys, struct type_config *config,
                      enum credential_kind kind)
{
    REQUIRE(config->kind == CREDENTIAL_STATIC); /* credential_read has reported a second type */
    config->kind = kind;
    bool is_valid = reader_keys(reader, map, keys, config);
    for (const struct key_spec *key = keys; key->name; key++) {
        if (key->read == section_source && node_has_value(map, key->name))
            config
                ->inputs[(key->offset - offsetof(struct type_config, inputs)) /
                         sizeof *config->inputs]
                .key = key->name;
    }
    return is_valid;
}

/* Fills an input that the policy leaves out, as though it had `text` there. */
static bool set_default_input(struct policy_reader *reader, struct credential_input *input,
                              const char *key, const char *text, struct error *err)
{
    input->key = key;
    return section_source(reader, &(struct node){NODE_TEXT, .text = span_of(text)}, &input->source,
                          err);
}

/* P2: policies share a store, so the entry's name binds a login to its server and client. */
static bool set_login_entry(struct policy_reader *reader, struct credential *credential,
                            struct error *err)
{
    struct type_config *config = &credential->type_config;
    AUTO_FREE char *identity =
        mem_format("%s %s %s", credential->name, config->url, config->client);
    AUTO_BUF struct buf text = {0};
    unsigned char digest[SHA256_DIGEST_LENGTH];

    SHA256((const unsigned char *)identity, strlen(identity), digest);
    buf_printf(&text, "store:oauth2.%.64s.", credential->name);
    hex_encode(&text, span_make(digest, 12));
    return set_default_input(reader, &config->inputs[OAUTH2_REFRESH_TOKEN], "refresh_token",
                             buf_text(&text), err);
}

KEY_READER(section_oauth2)
{
    static const struct key_spec keys[] = {
        {"token_url", read_url, SHAPE_TEXT, "https://example.com/token", true, FIELD(url)},
        {"client_id", read_text, SHAPE_TEXT, "my-client", true, FIELD(client)},
        {INPUT("client_secret", OAUTH2_CLIENT_SECRET, "env:CLIENT_SECRET")},
        {INPUT("refresh_token", OAUTH2_REFRESH_TOKEN, "store:refresh-token")},
        {"scopes", read_scopes, SHAPE_TEXTS, "[read, write]", FIELD(scopes)},
        {"params", read_params, SHAPE_MAP, "{audience: https://api.example.com}"},
        {"client_auth", read_client_auth, SHAPE_TEXT, "post", FIELD(client_auth)},
        {"device_url", read_url, SHAPE_TEXT, "https://example.com/device", FIELD(device_url)},
        {"authorize_url", read_url, SHAPE_TEXT, "https://example.com/auth", FIELD(authorize_url)},
        {"redirect_url", read_redirect, SHAPE_TEXT, "http://127.0.0.1:8400/", FIELD(redirect_url)},
        {0},
    };
    struct credential *credential = into;
    struct type_config *config = &credential->type_config;

    if (!read_type(reader, node, keys, config, CREDENTIAL_OAUTH2) ||
        type_config_input(config, OAUTH2_REFRESH_TOKEN))
        return true;
    if (config->device_url || config->authorize_url)
        return set_login_entry(reader, credential, err);
    return type_config_input(config, OAUTH2_CLIENT_SECRET) ||
           FAIL(err, "nothing here can earn a token; add client_secret or refresh_token, or "
                     "device_url or authorize_url for `postern login`");
}

KEY_READER(section_aws)
{
    static const struct key_spec keys[] = {
        {INPUT("access_key_id", AWS_ACCESS_KEY_ID, "env:AWS_ACCESS_KEY_ID"), .is_required = true},
        {INPUT("secret_access_key", AWS_SECRET_ACCESS_KEY, "env:AWS_SECRET_ACCESS_KEY"),
         .is_required = true},
        {INPUT("session_token", AWS_SESSION_TOKEN, "env:AWS_SESSION_TOKEN")},
        {"deny_services", read_scopes, SHAPE_TEXTS, "[sts, iam]", FIELD(scopes)},
        {0},
    };
    struct type_config *config = &((struct credential *)into)->type_config;
    struct credential_input *token = &config->inputs[AWS_SESSION_TOKEN];

    /* An unset variable means no token, so that one policy serves temporary and permanent keys. */
    if (read_type(reader, node, keys, config, CREDENTIAL_AWS) && token->key &&
        token->source.kind == SOURCE_ENV && !variable_is_set(token->source.where))
        token->key = NULL;
    return true;
}

bool credential_type_finish(struct policy_reader *reader, struct credential *credential,
                            const struct node *map, struct error *err)
{
    static char secret_name[] = "AWS_SECRET_ACCESS_KEY";
    static char dummy[] = "postern-signs-the-request-again";

    if (credential->type_config.kind != CREDENTIAL_AWS)
        return true;
    if (credential->add.name || credential->place_count)
        return FAIL(err,
                    "an AWS credential signs requests, and has no `add` or `places`; remove them");
    /* A presigned URL names its key in one of these. */
    policy_add_place(reader->policy, credential, PLACE_QUERY, "X-Amz-Credential");
    policy_add_place(reader->policy, credential, PLACE_QUERY, "AWSAccessKeyId");

    /* The variables that AWS's clients expect, unless the policy chooses its own. */
    if (node_get(map, "env") || node_get(map, "files"))
        return true;
    return export_placeholder(&(struct export_target){&credential->exports, credential},
                              SPAN("AWS_ACCESS_KEY_ID"), err) &&
           exports_add(&credential->exports, &(struct export){EXPORT_VARIABLE, secret_name, dummy},
                       err);
}

/* GitHub reads an empty list as no limit. */
static bool check_narrows(const struct node *map, const char *key, size_t count, struct error *err)
{
    return count || !node_get(map, key) ||
           FAIL(err,
                "\"%s\" is empty; name one, or remove the key to grant all that the "
                "installation has",
                key);
}

KEY_READER(section_github_app)
{
    static const struct key_spec keys[] = {
        {"app_id", read_text, SHAPE_TEXT, "123456", true, FIELD(client)},
        {"installation_id", read_number, SHAPE_TEXT, "7890123", true, FIELD(installation)},
        {INPUT("private_key", GITHUB_APP_PRIVATE_KEY, "file:app.pem"), .is_required = true},
        {"repositories", read_repository, SHAPE_TEXTS, "[website]", FIELD(scopes)},
        {"permissions", read_pairs, SHAPE_MAP, "{contents: read}"},
        {"api_url", read_url, SHAPE_TEXT, "https://github.corp.example/api/v3", FIELD(url)},
        {0},
    };
    struct type_config *config = &((struct credential *)into)->type_config;

    if (!read_type(reader, node, keys, config, CREDENTIAL_GITHUB_APP))
        return true;
    if (!config->url)
        config->url = mem_strdup(GITHUB_API);
    return check_narrows(node, "repositories", config->scopes.count, err) &&
           check_narrows(node, "permissions", config->pair_count, err);
}

KEY_READER(section_google)
{
    static const struct key_spec keys[] = {
        {INPUT("key", GOOGLE_KEY, "file:service-account.json")},
        {"scopes", read_scopes, SHAPE_TEXTS, "[" GOOGLE_SCOPES "pubsub]", FIELD(scopes)},
        {"subject", read_text, SHAPE_TEXT, "someone@example.com", FIELD(subject)},
        {0},
    };
    struct type_config *config = &((struct credential *)into)->type_config;

    if (!read_type(reader, node, keys, config, CREDENTIAL_GOOGLE))
        return true;
    if (!config->scopes.count)
        strlist_add_once(&config->scopes, SPAN(GOOGLE_SCOPES "cloud-platform"));
    if (type_config_input(config, GOOGLE_KEY))
        return true;

    /* The variable holds a path, relative to the working directory and not to the policy file. */
    const char *path = getenv(GOOGLE_KEY_VARIABLE);
    if (!path || !*path) /* It is then reported, or passed over, like any unset variable. */
        return set_default_input(reader, &config->inputs[GOOGLE_KEY], "key",
                                 "env:" GOOGLE_KEY_VARIABLE, err);
    AUTO_FREE char *absolute = state_absolute(path, err);
    TRY(absolute);
    AUTO_FREE char *text = mem_format("file:%s", absolute);
    return set_default_input(reader, &config->inputs[GOOGLE_KEY], "key", text, err);
}
