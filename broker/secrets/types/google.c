/* `google:`. A service account signs a JWT, and Google exchanges it for a token (RFC 7523). */
#include "broker/secrets/secret_json.h"
#include "broker/secrets/types/jwt.h"
#include "broker/secrets/types/oauth_client.h"
#include "broker/secrets/types/refresh.h"

#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define JWT_SECONDS (10 * 60)
#define DEFAULT_LIFETIME (CLOCK_SECOND * 60 * 60)

struct google_state {
    struct oauth_client client;
    struct async_op op;
};

struct service_account {
    json_t *fields;
    struct secret *private_key;
};

static void free_account(struct service_account *account)
{
    json_decref(account->fields);
    secret_unref(account->private_key);
}

static bool read_account(struct service_account *account, const struct secret *file,
                         struct error *err)
{
    json_t *fields = account->fields = secret_json_parse(file, err);
    account->private_key = secret_json_get(fields, "private_key");
    if (!span_equal(span_of(json_text(fields, "type")), SPAN("service_account")) ||
        !json_text(fields, "client_email") || !account->private_key)
        return FAIL(err, "the key is not a service account's; use the JSON file as Google made it, "
                         "or for a user `from: {command: [gcloud, auth, print-access-token]}`");
    return true;
}

static bool check(struct secret *const *inputs, struct error *err)
{
    AUTO(free_account) struct service_account account = {0};
    TRY(read_account(&account, inputs[GOOGLE_KEY], err));
    return jwt_check_key(account.private_key, err) || FAIL_WITHIN(err, "the key's private_key");
}

static void free_state(void *context)
{
    struct google_state *state = context;
    async_clear(&state->op);
    oauth_clear(&state->client);
    mem_free(state);
}

static void on_response(void *context)
{
    struct refresh *refresh = context;
    struct google_state *state = TAKE(refresh->state);
    struct oauth_client *client = &state->client;
    struct error err;

    if (oauth_check_token(client, &state->op, &err))
        refresh_succeed(refresh, client->access_token,
                        oauth_duration(client, "expires_in", DEFAULT_LIFETIME));
    else
        refresh_fail(refresh, &err, client->retry_after);
    free_state(state);
}

static bool request_token(struct refresh *refresh, const struct type_config *config,
                          struct error *err)
{
    AUTO(free_account) struct service_account account = {0};
    TRY(read_account(&account, refresh->inputs[GOOGLE_KEY], err));

    const char *url = json_text(account.fields, "token_uri") ?: TOKEN_URL;
    AUTO_BUF struct buf scopes = {0};
    AUTO_BUF struct buf form = {0};
    oauth_join_scopes(&scopes, config);
    json_auto_t *claims = mem_check(
        json_pack("{s:s, s:s, s:s, s:s*}", "iss", json_text(account.fields, "client_email"),
                  "scope", buf_text(&scopes), "aud", url, "sub", config->subject));
    AUTO_SECRET struct secret *assertion = jwt_sign(
        claims, JWT_SECONDS, account.private_key, json_text(account.fields, "private_key_id"), err);
    TRY(assertion);
    oauth_add_field(&form, "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");

    struct google_state *state = refresh->state = NEW(struct google_state);
    state->client.http = refresh->sources->http;
    oauth_post(&state->client, url,
               &(struct oauth_form){buf_span(&form), {{"assertion", assertion}}},
               async_begin(&state->op, refresh->sources->loop, on_response, refresh));
    return true;
}

static void start_refresh(struct refresh *refresh, const struct type_config *config)
{
    struct error err;
    if (!request_token(refresh, config, &err))
        refresh_fail(refresh, &err, 0);
}

const struct credential_type credential_type_google = {
    .inputs = {[GOOGLE_KEY] = {SOURCE_FOR_TEXT}},
    .check = check,
    .refresh = start_refresh,
    .free_state = free_state,
    .apply = apply_as_token,
};
