/* The store trusts exactly the roots that it is given, whatever the hashed directory holds. */
#include <fcntl.h>
#include <openssl/pem.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "certs/anchors.h"
#include "certs/ca.h"
#include "common/file.h"
#include "proxy/privileges.h"
#include "tests/unit/unit.h"

#define SYSTEM_BUNDLE ANCHORS_HASHED_DIRECTORY "/ca-certificates.crt"
#define PEM_END "-----END CERTIFICATE-----\n"

static struct buf bundle;
static struct error err;

static struct span take_certificate(struct span *pem)
{
    return span_take(pem, span_search(*pem, SPAN(PEM_END)) + strlen(PEM_END));
}

static bool trusts(X509_STORE *store, struct span pem)
{
    BIO *text = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    X509 *root = PEM_read_bio_X509(text, NULL, NULL, NULL);
    X509_STORE_CTX *check = X509_STORE_CTX_new();

    assert_true(root && X509_STORE_CTX_init(check, store, root, NULL));
    X509_STORE_CTX_set_flags(check, X509_V_FLAG_NO_CHECK_TIME);
    bool is_trusted = X509_verify_cert(check) == 1;
    X509_STORE_CTX_free(check);
    X509_free(root);
    BIO_free(text);
    return is_trusted;
}

TEST(the_system_roots_are_all_trusted_and_are_loaded_on_demand)
{
    X509_STORE *store = anchors_new(SPAN(""), buf_span(&bundle));
    assert_in_range(sk_X509_OBJECT_num(X509_STORE_get0_objects(store)), 0, 10);
    for (struct span rest = buf_span(&bundle); rest.len;)
        assert_true(trusts(store, take_certificate(&rest)));
    X509_STORE_free(store);
}

TEST(a_root_that_is_added_to_the_bundle_is_trusted)
{
    struct ca *ca = ca_new(clock_wall(), &err);
    AUTO_BUF struct buf more = {0};
    buf_add(&more, buf_span(&bundle));
    buf_add(&more, ca_certificate(ca));

    X509_STORE *without = anchors_new(SPAN(""), buf_span(&bundle));
    X509_STORE *with = anchors_new(SPAN(""), buf_span(&more));
    assert_false(trusts(without, ca_certificate(ca)));
    assert_true(trusts(with, ca_certificate(ca)));
    X509_STORE_free(without);
    X509_STORE_free(with);
    ca_free(ca);
}

TEST(a_root_that_is_removed_from_the_bundle_is_not_trusted)
{
    struct span rest = buf_span(&bundle);
    struct span removed = take_certificate(&rest);
    X509_STORE *store = anchors_new(SPAN(""), rest);
    assert_false(trusts(store, removed));
    assert_true(trusts(store, take_certificate(&rest)));
    X509_STORE_free(store);

    store = anchors_new(SPAN(""), SPAN(""));
    assert_false(trusts(store, removed));
    X509_STORE_free(store);
}

/* As when a root has been issued again, or cross-signed by a CA that has since expired. */
TEST(a_system_root_is_trusted_beside_another_certificate_of_its_name)
{
    struct span rest = buf_span(&bundle);
    struct span root = take_certificate(&rest);
    BIO *in = BIO_new_mem_buf(root.ptr, (int)root.len), *out = BIO_new(BIO_s_mem());
    X509 *namesake = PEM_read_bio_X509(in, NULL, NULL, NULL);
    assert_true(ASN1_TIME_set(X509_getm_notAfter(namesake), 0) &&
                i2d_re_X509_tbs(namesake, NULL) > 0 && PEM_write_bio_X509(out, namesake));
    char *pem;
    long length = BIO_get_mem_data(out, &pem);

    X509_STORE *store = anchors_new(span_make(pem, (size_t)length), buf_span(&bundle));
    assert_true(trusts(store, root));
    X509_STORE_free(store);
    X509_free(namesake);
    BIO_free(in);
    BIO_free(out);
}

TEST(the_confined_proxy_can_load_every_system_root)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
        bool is_trusted = privileges_drop(&err);
        X509_STORE *store = anchors_new(SPAN(""), buf_span(&bundle));
        for (struct span rest = buf_span(&bundle); is_trusted && rest.len;)
            is_trusted = trusts(store, take_certificate(&rest));
        _exit(!is_trusted);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* Replaces the hashed directory with an empty one, for this process alone. */
static bool hide_hashed_directory(void)
{
    AUTO_FREE char *user = mem_format("0 %u 1", geteuid()),
                   *group = mem_format("0 %u 1", getegid());
    const char *settings[][2] = {{"setgroups", "deny"}, {"uid_map", user}, {"gid_map", group}};

    REQUIRE(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        AUTO_FREE char *path = mem_format("/proc/self/%s", settings[i][0]);
        AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);
        REQUIRE(file_write_fd(fd, span_of(settings[i][1]), &err));
    }
    return mount("tmpfs", ANCHORS_HASHED_DIRECTORY, "tmpfs", 0, NULL) == 0;
}

TEST(a_root_is_trusted_though_the_file_before_it_cannot_be_read)
{
    struct span rest = buf_span(&bundle);
    struct span root = take_certificate(&rest);
    BIO *in = BIO_new_mem_buf(root.ptr, (int)root.len);
    X509 *parsed = PEM_read_bio_X509(in, NULL, NULL, NULL);
    AUTO_FREE char *path =
        mem_format(ANCHORS_HASHED_DIRECTORY "/%08lx.1", X509_subject_name_hash(parsed));
    X509_free(parsed);
    BIO_free(in);

    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(!(hide_hashed_directory() && file_replace(path, root, 0644, &err) &&
                trusts(anchors_new(SPAN(""), root), root)));
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static int read_bundle(void **state)
{
    (void)state;
    return file_read(SYSTEM_BUNDLE, 2 * MIB, &bundle, &err) ? 0 : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_system_roots_are_all_trusted_and_are_loaded_on_demand),
        cmocka_unit_test(a_root_that_is_added_to_the_bundle_is_trusted),
        cmocka_unit_test(a_root_that_is_removed_from_the_bundle_is_not_trusted),
        cmocka_unit_test(a_system_root_is_trusted_beside_another_certificate_of_its_name),
        cmocka_unit_test(the_confined_proxy_can_load_every_system_root),
        cmocka_unit_test(a_root_is_trusted_though_the_file_before_it_cannot_be_read),
    };
    return cmocka_run_group_tests(tests, read_bundle, NULL);
}
