#include "broker/secrets/types/aws.h"

#include <openssl/hmac.h>

#include "broker/secrets/types/type.h"
#include "common/clock.h"
#include "common/log.h"

/* AWS itself takes a request only within a quarter of an hour of its time. */
#define SKEW_MAX (CLOCK_SECOND * 60 * 60)
#define SCOPE_NAME_MAX 64
#define SIGNING_KEY_SIZE 32

bool aws_is_place(const struct auth_slot *slot)
{
    return slot->kind == PLACE_QUERY && (span_equal_nocase(slot->name, SPAN("X-Amz-Credential")) ||
                                         span_equal_nocase(slot->name, SPAN("AWSAccessKeyId")));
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

static bool take_name(struct span *scope)
{
    struct span name = span_take_until(scope, '/');
    return name.len <= SCOPE_NAME_MAX && span_all(name, ascii_is_name_char);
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

const char *aws_denied_service(const struct type_config *config, struct span scope)
{
    span_take_until(&scope, '/');
    span_take_until(&scope, '/');
    struct span service = span_take_until(&scope, '/');
    for (size_t i = 0; i < config->scopes.count; i++) {
        if (span_equal_nocase(service, span_of(config->scopes.items[i])))
            return config->scopes.items[i];
    }
    return NULL;
}

/* Signature Version 4: one HMAC for each part of the scope, each keyed by the one before. */
static struct secret *derive_signing_key(const struct secret *secret_access_key, struct span scope)
{
    AUTO_BUF struct buf key = {0};
    unsigned char next[SIGNING_KEY_SIZE];

    buf_add_text(&key, "AWS4");
    buf_add(&key, secret_reveal(secret_access_key));
    while (scope.len) {
        struct span part = span_take_until(&scope, '/');
        if (!HMAC(EVP_sha256(), buf_bytes(&key), (int)buf_len(&key),
                  (const unsigned char *)part.ptr, part.len, next, NULL))
            log_fatal("OpenSSL cannot compute an HMAC");
        buf_clear(&key);
        buf_add(&key, span_make(next, sizeof next));
    }
    explicit_bzero(next, sizeof next);
    return secret_new_unlocked(buf_span(&key));
}

static bool apply(const struct secret_spec *spec, const struct secret_value *value,
                  const struct auth_slot *slot, struct auth *auth)
{
    (void)spec;
    /* P5: with an empty scope, the derived key would be the secret access key itself. */
    REQUIRE(slot && slot->shape == SLOT_SIGNED && slot->companion.len);
    *auth = (struct auth){
        .type = AUTH_SIGV4,
        .secret = derive_signing_key(value->inputs[AWS_SECRET_ACCESS_KEY], slot->companion),
        .key_id = secret_ref(value->inputs[AWS_ACCESS_KEY_ID]),
        .session_token = secret_ref(value->secret),
    };
    return true;
}

const struct credential_type credential_type_aws = {
    .inputs = {[AWS_ACCESS_KEY_ID] = {SOURCE_FOR_HEADER, .is_identifier = true},
               [AWS_SECRET_ACCESS_KEY] = {SOURCE_FOR_HEADER},
               [AWS_SESSION_TOKEN] = {SOURCE_FOR_HEADER}},
    /* It is the only secret that is sent, and so the only one to scrub. There may be none. */
    .value_input = AWS_SESSION_TOKEN,
    .apply = apply,
};
