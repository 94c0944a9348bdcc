#include "broker/secrets/types/aws.h"

#include <openssl/hmac.h>

#include "common/clock.h"
#include "common/log.h"

/* AWS itself takes a request only within a quarter of an hour of its time. */
#define SKEW_MAX (CLOCK_SECOND * 60 * 60)
#define SCOPE_NAME_MAX 64

static void renew(struct renewal *renewal)
{
    renewal_succeed(renewal, span_of(renewal->inputs[AWS_ACCESS_KEY_ID]), ERRAND_FOREVER);
}

const struct kind_driver kind_aws = {
    .inputs = {[AWS_ACCESS_KEY_ID] = {SOURCE_FOR_HEADER},
               [AWS_SECRET_ACCESS_KEY] = {SOURCE_FOR_HEADER},
               [AWS_SESSION_TOKEN] = {SOURCE_FOR_HEADER, .is_concealed = true}},
    .keeps_inputs = true,
    .makes_identifier = true,
    .renew = renew,
};

bool aws_is_place(const struct auth_slot *claim)
{
    return claim->kind == PLACE_QUERY &&
           (span_equal_nocase(claim->name, SPAN("X-Amz-Credential")) ||
            span_equal_nocase(claim->name, SPAN("AWSAccessKeyId")));
}

static bool is_day_of(struct span date, int64_t wall)
{
    AUTO_BUF struct buf time = {0};
    clock_format(&time, wall);
    const char *text = buf_text(&time);
    AUTO_FREE char *day =
        mem_format("%.4s%.2s%.2s", text, text + strlen("YYYY-"), text + strlen("YYYY-MM-"));
    return span_equal(date, span_of(day));
}

static bool is_name_char(char c)
{
    return ascii_is_alnum(c) || c == '-' || c == '_' || c == '.';
}

static bool take_name(struct span *scope)
{
    struct span name = span_take_until(scope, '/');
    return name.len <= SCOPE_NAME_MAX && span_all(name, is_name_char);
}

bool aws_check_scope(struct span scope, int64_t wall, struct error *err)
{
    struct span date = span_take_until(&scope, '/');
    bool has_region = take_name(&scope);
    if (!has_region || !take_name(&scope) || !span_equal(scope, SPAN("aws4_request")))
        return FAIL(err, "the signature's scope is not DATE/REGION/SERVICE/aws4_request");
    return is_day_of(date, wall - SKEW_MAX) || is_day_of(date, wall + SKEW_MAX) ||
           FAIL(err, "the signature is not for today; check the agent's clock");
}

const char *aws_denied_service(const struct type_config *type_config, struct span scope)
{
    span_take_until(&scope, '/');
    span_take_until(&scope, '/');
    struct span service = span_take_until(&scope, '/');
    for (size_t i = 0; i < type_config->scopes.count; i++) {
        if (span_equal_nocase(service, span_of(type_config->scopes.items[i])))
            return type_config->scopes.items[i];
    }
    return NULL;
}

struct signing aws_signing(const struct cached_secret *holding, struct span scope,
                           char key[AWS_KEY_SIZE])
{
    AUTO_BUF struct buf step = {0};
    buf_add_text(&step, "AWS4");
    buf_add_text(&step, holding->inputs[AWS_SECRET_ACCESS_KEY].text);
    while (scope.len) {
        struct span part = span_take_until(&scope, '/');
        if (!HMAC(EVP_sha256(), buf_bytes(&step), (int)buf_len(&step),
                  (const unsigned char *)part.ptr, part.len, (unsigned char *)key, NULL))
            log_fatal("cannot compute an HMAC");
        buf_clear(&step);
        buf_add(&step, span_make(key, AWS_KEY_SIZE));
    }
    return (struct signing){
        .key = span_make(key, AWS_KEY_SIZE),
        .key_id = span_of(holding->secret.text),
        .session_token = span_of(holding->inputs[AWS_SESSION_TOKEN].text),
    };
}
