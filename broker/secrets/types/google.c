/* `google:`. A service account signs a JWT, and Google trades it for an access token (RFC 7523). */
#include "broker/secrets/types/jwt.h"
#include "broker/secrets/types/oauth.h"
#include "broker/secrets/types/table.h"

#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define JWT_SECONDS (10 * 60)
#define DEFAULT_LIFETIME (CLOCK_SECOND * 60 * 60)

struct trade {
    struct renewal *renewal;
    struct oauth oauth;
};

static json_t *read_account(const char *text, struct error *err)
{
    json_auto_t *account = json_read(span_of(text), err);
    if (span_equal(span_of(json_text(account, "type")), SPAN("service_account")) &&
        json_text(account, "client_email") && json_text(account, "private_key"))
        return TAKE(account);
    error_format(err, "the key is not a service account's; use the JSON file as Google made it, or "
                      "for a user `from: {command: [gcloud, auth, print-access-token]}`");
    return NULL;
}

static bool check(const struct credential *credential, const char *const *inputs, struct error *err)
{
    (void)credential;
    json_auto_t *account = read_account(inputs[GOOGLE_KEY], err);
    TRY(account);
    return jwt_check_key(json_text(account, "private_key"), err) ||
           FAIL_WITHIN(err, "the key's private_key");
}

static void free_state(void *state)
{
    struct trade *trade = state;
    oauth_free(&trade->oauth);
    mem_free(trade);
}

static void on_answer(struct oauth *oauth)
{
    struct trade *trade = CONTAINER_OF(oauth, struct trade, oauth);
    const char *token = oauth_access_token(oauth);

    trade->renewal->state = NULL;
    if (token)
        renewal_succeed(trade->renewal, span_of(token),
                        oauth_duration(oauth, "expires_in", DEFAULT_LIFETIME));
    else
        renewal_fail(trade->renewal, &oauth->err, oauth->back_off);
    free_state(trade);
}

static bool begin(struct renewal *renewal, struct error *err)
{
    const struct type_config *type_config = &renewal->credential->type_config;
    json_auto_t *account = read_account(renewal->inputs[GOOGLE_KEY], err);
    TRY(account);

    const char *url = json_text(account, "token_uri") ?: TOKEN_URL;
    AUTO_BUF struct buf scopes = {0};
    AUTO_BUF struct buf assertion = {0};
    AUTO_BUF struct buf form = {0};
    oauth_join_scopes(&scopes, type_config);
    json_auto_t *claims =
        mem_check(json_pack("{s:s, s:s, s:s, s:s*}", "iss", json_text(account, "client_email"),
                            "scope", buf_text(&scopes), "aud", url, "sub", type_config->subject));
    TRY(jwt_sign(&assertion, claims, JWT_SECONDS, json_text(account, "private_key"),
                 json_text(account, "private_key_id"), err));
    oauth_add_field(&form, "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
    oauth_add_field(&form, "assertion", buf_text(&assertion));

    struct trade *trade = renewal->state = NEW(struct trade);
    *trade = (struct trade){renewal, {renewal->sources->http, .done = on_answer}};
    oauth_post(&trade->oauth, url, buf_span(&form));
    return true;
}

static void renew(struct renewal *renewal)
{
    struct error err;
    if (!begin(renewal, &err))
        renewal_fail(renewal, &err, 0);
}

const struct kind_driver kind_google = {
    .inputs = {[GOOGLE_KEY] = {SOURCE_FOR_TEXT}},
    .check = check,
    .issues_tokens = true,
    .renew = renew,
    .free_state = free_state,
};
