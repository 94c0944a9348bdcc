#include "broker/httpclient/trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "certs/roots.h"
#include "common/file.h"

/* Both go to the proxy in one message. */
#define TRUST_MAX MIB
#define ROOTS_MAX (2 * MIB)

/* P5: only certificates are passed on: such a file often holds a private key as well. */
static bool add_certificates(struct buf *out, struct span pem)
{
    BIO *in = mem_check(BIO_new_mem_buf(pem.ptr, (int)pem.len));
    BIO *copy = mem_check(BIO_new(BIO_s_mem()));
    char no_password[] = "";

    for (X509 *found; (found = PEM_read_bio_X509(in, NULL, NULL, no_password)); X509_free(found))
        PEM_write_bio_X509(copy, found);
    bool is_whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();

    char *text = NULL;
    size_t len = (size_t)BIO_get_mem_data(copy, &text);
    buf_add(out, span_make(text, len));
    BIO_free(copy);
    BIO_free(in);
    return is_whole && len > 0;
}

static bool read_trust(const struct network *network, struct buf *out, struct error *err)
{
    for (size_t i = 0; i < network->trust.count; i++) {
        AUTO_BUF struct buf pem = {0};
        TRY(file_read(network->trust.items[i], TRUST_MAX, &pem, err));
        if (!add_certificates(out, buf_span(&pem)))
            return FAIL(err, "%s has no certificate, or a damaged one; save them as PEM",
                        network->trust.items[i]);
        if (buf_len(out) > TRUST_MAX)
            return FAIL(err, "the files hold over %zu bytes; list only your own CAs", TRUST_MAX);
    }
    return true;
}

static bool read_roots(struct buf *out, struct error *err)
{
    AUTO_FREE char *path = roots_find(err);
    return path && (!*path || file_read(path, ROOTS_MAX, out, err));
}

bool http_read_trust(const struct policy *policy, struct buf *trust, struct buf *roots,
                     struct error *err)
{
    TRY(read_roots(roots, err));
    return read_trust(&policy->network, trust, err) || FAIL_WITHIN(err, "network.trust");
}
