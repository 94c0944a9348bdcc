#include "broker/secrets/vault/wire.h"

#include "common/encode.h"
#include "common/json.h"

struct http_call *vault_send(struct http *http, const struct vault_settings *settings,
                             const char *path, const char *token, const json_t *body,
                             http_done_fn *done, void *context)
{
    AUTO_FREE char *proof = token ? mem_format("X-Vault-Token: %s", token) : NULL;
    AUTO_FREE char *space =
        settings->namespace ? mem_format("X-Vault-Namespace: %s", settings->namespace) : NULL;
    AUTO_BUF struct buf url = {0};
    AUTO_BUF struct buf text = {0};

    buf_printf(&url, "%s/v1", settings->address);
    for (struct span rest = span_of(path); rest.len;) {
        buf_add_byte(&url, '/');
        percent_encode(&url, span_take_until(&rest, '/'));
    }
    if (body)
        json_add_line(&text, body);

    struct http_request request = {
        .url = buf_text(&url),
        .headers = {proof, space, "X-Vault-Request: true",
                    body ? "Content-Type: application/json" : NULL},
        .body = buf_span(&text),
        .time_limit = VAULT_TIME_LIMIT,
    };
    return http_start(http, &request, done, context);
}

enum errand_outcome vault_read_answer(const struct http_answer *answer, json_t **document,
                                      struct error *err)
{
    static const struct {
        unsigned status;
        enum errand_outcome outcome;
        const char *advice;
    } meanings[] = {
        {307, ERRAND_FAILED, "this node is a standby; name the active one or its load balancer"},
        {400, ERRAND_REFUSED, "what was sent is wrong, or has been revoked"},
        {VAULT_FORBIDDEN, ERRAND_REFUSED, "check the login and the policies that it has"},
        {404, ERRAND_REFUSED, "nothing is at this path, or it has been deleted"},
        {503, ERRAND_FAILED, "it is sealed or not ready"},
    };
    if (answer->failure) {
        error_format(err, "%s", answer->failure);
        return ERRAND_FAILED;
    }
    if (answer->status == 200) {
        *document = json_read(answer->body, err);
        if (!*document)
            error_format(err, "the answer is not JSON; check vault.address");
        return *document ? ERRAND_OK : ERRAND_FAILED;
    }
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        if (meanings[i].status == answer->status) {
            error_format(err, "Vault answers %u: %s", answer->status, meanings[i].advice);
            return meanings[i].outcome;
        }
    }
    error_format(err, "Vault answers %u", answer->status);
    return ERRAND_FAILED;
}
