/* The CA, its leaves, and finding the system's roots. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <unistd.h>

#include "certs/ca.h"
#include "certs/roots.h"
#include "common/file.h"

#define NOW (INT64_C(1900000000) * CLOCK_SECOND)

static struct error err;
static struct ca *ca;
static struct buf leaf_key;

static void add_public_key(struct buf *out, const char *curve)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", curve);
    unsigned char *der = NULL;
    int length = i2d_PUBKEY(key, &der);
    buf_add(out, span_make(der, (size_t)length));
    OPENSSL_free(der);
    EVP_PKEY_free(key);
}

static void free_certificate(X509 **certificate)
{
    X509_free(*certificate);
}
#define AUTO_X509 AUTO(free_certificate)

static X509 *sign(struct ca *signer, const struct buf *key, const char *host, int64_t now)
{
    AUTO_BUF struct buf der = {0};
    if (!ca_sign(signer, buf_span(key), span_of(host), now, &der, &err))
        return NULL;
    const unsigned char *cursor = (const unsigned char *)buf_bytes(&der);
    return d2i_X509(NULL, &cursor, (long)buf_len(&der));
}

/* As `openssl verify -x509_strict -purpose sslserver -check_ss_sig` does. */
static bool verifies(X509 *leaf, int64_t when)
{
    BIO *pem = BIO_new_mem_buf(ca_certificate(ca).ptr, (int)ca_certificate(ca).len);
    AUTO_X509 X509 *root = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *check = X509_STORE_CTX_new();

    assert_true(leaf && X509_STORE_add_cert(store, root));
    assert_true(X509_STORE_CTX_init(check, store, leaf, NULL));
    X509_STORE_CTX_set_flags(check, X509_V_FLAG_X509_STRICT | X509_V_FLAG_CHECK_SS_SIGNATURE);
    X509_STORE_CTX_set_purpose(check, X509_PURPOSE_SSL_SERVER);
    X509_STORE_CTX_set_time(check, 0, when / CLOCK_SECOND);
    bool good = X509_verify_cert(check) == 1;
    X509_STORE_CTX_free(check);
    X509_STORE_free(store);
    BIO_free(pem);
    return good;
}

static void each_leaf_is_strict_and_has_only_its_own_name(void **state)
{
    (void)state;
    char longest[254] = {0};
    for (size_t i = 0; i < sizeof longest - 1; i++)
        longest[i] = i % 64 == 63 ? '.' : 'a';
    const struct {
        const char *host, *address;
    } rows[] = {
        {"api.example.test"},       {longest},      {"a_b.test"},
        {"192.0.2.1", "192.0.2.1"}, {"::1", "::1"}, {"[2001:db8::1]", "2001:db8::1"},
    };
    AUTO_X509 X509 *first = sign(ca, &leaf_key, "first.test", NOW);

    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        AUTO_X509 X509 *leaf = sign(ca, &leaf_key, rows[i].host, NOW);
        assert_true(verifies(leaf, NOW));
        assert_int_equal(1, rows[i].address ? X509_check_ip_asc(leaf, rows[i].address, 0)
                                            : X509_check_host(leaf, rows[i].host, 0, 0, NULL));
        assert_int_equal(0, X509_check_host(leaf, "first.test", 0, 0, NULL));
        assert_int_equal(0, X509_check_ca(leaf));
        assert_int_equal(X509_get_extended_key_usage(leaf), XKU_SSL_SERVER);
        assert_true(ASN1_INTEGER_cmp(X509_get_serialNumber(leaf), X509_get_serialNumber(first)));
    }
}

static void odd_names_get_no_leaf(void **state)
{
    (void)state;
    char too_long[255] = {0};
    memset(too_long, 'a', sizeof too_long - 1);
    const char *names[] = {"", "*.example.test", "a.test,DNS:b.test", "[a.test]", "]", too_long};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_null(sign(ca, &leaf_key, names[i], NOW));

    AUTO_BUF struct buf der = {0};
    assert_false(ca_sign(ca, buf_span(&leaf_key), SPAN("192.0.2.1\0.test"), NOW, &der, &err));
}

