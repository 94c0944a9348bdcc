#include "broker/secrets/types/oauth_client.h"

#include "broker/secrets/secret_json.h"
#include "common/encode.h"
#include "ipc/message.h"

#define SECONDS_MAX (INT64_C(10) * 366 * 24 * 60 * 60)
/* Of an error code that is shown. A longer run of letters is no word, and may be a secret. */
#define CODE_LENGTH_MAX 64
#define CODE_WORD_MAX 20

void oauth_add_field(struct buf *form, const char *name, const char *value)
{
    if (!value)
        return;
    if (buf_len(form))
        buf_add_byte(form, '&');
    percent_encode(form, span_of(name));
    buf_add_byte(form, '=');
    percent_encode(form, span_of(value));
}

void oauth_join_scopes(struct buf *out, const struct type_config *config)
{
    for (size_t i = 0; i < config->scopes.count; i++)
        buf_printf(out, "%s%s", i ? " " : "", config->scopes.items[i]);
}

void oauth_add_scope_and_params(struct buf *form, const struct type_config *config)
{
    AUTO_BUF struct buf scopes = {0};
    oauth_join_scopes(&scopes, config);
    oauth_add_field(form, "scope", buf_len(&scopes) ? buf_text(&scopes) : NULL);
    for (size_t i = 0; i < config->pair_count; i++)
        oauth_add_field(form, config->pairs[i].name, config->pairs[i].value);
}

void oauth_add_resource(struct buf *form, const struct type_config *config)
{
    for (size_t i = 0; i < config->pair_count; i++) {
        if (strcmp(config->pairs[i].name, "resource") == 0)
            oauth_add_field(form, "resource", config->pairs[i].value);
    }
}

/* The cause of an error. With the last two, the server has accepted the client's secret. */
enum error_cause {
    MAYBE_CLIENT,
    BAD_REQUEST,
    BAD_GRANT, /* only a new login helps */
};

/* RFC 6749 4.1.2.1 and 5.2, RFC 8628 3.5, RFC 8707 2, OpenID Connect Core 3.1.2.6. */
static const struct known_error {
    const char *code, *meaning;
    enum error_cause cause;
} known_errors[] = {
    {"invalid_client", "it does not accept the client; check client_id and client_secret"},
    {"unauthorized_client", "the client may not do this; check its settings at the provider"},
    {"invalid_request", "it finds the request incomplete; see which `params` the provider needs"},
    {"invalid_grant", "the grant or key is wrong, expired or revoked; get a new one", BAD_GRANT},
    {"interaction_required", "the user must sign in again; get a new grant", BAD_GRANT},
    {"login_required", "the user must sign in again; get a new grant", BAD_GRANT},
    {"consent_required", "the user must agree again; get a new grant", BAD_GRANT},
    {"invalid_scope", "it does not grant these scopes; check `scopes`", BAD_REQUEST},
    {"invalid_target", "it does not know the resource; check `params`", BAD_REQUEST},
    {"unsupported_grant_type", "it does not offer this flow; use another", BAD_REQUEST},
    {"access_denied", "access was not granted"},
    {"expired_token", "the code has expired; start again", BAD_REQUEST},
    {"authorization_pending", "the user has not answered yet", BAD_REQUEST},
    {"slow_down", "it is asked too often", BAD_REQUEST},
    /* GitHub */
    {"incorrect_client_credentials", "check client_id and client_secret"},
    {"bad_refresh_token", "the refresh token is wrong or expired; get a new one", BAD_GRANT},
    {"device_flow_disabled", "turn the device flow on in the app's settings", BAD_REQUEST},
    /* Microsoft */
    {"authorization_declined", "the user has declined", BAD_REQUEST},
    /* Slack */
    {"invalid_refresh_token", "the refresh token is wrong or expired; get a new one", BAD_GRANT},
};

static const struct known_error *find_error(const char *code)
{
    for (size_t i = 0; code && i < COUNT_OF(known_errors); i++) {
        if (strcmp(code, known_errors[i].code) == 0)
            return &known_errors[i];
    }
    return NULL;
}

static bool is_code_char(char c)
{
    return (c >= 'a' && c <= 'z') || c == '_';
}

static bool looks_like_code(struct span code)
{
    REQUIRE(code.len && code.len <= CODE_LENGTH_MAX && span_all(code, is_code_char));
    while (code.len)
        REQUIRE(span_take_until(&code, '_').len <= CODE_WORD_MAX);
    return true;
}

bool oauth_explain(const char *code, struct error *err)
{
    const struct known_error *known = find_error(code);
    if (known)
        return FAIL(err, "%s: %s", known->code, known->meaning);
    if (looks_like_code(span_of(code)))
        return FAIL(err, "%s: see the provider's documentation of this error code", code);
    return FAIL(err, "it gives no error code that can be shown; check the URLs and the client's "
                     "settings");
}

