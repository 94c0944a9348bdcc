/*
 * OpenSSL needs 30 ms to parse a distribution's roots, which would delay the first request of each
 * `postern run`. From a hashed directory it loads only the root that a chain names. So the roots
 * that are in that directory are left to it, and only the others are parsed at once.
 */
#include "certs/anchors.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "common/file.h"

#define ROOT_SIZE_MAX (64 * KIB)

/* OpenSSL skips the directory for a name that the store has, so load that name's roots first. */
static void add_certificate(X509_STORE *store, X509 *certificate)
{
    X509_STORE_CTX *lookup = mem_check(X509_STORE_CTX_new());
    if (X509_STORE_CTX_init(lookup, store, NULL, NULL))
        X509_OBJECT_free(X509_STORE_CTX_get_obj_by_subject(lookup, X509_LU_X509,
                                                           X509_get_subject_name(certificate)));
    X509_STORE_CTX_free(lookup);
    X509_STORE_add_cert(store, certificate);
}

/* A root that OpenSSL cannot parse is skipped, and the others still count. */
static void add_certificates(X509_STORE *store, struct span pem)
{
    BIO *text = mem_check(BIO_new_mem_buf(pem.ptr ?: "", (int)pem.len));
    while (!BIO_eof(text)) {
        X509 *certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
        if (certificate)
            add_certificate(store, certificate);
        X509_free(certificate);
    }
    BIO_free(text);
}

/* Blanks the root at `path` in `remaining`, a copy of `roots`. False if `roots` lacks it. */
static bool blank_root(struct buf *remaining, struct span roots, const char *path)
{
    AUTO_BUF struct buf root = {0};
    struct error ignored;
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == EACCES || errno == ENOENT; /* OpenSSL cannot load this file either */
    REQUIRE(file_read_fd(fd, ROOT_SIZE_MAX, &root, &ignored));

    size_t at = span_search(roots, buf_span(&root));
    REQUIRE(buf_len(&root) && at < roots.len && (at == 0 || roots.ptr[at - 1] == '\n'));
    /* OpenSSL never reaches HASH.1 if it cannot read HASH.0, so such a root is parsed at once. */
    if (!span_ends_with(span_of(path), SPAN(".0")))
        return true;
    /* The last byte stays: it is the newline before the next root. */
    memset(buf_bytes(remaining) + at, ' ', buf_len(&root) - 1);
    return true;
}

/* P2: the directory must add no trust, so it serves only if `roots` has every root that it has. */
static bool blank_hashed_roots(struct buf *remaining, struct span roots)
{
    glob_t files;
    bool is_subset = glob(ANCHORS_HASHED_DIRECTORY "/*.[0-9]*", GLOB_NOSORT, NULL, &files) == 0;
    for (size_t i = 0; is_subset && i < files.gl_pathc; i++)
        is_subset = blank_root(remaining, roots, files.gl_pathv[i]);
    globfree(&files);
    return is_subset;
}

X509_STORE *anchors_new(struct span own, struct span roots)
{
    X509_STORE *store = mem_check(X509_STORE_new());
    AUTO_BUF struct buf remaining = {0};

    /* network.trust may list an intermediate CA, or a server's own certificate. */
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    buf_add(&remaining, roots);
    if (blank_hashed_roots(&remaining, roots) &&
        X509_STORE_load_path(store, ANCHORS_HASHED_DIRECTORY))
        roots = buf_span(&remaining);
    add_certificates(store, own);
    add_certificates(store, roots);
    ERR_clear_error();
    return store;
}
