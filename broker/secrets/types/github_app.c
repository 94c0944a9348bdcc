/* `github_app:`. The app signs a JWT, and GitHub trades it for a narrowed installation token. */
#include <time.h>

#include "broker/httpclient/client.h"
#include "broker/secrets/types/jwt.h"
#include "broker/secrets/types/table.h"

/* GitHub takes up to ten minutes from now. */
#define JWT_SECONDS (9 * 60)
#define TOKEN_LIFETIME (CLOCK_SECOND * 60 * 60)

static bool check(const struct credential *credential, const char *const *inputs, struct error *err)
{
    (void)credential;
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

static void on_answer(void *context, const struct http_answer *answer)
{
    struct renewal *renewal = context;
    struct error err;
    json_auto_t *fields = json_read(answer->body, &err);
    const char *token = answer->status / 100 == 2 ? json_text(fields, "token") : NULL;

    renewal->state = NULL;
    if (token) {
        renewal_succeed(renewal, span_of(token), read_lifetime(json_text(fields, "expires_at")));
        return;
    }
    if (answer->failure)
        error_format(&err, "%s", answer->failure);
    else
        error_format(&err, "GitHub gives no token (status %u): %s", answer->status,
                     explain(answer->status));
    renewal_fail(renewal, &err, answer->retry_after);
}

static void add_narrowing(struct buf *body, const struct type_config *type_config)
{
    json_t *repositories = type_config->scopes.count ? mem_check(json_array()) : NULL;
    json_t *permissions = type_config->pair_count ? mem_check(json_object()) : NULL;
    for (size_t i = 0; i < type_config->scopes.count; i++)
        json_array_append_new(repositories, mem_check(json_string(type_config->scopes.items[i])));
    for (size_t i = 0; i < type_config->pair_count; i++)
        json_object_set_new(permissions, type_config->pairs[i].name,
                            mem_check(json_string(type_config->pairs[i].value)));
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

static void renew(struct renewal *renewal)
{
    const struct type_config *type_config = &renewal->credential->type_config;
    json_auto_t *claims = new_claims(type_config->client);
    AUTO_BUF struct buf authorization = {0};
    AUTO_BUF struct buf body = {0};
    struct error err;

    buf_add_text(&authorization, "Authorization: Bearer ");
    if (!jwt_sign(&authorization, claims, JWT_SECONDS, renewal->inputs[GITHUB_APP_PRIVATE_KEY],
                  NULL, &err)) {
        renewal_fail(renewal, &err, 0);
        return;
    }
    AUTO_FREE char *url = mem_format(
        "%s%sapp/installations/%s/access_tokens", type_config->url,
        span_ends_with(span_of(type_config->url), SPAN("/")) ? "" : "/", type_config->installation);
    add_narrowing(&body, type_config);
    struct http_request request = {
        .url = url,
        .headers = {buf_text(&authorization), "Accept: application/vnd.github+json",
                    "Content-Type: application/json"},
        .body = buf_span(&body),
    };
    renewal->state = http_start(renewal->sources->http, &request, on_answer, renewal);
}

static void free_state(void *call)
{
    http_cancel(call);
}

const struct kind_driver kind_github_app = {
    .inputs = {[GITHUB_APP_PRIVATE_KEY] = {SOURCE_FOR_TEXT}},
    .check = check,
    .issues_tokens = true,
    .renew = renew,
    .free_state = free_state,
};