/*
 * Servers label their responses loosely, so a body that is not JSON is read as a form. jansson
 * holds the response's tokens from here until take_token.
 */
static json_t *read_fields(const struct secret *response)
{
    struct span body = secret_reveal(response);
    struct error unused;
    span_take_prefix(&body, SPAN("\xef\xbb\xbf"));
    json_t *fields = json_read(body, &unused);
    if (fields)
        return fields;

    fields = mem_check(json_object());
    body = span_strip_end(body, ascii_is_control);
    while (body.len) {
        AUTO_BUF struct buf value = {0};
        struct span pair = span_take_until(&body, '&');
        AUTO_FREE char *name = span_dup(span_take_until(&pair, '='));
        percent_decode_form(&value, pair);
        json_object_set_new(fields, name, json_string(buf_text(&value)));
    }
    return fields;
}

static bool overlaps(const char *text, const struct secret *value)
{
    struct span code = span_of(text), secret = secret_reveal(value);
    return span_search(secret, code) < secret.len ||
           (secret.len >= SECRET_LENGTH_MIN && span_search(code, secret) < code.len);
}

/* P1: the response's error code, or NULL if it repeats a secret of the request or the response. */
static const char *code_to_show(const struct oauth_client *client)
{
    static const char *const secret_fields[] = {"access_token", "refresh_token", "id_token",
                                                "assertion",    "code",          "code_verifier",
                                                "device_code"};
    const char *code = oauth_text(client, "error");
    if (!code || find_error(code))
        return code;

    bool is_secret = overlaps(code, client->secret);
    for (size_t i = 0; i < OAUTH_SECRET_FIELDS_MAX; i++)
        is_secret |= overlaps(code, client->sent[i].value);
    for (size_t i = 0; i < COUNT_OF(secret_fields); i++) {
        AUTO_SECRET struct secret *received = secret_json_get(client->fields, secret_fields[i]);
        is_secret |= overlaps(code, received);
    }
    return is_secret ? NULL : code;
}

static bool is_transient(const struct http_response *response)
{
    return response->failure || response->status == 429 || response->status >= 500;
}

static bool check_response(const struct oauth_client *client, const struct http_response *response,
                           struct error *err)
{
    if (response->failure)
        return FAIL(err, "%s", response->failure->text);
    /* GitHub and Slack send errors with status 200. */
    if (response->status / 100 == 2 && !oauth_text(client, "error") &&
        !json_is_false(json_object_get(client->fields, "ok")))
        return true;

    const char *code = code_to_show(client);
    if (is_transient(response) && !looks_like_code(span_of(code)))
        return FAIL(err, "the OAuth server is busy or failing (status %u)", response->status);
    oauth_explain(code, err);
    return FAIL_WITHIN(err, "the OAuth server %s (status %u)",
                       is_transient(response) ? "is busy or failing" : "refuses", response->status);
}

/*
 * Slack has a bot's token at the top of its response, and a user's under authed_user. Each has its
 * own refresh token and lifetime, so the fields of the two are never mixed.
 */
static void unwrap_user_token(struct oauth_client *client)
{
    json_t *user = json_object_get(client->fields, "authed_user");
    if (oauth_text(client, "access_token") || !json_text(user, "access_token"))
        return;
    json_incref(user);
    json_decref(client->fields);
    client->fields = user;
}

static struct secret *take_token(struct oauth_client *client, const char *key)
{
    struct secret *token = oauth_text(client, key) ? secret_json_get(client->fields, key) : NULL;
    json_object_del(client->fields, key);
    return token;
}

static enum error_cause cause_of(const struct oauth_client *client)
{
    const struct known_error *known = find_error(oauth_text(client, "error"));
    return known ? known->cause : MAYBE_CLIENT;
}

bool oauth_needs_login(const struct oauth_client *client)
{
    return cause_of(client) == BAD_GRANT;
}

static void send_form(struct oauth_client *client);

