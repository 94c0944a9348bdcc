#include "proxy/auth/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "common/encode.h"
#include "common/log.h"

static bool is_part_char(char c)
{
    return c != ',' && c != ' ' && c != '\t';
}

static bool take_part(struct span *cursor, struct span name, struct span *value)
{
    *cursor = span_trim(*cursor);
    if (!span_take_prefix(cursor, name))
        return false;
    *value = span_take_while(cursor, is_part_char);
    *cursor = span_trim(*cursor);
    span_take_prefix(cursor, SPAN(","));
    return value->len > 0;
}

bool sigv4_read_authorization(struct sigv4_authorization *parts, struct span value)
{
    struct span signature;
    if (!span_take_prefix(&value, SPAN(SIGV4_ALGORITHM " ")) ||
        !take_part(&value, SPAN("Credential="), &parts->scope) ||
        !take_part(&value, SPAN("SignedHeaders="), &parts->signed_names) ||
        !take_part(&value, SPAN("Signature="), &signature))
        return false;
    parts->key_id = span_take_until(&parts->scope, '/');
    return value.len == 0;
}

bool sigv4_is_s3(struct span scope)
{
    span_take_until(&scope, '/');
    span_take_until(&scope, '/');
    struct span service = span_take_until(&scope, '/');
    return span_equal(service, SPAN("s3")) || span_equal(service, SPAN("s3express")) ||
           span_starts_with(service, SPAN("s3-"));
}

void sigv4_add_hash(struct buf *out, struct span bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)bytes.ptr, bytes.len, digest);
    hex_encode(out, span_make(digest, sizeof digest));
}

void sigv4_add_signature(struct buf *out, const struct sigv4_signer *signer, const char *suffix,
                         struct span rest)
{
    AUTO_FREE char *text =
        mem_format(SIGV4_ALGORITHM "%s\n%.*s\n%.*s\n%.*s", suffix, SPAN_ARGS(signer->time),
                   SPAN_ARGS(signer->scope), SPAN_ARGS(rest));
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!HMAC(EVP_sha256(), signer->key.ptr, (int)signer->key.len, (const unsigned char *)text,
              strlen(text), digest, NULL))
        log_fatal("cannot compute an HMAC");
    hex_encode(out, span_make(digest, sizeof digest));
}
