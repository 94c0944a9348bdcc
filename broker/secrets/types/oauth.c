#include "broker/secrets/types/oauth.h"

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

void oauth_join_scopes(struct buf *out, const struct type_config *type_config)
{
    for (size_t i = 0; i < type_config->scopes.count; i++)
        buf_printf(out, "%s%s", i ? " " : "", type_config->scopes.items[i]);
}

void oauth_add_wishes(struct buf *form, const struct type_config *type_config)
{
    AUTO_BUF struct buf scopes = {0};
    oauth_join_scopes(&scopes, type_config);
    oauth_add_field(form, "scope", buf_len(&scopes) ? buf_text(&scopes) : NULL);
    for (size_t i = 0; i < type_config->pair_count; i++)
        oauth_add_field(form, type_config->pairs[i].name, type_config->pairs[i].value);
}

void oauth_add_resource(struct buf *form, const struct type_config *type_config)
{
    for (size_t i = 0; i < type_config->pair_count; i++) {
        if (strcmp(type_config->pairs[i].name, "resource") == 0)
            oauth_add_field(form, "resource", type_config->pairs[i].value);
    }
}

/* What a server objects to. With the last two it has accepted the client. */
enum objection {
    MAYBE_CLIENT,
    TO_REQUEST,
    TO_GRANT, /* only a new login helps */
};

/* RFC 6749 4.1.2.1 and 5.2, RFC 8628 3.5, RFC 8707 2, OpenID Connect Core 3.1.2.6, and providers'.
 */
