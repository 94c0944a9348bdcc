#include "broker/secrets/vault/vault_call.h"

#include "common/encode.h"

#define CALL_TIMEOUT (10 * CLOCK_SECOND)

struct http_call *vault_call(struct http *http, const struct vault_settings *settings,
                             const char *path, const struct secret *token,
                             const struct secret *body, http_done_fn *done, void *context)
{
    AUTO_SECRET struct secret *token_header =
        token ? secret_concat("X-Vault-Token: ", token, "") : NULL;
    AUTO_FREE char *namespace_header =
        settings->namespace ? mem_format("X-Vault-Namespace: %s", settings->namespace) : NULL;
    AUTO_BUF struct buf url = {0};

    buf_printf(&url, "%s/v1", settings->address);
    for (struct span rest = span_of(path); rest.len;) {
        buf_add_byte(&url, '/');
        percent_encode(&url, span_take_until(&rest, '/'));
    }

    struct http_request request = {
        .url = buf_text(&url),
        .headers = {namespace_header, "X-Vault-Request: true",
                    body ? "Content-Type: application/json" : NULL},
        .secret_header = token_header,
        .secret_body = body,
        .time_limit = CALL_TIMEOUT,
    };
    return http_start(http, &request, done, context);
}

enum async_status vault_parse_response(const struct http_response *response, json_t **document,
                                       struct error *err)
{
    static const struct {
        unsigned status;
        enum async_status result;
        const char *advice;
    } meanings[] = {
        {307, ASYNC_FAILED, "this node is a standby; name the active one or its load balancer"},
        {400, ASYNC_REFUSED, "the request's data is wrong, or has been revoked"},
        {VAULT_FORBIDDEN, ASYNC_REFUSED, "check the login and the policies that it has"},
        {404, ASYNC_REFUSED, "nothing is at this path, or it has been deleted"},
        {503, ASYNC_FAILED, "it is sealed or not ready"},
    };
    if (response->failure) {
        error_format(err, "%s", response->failure->text);
        return ASYNC_FAILED;
    }
    if (response->status == 200) {
        *document = secret_json_parse(response->secret_body, err);
        if (!*document)
            error_format(err, "the response is not JSON; check vault.address");
        return *document ? ASYNC_OK : ASYNC_FAILED;
    }
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        if (meanings[i].status == response->status) {
            error_format(err, "Vault answers %u: %s", response->status, meanings[i].advice);
            return meanings[i].result;
        }
    }
    error_format(err, "Vault answers %u", response->status);
    return ASYNC_FAILED;
}
