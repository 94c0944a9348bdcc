#include <glob.h>
#include <jansson.h>
#include <openssl/hmac.h>

#include "common/file.h"
#include "proxy/auth/sigv4_chunks.h"
#include "tests/unit/unit.h"

/* AWS's own test suite, which is not part of this project. */
#define VECTORS "../shared/data/sigv4"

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

static char *read_part_of(const char *directory, const char *name)
{
    AUTO_FREE char *path = mem_format("%s%s", directory, name);
    AUTO_BUF struct buf text = {0};
    struct error err;
    assert_true(file_read(path, MIB, &text, &err));
    return span_dup(buf_span(&text));
}

/* The suite's requests have bare line ends, raw spaces in paths and folded lines. */
static struct head *read_request(struct span *text)
{
    struct head *head = head_new();
    struct span line = span_take_until(text, '\n');
    head->method = span_take_until(&line, ' ');
    head->target = span_head(line, line.len - strlen(" HTTP/1.1"));
    while ((line = span_take_until(text, '\n')).len) {
        if (line.ptr[0] == ' ') {
            struct field *last = &head->fields[head->field_count - 1];
            AUTO_FREE char *joined =
                mem_format("%.*s%.*s", SPAN_ARGS(last->value), SPAN_ARGS(line));
            last->value = head_copy_bytes(head, span_of(joined));
            continue;
        }
        struct span name = span_take_until(&line, ':');
        if (span_equal_nocase(name, SPAN("host")))
            head->authority = line;
        else
            head_add(head, name, line);
    }
    return head;
}

static void check_vector(const char *directory)
{
    AUTO_FREE char *context_text = read_part_of(directory, "context.json");
    AUTO_FREE char *request = read_part_of(directory, "header-signed-request.txt");
    AUTO_FREE char *expected = read_part_of(directory, "header-canonical-request.txt");
    AUTO_FREE char *expected_signature = read_part_of(directory, "header-signature.txt");
    json_auto_t *context = json_loads(context_text, 0, NULL);
    struct span body = span_of(request);
    AUTO(head_free_at) struct head *head = read_request(&body);
    struct sigv4_authorization parts;

    if (json_is_true(json_object_get(context, "omit_session_token")))
        head_remove(head, SPAN("x-amz-security-token"));
    assert_true(sigv4_read_authorization(&parts, head_find(head, SPAN("authorization"))->value));

    AUTO_BUF struct buf hash = {0};
    AUTO_BUF struct buf canonical = {0};
    AUTO_BUF struct buf names = {0};
    sigv4_add_hash(&hash, body);
    sigv4_add_canonical(&canonical, &names, head, parts.signed_names,
                        json_is_false(json_object_get(context, "normalize")), buf_span(&hash));
    assert_string_equal(buf_text(&canonical), expected);

    AUTO_BUF struct buf key = {0};
    AUTO_BUF struct buf signature = {0};
    json_t *secret = json_object_get(json_object_get(context, "credentials"), "secret_access_key");
    derive(&key, json_string_value(secret), parts.scope);
    struct sigv4_signer signer = {buf_span(&key), parts.scope,
                                  head_find(head, SPAN("x-amz-date"))->value};
    buf_clear(&hash);
    sigv4_add_hash(&hash, buf_span(&canonical));
    sigv4_add_signature(&signature, &signer, "", buf_span(&hash));
    assert_string_equal(buf_text(&signature), expected_signature);
}

TEST(the_vectors_of_aws_pass)
{
    glob_t directories;
    if (glob(VECTORS "/*/", 0, NULL, &directories) != 0) {
        print_message("skipped: AWS's vectors are not in " VECTORS "\n");
        skip();
    }
    for (size_t i = 0; i < directories.gl_pathc; i++)
        check_vector(directories.gl_pathv[i]);
    print_message("%zu vectors\n", directories.gl_pathc);
    globfree(&directories);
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
        cmocka_unit_test(the_vectors_of_aws_pass),
        cmocka_unit_test(only_a_plain_authorization_is_read),
        cmocka_unit_test(chunks_keep_their_length_however_they_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