static void a_leaf_has_the_key_that_was_given(void **state)
{
    (void)state;
    AUTO_BUF struct buf key = {0};
    AUTO_X509 X509 *before = sign(ca, &leaf_key, "a.test", NOW);
    add_public_key(&key, "P-256");
    AUTO_X509 X509 *after = sign(ca, &key, "a.test", NOW);
    assert_int_equal(0, EVP_PKEY_eq(X509_get0_pubkey(before), X509_get0_pubkey(after)));

    buf_add_byte(&key, 0);
    assert_null(sign(ca, &key, "a.test", NOW));
    buf_clear(&key);
    assert_null(sign(ca, &key, "a.test", NOW));
    add_public_key(&key, "P-384");
    assert_null(sign(ca, &key, "a.test", NOW));
}

static void a_leaf_lasts_a_week_and_never_past_its_ca(void **state)
{
    (void)state;
    AUTO_X509 X509 *leaf = sign(ca, &leaf_key, "a.test", NOW);
    assert_true(verifies(leaf, NOW - 600 * CLOCK_SECOND));
    assert_true(verifies(leaf, NOW + 7 * CA_DAY - CLOCK_SECOND));
    assert_false(verifies(leaf, NOW + 7 * CA_DAY + CLOCK_SECOND));

    int64_t end = NOW + CA_LIFETIME;
    AUTO_X509 X509 *last = sign(ca, &leaf_key, "a.test", end - CA_DAY);
    assert_int_equal(0, ASN1_TIME_cmp_time_t(X509_get0_notAfter(last), end / CLOCK_SECOND));
    assert_null(sign(ca, &leaf_key, "a.test", end));
    assert_non_null(strstr(err.text, "expired"));
}

static void a_ca_comes_back_from_pem_unless_spoilt(void **state)
{
    (void)state;
    AUTO_BUF struct buf pem = {0};
    assert_true(ca_add_pem(ca, &pem, &err));
    assert_int_equal(span_search(ca_certificate(ca), SPAN("PRIVATE")), ca_certificate(ca).len);

    struct ca *again = ca_from_pem(buf_span(&pem), NOW, &err);
    AUTO_X509 X509 *leaf = sign(again, &leaf_key, "a.test", NOW);
    assert_true(verifies(leaf, NOW));
    ca_free(again);

    assert_null(ca_from_pem(buf_span(&pem), NOW + CA_LIFETIME, &err));
    assert_non_null(strstr(err.text, "expired"));
    assert_null(ca_from_pem(SPAN(""), NOW, &err));
    assert_null(ca_from_pem(ca_certificate(ca), NOW, &err));

    struct ca *other = ca_new(NOW, &err);
    AUTO_BUF struct buf mixed = {0};
    buf_add(&mixed, ca_certificate(other));
    buf_add(&mixed, span_skip(buf_span(&pem), ca_certificate(ca).len));
    assert_null(ca_from_pem(buf_span(&mixed), NOW, &err));
    ca_free(other);
}

static void our_own_bundle_is_not_the_systems_roots(void **state)
{
    (void)state;
    char path[] = "/tmp/postern-roots-XXXXXX";
    AUTO_FD int fd = mkstemp(path);
    assert_true(file_write_fd(fd, SPAN("their roots\n"), &err));
    unsetenv("SSL_CERT_FILE");
    AUTO_FREE char *usual = roots_find(&err);

    setenv("SSL_CERT_FILE", path, 1);
    AUTO_FREE char *chosen = roots_find(&err);
    assert_string_equal(chosen, path);

    AUTO_BUF struct buf bundle = {0};
    assert_true(roots_add_bundle(&bundle, SPAN("our CA\n"), chosen, &err));
    assert_true(span_ends_with(buf_span(&bundle), SPAN("\nour CA\ntheir roots\n")));
    assert_true(file_replace(path, buf_span(&bundle), 0600, &err));
    AUTO_FREE char *instead = roots_find(&err);
    assert_string_equal(instead, usual);

    unlink(path);
    assert_null(roots_find(&err));
    assert_non_null(strstr(err.text, "SSL_CERT_FILE"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_leaf_is_strict_and_has_only_its_own_name),
        cmocka_unit_test(odd_names_get_no_leaf),
        cmocka_unit_test(a_leaf_has_the_key_that_was_given),
        cmocka_unit_test(a_leaf_lasts_a_week_and_never_past_its_ca),
        cmocka_unit_test(a_ca_comes_back_from_pem_unless_spoilt),
        cmocka_unit_test(our_own_bundle_is_not_the_systems_roots),
    };
    ca = ca_new(NOW, &err);
    add_public_key(&leaf_key, "P-256");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
