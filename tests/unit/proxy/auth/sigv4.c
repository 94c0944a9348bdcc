#include <jansson.h>
#include <openssl/hmac.h>

#include "proxy/auth/sigv4_chunks.h"
#include "tests/unit/unit.h"

static void derive(struct buf *key, const char *secret, struct span scope)
{
    buf_printf(key, "AWS4%s", secret);
    while (scope.len) {
        struct span part = span_take_until(&scope, '/');
        unsigned char next[32];
        HMAC(EVP_sha256(), buf_bytes(key), (int)buf_len(key), (const unsigned char *)part.ptr,
             part.len, next, NULL);
        buf_clear(key);
        buf_add(key, span_make(next, sizeof next));
    }
}

static void check_case(json_t *signed_request)
{
    const char *method, *target, *body, *name, *value;
    json_t *headers, *header;
    size_t i;
    assert_int_equal(json_unpack(signed_request, "{ss ss ss so}", "method", &method, "target",
                                 &target, "body", &body, "headers", &headers),
                     0);
    AUTO(head_free_at) struct head *head = head_new();
    head->method = span_of(method);
    head->target = span_of(target);
    head->authority = SPAN("api.example.test");
    json_array_foreach (headers, i, header) {
        assert_int_equal(json_unpack(header, "[ss]", &name, &value), 0);
        head_add(head, span_of(name), span_of(value));
    }
    struct span authorization = head_find(head, SPAN("authorization"))->value;
    struct sigv4_authorization parts;
    assert_true(sigv4_read_authorization(&parts, authorization));

    AUTO_BUF struct buf hash = {0};
    AUTO_BUF struct buf canonical = {0};
    AUTO_BUF struct buf names = {0};
    AUTO_BUF struct buf key = {0};
    AUTO_BUF struct buf signature = {0};
    sigv4_add_hash(&hash, span_of(body));
    sigv4_add_canonical(&canonical, &names, head, parts.signed_names, sigv4_is_s3(parts.scope),
                        buf_span(&hash));
    derive(&key, "made-up-secret", parts.scope);
    struct sigv4_signer signer = {buf_span(&key), parts.scope,
                                  head_find(head, SPAN("x-amz-date"))->value};
    buf_clear(&hash);
    sigv4_add_hash(&hash, buf_span(&canonical));
    sigv4_add_signature(&signature, &signer, "", buf_span(&hash));
    if (!span_ends_with(authorization, buf_span(&signature)))
        fail_msg("botocore signs this differently:\n%s", buf_text(&canonical));
}

TEST(signatures_equal_those_of_botocore)
{
    /* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
    FILE *cases = popen("/usr/bin/python3 tests/unit/proxy/auth/sigv4_cases.py", "r");
    json_auto_t *list = json_loadf(cases, 0, NULL);
    assert_int_equal(pclose(cases), 0);
    assert_true(json_array_size(list) > 40);
    for (size_t i = 0; i < json_array_size(list); i++)
        check_case(json_array_get(list, i));
}

TEST(only_a_plain_authorization_is_read)
{
    struct sigv4_authorization parts;
    assert_true(sigv4_read_authorization(
        &parts, SPAN(SIGV4_ALGORITHM " Credential=K/d/r/s3/x,SignedHeaders=host,Signature=0")));
    assert_span(parts.key_id, "K");
    assert_true(sigv4_is_s3(parts.scope));
    assert_false(sigv4_read_authorization(
        &parts,
        SPAN(SIGV4_ALGORITHM " Credential=K/d, SignedHeaders=h, Signature=0, Credential=L")));
    assert_false(sigv4_read_authorization(&parts, SPAN("AWS K:0")));
}

#define OLD ";chunk-signature=0000000000000000000000000000000000000000000000000000000000000000\r\n"

static const char *sign_chunks(struct buf *out, struct span body, size_t step)
{
    struct sigv4_signer signer = {SPAN("key"), SPAN("scope"), SPAN("time")};
    AUTO(chunks_free) struct chunks chunks = {0};
    const char *why = NULL;
    buf_add_text(&chunks.previous, "seed");
    while (body.len && !why) {
        buf_add(&chunks.in, span_take(&body, step));
        why = chunks_sign(&chunks, &signer, out);
    }
    return why ? why : chunks_finish(&chunks, &signer, out);
}

TEST(chunks_keep_their_length_however_they_are_split)
{
    struct span body = SPAN("5" OLD "he\nlo\r\n0" OLD "\r\n");
    AUTO_BUF struct buf whole = {0};
    assert_null(sign_chunks(&whole, body, body.len));
    assert_int_equal(buf_len(&whole), body.len);
    assert_null(strstr(buf_text(&whole), OLD));
    for (size_t step = 1; step < body.len; step++) {
        AUTO_BUF struct buf split = {0};
        assert_null(sign_chunks(&split, body, step));
        assert_string_equal(buf_text(&split), buf_text(&whole));
    }
    static const char *const bad[] = {"5" OLD "hello!\r\n", "5\r\nhello\r\n", "1000001" OLD,
                                      "5" OLD "hello\r\n", OLD OLD};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_non_null(sign_chunks(&whole, span_of(bad[i]), 7));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signatures_equal_those_of_botocore),
        cmocka_unit_test(only_a_plain_authorization_is_read),
        cmocka_unit_test(chunks_keep_their_length_however_they_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
