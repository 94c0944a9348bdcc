/* `github_app:`. The app signs a JWT, and GitHub exchanges it for an installation token. */
#include <time.h>

#include "broker/httpclient/client.h"
#include "broker/secrets/secret_json.h"
#include "broker/secrets/types/jwt.h"
#include "broker/secrets/types/refresh.h"

/* GitHub takes up to ten minutes from now. */
#define JWT_SECONDS (9 * 60)
#define TOKEN_LIFETIME (CLOCK_SECOND * 60 * 60)

static bool check(struct secret *const *inputs, struct error *err)
{
    return jwt_check_key(inputs[GITHUB_APP_PRIVATE_KEY], err) || FAIL_WITHIN(err, "private_key");
}

static const char *explain(unsigned status)
{
    switch (status) {
    case 401:
        return "check app_id, private_key and this machine's clock";
    case 403:
        return "the installation is suspended, or the app is over its rate limit";
    case 404:
        return "check installation_id and api_url";
    case 422:
        return "the installation lacks one of the repositories or permissions";
    default:
        return status == 429 || status >= 500 ? "it is busy or failing" : "check api_url";
    }
}

static int64_t read_lifetime(const char *expires_at)
{
    struct tm parts = {0};
    if (!expires_at || !strptime(expires_at, "%Y-%m-%dT%H:%M:%SZ", &parts))
        return TOKEN_LIFETIME;
    return MAX(MIN(timegm(&parts) * CLOCK_SECOND - clock_wall(), TOKEN_LIFETIME), CLOCK_SECOND);
}

static void on_response(void *context, const struct http_response *response)
{
    struct refresh *refresh = context;
    struct error err;
    json_auto_t *fields = secret_json_parse(response->secret_body, &err);
    AUTO_SECRET struct secret *token =
        response->status / 100 == 2 ? secret_json_get(fields, "token") : NULL;

    refresh->state = NULL;
    if (token) {
        refresh_succeed(refresh, token, read_lifetime(json_text(fields, "expires_at")));
        return;
    }
    error_format(&err, "GitHub gives no token (status %u): %s", response->status,
                 explain(response->status));
    refresh_fail(refresh, response->failure ?: &err, response->retry_after);
}

static void add_restrictions(struct buf *body, const struct type_config *config)
{
    json_t *repositories = config->scopes.count ? mem_check(json_array()) : NULL;
    json_t *permissions = config->pair_count ? mem_check(json_object()) : NULL;
    for (size_t i = 0; i < config->scopes.count; i++)
        json_array_append_new(repositories, mem_check(json_string(config->scopes.items[i])));
    for (size_t i = 0; i < config->pair_count; i++)
        json_object_set_new(permissions, config->pairs[i].name,
                            mem_check(json_string(config->pairs[i].value)));
    json_auto_t *all = mem_check(
        json_pack("{s:o*, s:o*}", "repositories", repositories, "permissions", permissions));
    json_add_line(body, all);
}

/* The issuer is the app's number, or its client id. */
static json_t *new_claims(const char *app)
{
    uint64_t number;
    return mem_check(span_to_number(span_of(app), INT64_MAX, &number)
                         ? json_pack("{s:I}", "iss", (json_int_t)number)
                         : json_pack("{s:s}", "iss", app));
}

static void start_refresh(struct refresh *refresh, const struct type_config *config)
{
    json_auto_t *claims = new_claims(config->client);
    AUTO_BUF struct buf body = {0};
    struct error err;

    AUTO_SECRET struct secret *jwt =
        jwt_sign(claims, JWT_SECONDS, refresh->inputs[GITHUB_APP_PRIVATE_KEY], NULL, &err);
    if (!jwt) {
        refresh_fail(refresh, &err, 0);
        return;
    }
    AUTO_FREE char *url = mem_format("%s%sapp/installations/%s/access_tokens", config->url,
                                     span_ends_with(span_of(config->url), SPAN("/")) ? "" : "/",
                                     config->installation);
    AUTO_SECRET struct secret *authorization = secret_concat("Authorization: Bearer ", jwt, "");
    add_restrictions(&body, config);
    struct http_request request = {
        .url = url,
        .headers = {"Accept: application/vnd.github+json", "Content-Type: application/json"},
        .secret_header = authorization,
        .body = buf_span(&body),
    };
    refresh->state = http_start(refresh->sources->http, &request, on_response, refresh);
}

static void free_state(void *call)
{
    http_cancel(call);
}

const struct credential_type credential_type_github_app = {
    .inputs = {[GITHUB_APP_PRIVATE_KEY] = {SOURCE_FOR_TEXT}},
    .check = check,
    .refresh = start_refresh,
    .free_state = free_state,
    .apply = apply_as_token,
};