static void on_response(void *context, const struct http_response *response)
{
    struct oauth_client *client = context;
    client->call = NULL;
    json_decref(client->fields);
    client->fields = read_fields(response->secret_body);
    client->retry_after = response->retry_after;

    bool is_good = check_response(client, response, &client->op->err);
    bool accepts_client = is_good || cause_of(client) != MAYBE_CLIENT;
    if (is_good)
        unwrap_user_token(client);

    /* Servers differ in where they take the client's secret: try Basic, and then the body. */
    if (is_good || (accepts_client && client->uses_body)) {
        client->auth = client->uses_body ? CLIENT_AUTH_POST : CLIENT_AUTH_BASIC;
    } else if (!accepts_client && client->secret && client->auth == CLIENT_AUTH_EITHER &&
               !client->uses_body && !is_transient(response) && response->status / 100 != 3) {
        client->uses_body = true;
        send_form(client);
        return;
    }
    client->access_token = take_token(client, "access_token");
    client->refresh_token = take_token(client, "refresh_token");
    client->device_code = take_token(client, "device_code");
    json_object_del(client->fields, "id_token");
    if (is_good)
        async_finish(client->op, ASYNC_OK);
    else
        async_finish(client->op, is_transient(response) ? ASYNC_FAILED : ASYNC_REFUSED);
}

/* Adds name=value to a form that is about to become a secret. A NULL value adds nothing. */
static void add_secret_field(struct buf *form, const char *name, const struct secret *value)
{
    oauth_add_field(form, name, value ? secret_reveal(value).ptr : NULL);
}

static struct secret *format_body(const struct oauth_client *client, bool names_client)
{
    AUTO_BUF struct buf form = {0};
    buf_add(&form, buf_span(&client->form));
    for (size_t i = 0; i < OAUTH_SECRET_FIELDS_MAX; i++)
        add_secret_field(&form, client->sent[i].name, client->sent[i].value);
    if (names_client) {
        oauth_add_field(&form, "client_id", client->id);
        add_secret_field(&form, "client_secret", client->secret);
    }
    return secret_new_unlocked(buf_span(&form));
}

/* RFC 6749 2.3.1: each half is form-encoded first. */
static struct secret *format_basic(const struct oauth_client *client)
{
    AUTO_BUF struct buf pair = {0};
    AUTO_BUF struct buf header = {0};

    percent_encode(&pair, span_of(client->id));
    buf_add_byte(&pair, ':');
    percent_encode(&pair, secret_reveal(client->secret));
    buf_add_text(&header, "Authorization: Basic ");
    base64_encode(&header, buf_span(&pair));
    return secret_new_unlocked(buf_span(&header));
}

static void send_form(struct oauth_client *client)
{
    AUTO_SECRET struct secret *basic =
        client->secret && !client->uses_body ? format_basic(client) : NULL;
    AUTO_SECRET struct secret *body = format_body(client, !basic);
    struct http_request request = {
        .method = "POST",
        .url = client->url,
        .headers = {"Content-Type: application/x-www-form-urlencoded", "Accept: application/json"},
        .secret_header = basic,
        .secret_body = body,
        .time_limit = client->timeout,
    };
    client->call = http_start(client->http, &request, on_response, client);
}

static void cancel(void *client)
{
    oauth_clear(client);
}

void oauth_post(struct oauth_client *client, const char *url, const struct oauth_form *form,
                struct async_op *op)
{
    oauth_clear(client);
    client->url = mem_strdup(url);
    buf_add(&client->form, form->fields);
    for (size_t i = 0; i < OAUTH_SECRET_FIELDS_MAX; i++)
        client->sent[i] =
            (struct oauth_secret_field){form->secrets[i].name, secret_ref(form->secrets[i].value)};
    client->uses_body = client->auth == CLIENT_AUTH_POST;
    client->op = op;
    op->cancel = cancel;
    op->job = client;
    send_form(client);
}

void oauth_clear(struct oauth_client *client)
{
    http_cancel(TAKE(client->call));
    json_decref(TAKE(client->fields));
    secret_unref(TAKE(client->access_token));
    secret_unref(TAKE(client->refresh_token));
    secret_unref(TAKE(client->device_code));
    for (size_t i = 0; i < OAUTH_SECRET_FIELDS_MAX; i++)
        secret_unref(TAKE(client->sent[i].value));
    buf_free(&client->form);
    mem_free(TAKE(client->url));
}

const char *oauth_text(const struct oauth_client *client, const char *key)
{
    const char *text = json_text(client->fields, key);
    return text && *text ? text : NULL;
}

int64_t oauth_duration(const struct oauth_client *client, const char *key, int64_t fallback)
{
    double seconds = json_number_value(json_object_get(client->fields, key));
    uint64_t written;
    if (span_to_number(span_of(oauth_text(client, key)), INT64_MAX, &written))
        seconds = (double)written;
    return seconds >= 1 ? (int64_t)MIN(seconds, (double)SECONDS_MAX) * CLOCK_SECOND : fallback;
}

bool oauth_check_token(const struct oauth_client *client, const struct async_op *op,
                       struct error *err)
{
    if (op->status != ASYNC_OK)
        return FAIL(err, "%s", op->err.text);
    return client->access_token ||
           FAIL(err, "the OAuth server's response has no access_token; check token_url");
}