static const struct known_error {
    const char *code, *meaning;
    enum objection objection;
} known_errors[] = {
    {"invalid_client", "it does not accept the client; check client_id and client_secret"},
    {"unauthorized_client", "the client may not do this; check its settings at the provider"},
    {"invalid_request", "it finds the request incomplete; see which `params` the provider needs"},
    {"invalid_grant", "the grant or key is wrong, expired or revoked; get a new one", TO_GRANT},
    {"interaction_required", "the user must sign in again; get a new grant", TO_GRANT},
    {"login_required", "the user must sign in again; get a new grant", TO_GRANT},
    {"consent_required", "the user must agree again; get a new grant", TO_GRANT},
    {"invalid_scope", "it does not grant these scopes; check `scopes`", TO_REQUEST},
    {"invalid_target", "it does not know the resource; check `params`", TO_REQUEST},
    {"unsupported_grant_type", "it does not offer this flow; use another", TO_REQUEST},
    {"access_denied", "access was not granted"},
    {"expired_token", "the code has expired; start again", TO_REQUEST},
    {"authorization_pending", "the user has not answered yet", TO_REQUEST},
    {"slow_down", "it is asked too often", TO_REQUEST},
    /* GitHub */
    {"incorrect_client_credentials", "check client_id and client_secret"},
    {"bad_refresh_token", "the refresh token is wrong or expired; get a new one", TO_GRANT},
    {"device_flow_disabled", "turn the device flow on in the app's settings", TO_REQUEST},
    /* Microsoft */
    {"authorization_declined", "the user has declined", TO_REQUEST},
    /* Slack */
    {"invalid_refresh_token", "the refresh token is wrong or expired; get a new one", TO_GRANT},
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

static void decode_form_text(struct buf *out, struct span text)
{
    while (text.len) {
        bool has_space = span_contains(text, '+');
        percent_decode(out, span_take_until(&text, '+'));
        buf_add(out, has_space ? SPAN(" ") : SPAN(""));
    }
}

/* Servers label their answers loosely, so the body decides: what is not JSON is a form. */
static json_t *read_fields(struct span body)
{
    struct error unused;
    span_take_prefix(&body, SPAN("\xef\xbb\xbf"));
    json_t *fields = json_read(body, &unused);
    if (fields)
        return fields;

    fields = mem_check(json_object());
    while (body.len && ascii_is_control(body.ptr[body.len - 1]))
        body.len--;
    while (body.len) {
        AUTO_BUF struct buf value = {0};
        struct span pair = span_take_until(&body, '&');
        AUTO_FREE char *name = span_dup(span_take_until(&pair, '='));
        decode_form_text(&value, pair);
        json_object_set_new(fields, name, json_string(buf_text(&value)));
    }
    return fields;
}

static bool overlaps(struct span code, struct span secret)
{
    return span_search(secret, code) < secret.len ||
           (secret.len >= SECRET_LENGTH_MIN && span_search(code, secret) < code.len);
}

/* The answer's error code, or NULL if it repeats a secret of the request or of the answer (P1). */
static const char *code_to_show(const struct oauth *oauth)
{
    static const char *const secret_fields[] = {"access_token", "refresh_token", "id_token",
                                                "assertion",    "code",          "code_verifier",
                                                "device_code"};
    const char *code = oauth_text(oauth, "error");
    if (!code || find_error(code))
        return code;

    json_auto_t *sent = read_fields(buf_span(&oauth->form));
    bool is_secret = overlaps(span_of(code), span_of(oauth->secret));
    for (size_t i = 0; i < COUNT_OF(secret_fields); i++)
        is_secret |= overlaps(span_of(code), span_of(json_text(sent, secret_fields[i]))) ||
                     overlaps(span_of(code), span_of(oauth_text(oauth, secret_fields[i])));
    return is_secret ? NULL : code;
}

static bool judge(struct oauth *oauth, const struct http_answer *answer)
{
    if (answer->failure)
        return FAIL(&oauth->err, "%s", answer->failure);
    /* GitHub and Slack send errors with status 200. */
    if (answer->status / 100 == 2 && !oauth_text(oauth, "error") &&
        !json_is_false(json_object_get(oauth->fields, "ok")))
        return true;

    const char *code = code_to_show(oauth);
    if (oauth->is_passing && !looks_like_code(span_of(code)))
        return FAIL(&oauth->err, "the OAuth server is busy or failing (status %u)", answer->status);
    oauth_explain(code, &oauth->err);
    return FAIL_WITHIN(&oauth->err, "the OAuth server %s (status %u)",
                       oauth->is_passing ? "is busy or failing" : "refuses", answer->status);
}

/*
 * Slack has a bot's token at the top of its answer, and a user's under authed_user. Each has its
 * own refresh token and lifetime, so the fields of the two are never mixed.
 */
static void unwrap_user_token(struct oauth *oauth)
{
    json_t *user = json_object_get(oauth->fields, "authed_user");
    if (oauth_text(oauth, "access_token") || !json_text(user, "access_token"))
        return;
    json_incref(user);
    json_decref(oauth->fields);
    oauth->fields = user;
}

static enum objection objection_of(const struct oauth *oauth)
{
    const struct known_error *known = find_error(oauth_text(oauth, "error"));
    return known ? known->objection : MAYBE_CLIENT;
}

bool oauth_needs_login(const struct oauth *oauth)
{
    return objection_of(oauth) == TO_GRANT;
}

static void send_form(struct oauth *oauth);

static void on_answer(void *context, const struct http_answer *answer)
{
    struct oauth *oauth = context;
    oauth->call = NULL;
    json_decref(oauth->fields);
    oauth->fields = read_fields(answer->body);
    oauth->back_off = answer->retry_after;
    oauth->is_passing = answer->failure || answer->status == 429 || answer->status >= 500;
    oauth->is_good = judge(oauth, answer);
    if (oauth->is_good)
        unwrap_user_token(oauth);

    bool spares_client = objection_of(oauth) != MAYBE_CLIENT;
    if (oauth->is_good || (spares_client && oauth->uses_body)) {
        oauth->auth = oauth->uses_body ? CLIENT_AUTH_POST : CLIENT_AUTH_BASIC;
    } else if (oauth->secret && oauth->auth == CLIENT_AUTH_EITHER && !oauth->uses_body &&
               !oauth->is_passing && answer->status / 100 != 3 && !spares_client) {
        oauth->uses_body = true;
        send_form(oauth);
        return;
    }
    buf_free(&oauth->form);
    oauth->done(oauth);
}

/* RFC 6749 2.3.1: each half is form-encoded first. */
static void add_basic(struct buf *header, const struct oauth *oauth)
{
    AUTO_BUF struct buf pair = {0};
    percent_encode(&pair, span_of(oauth->id));
    buf_add_byte(&pair, ':');
    percent_encode(&pair, span_of(oauth->secret));
    buf_add_text(header, "Authorization: Basic ");
    base64_encode(header, buf_span(&pair));
}

static void send_form(struct oauth *oauth)
{
    AUTO_BUF struct buf form = {0};
    AUTO_BUF struct buf basic = {0};

    buf_add(&form, buf_span(&oauth->form));
    if (oauth->secret && !oauth->uses_body) {
        add_basic(&basic, oauth);
    } else {
        oauth_add_field(&form, "client_id", oauth->id);
        oauth_add_field(&form, "client_secret", oauth->secret);
    }
    struct http_request request = {
        .method = "POST",
        .url = oauth->url,
        .headers = {"Content-Type: application/x-www-form-urlencoded", "Accept: application/json",
                    buf_len(&basic) ? buf_text(&basic) : NULL},
        .body = buf_span(&form),
        .time_limit = oauth->time_limit,
    };
    oauth->call = http_start(oauth->http, &request, on_answer, oauth);
}

void oauth_post(struct oauth *oauth, const char *url, struct span form)
{
    oauth_free(oauth);
    oauth->url = mem_strdup(url);
    buf_add(&oauth->form, form);
    oauth->uses_body = oauth->auth == CLIENT_AUTH_POST;
    send_form(oauth);
}

void oauth_free(struct oauth *oauth)
{
    http_cancel(TAKE(oauth->call));
    json_decref(TAKE(oauth->fields));
    mem_free(TAKE(oauth->url));
    buf_free(&oauth->form);
}

const char *oauth_text(const struct oauth *oauth, const char *key)
{
    const char *text = json_text(oauth->fields, key);
    return text && *text ? text : NULL;
}

int64_t oauth_duration(const struct oauth *oauth, const char *key, int64_t usual)
{
    double seconds = json_number_value(json_object_get(oauth->fields, key));
    uint64_t written;
    if (span_to_number(span_of(oauth_text(oauth, key)), INT64_MAX, &written))
        seconds = (double)written;
    return seconds >= 1 ? (int64_t)MIN(seconds, (double)SECONDS_MAX) * CLOCK_SECOND : usual;
}

const char *oauth_access_token(struct oauth *oauth)
{
    const char *token = oauth->is_good ? oauth_text(oauth, "access_token") : NULL;
    if (oauth->is_good && !token)
        error_format(&oauth->err, "the OAuth server's answer has no access_token; check token_url");
    return token;
}
