#include "common/digest.h"

#include <openssl/evp.h>

#include "common/encode.h"
#include "common/error.h"
#include "common/log.h"

struct digest digest_of(struct span text)
{
    /* Looking the algorithm up costs several times as much as using it. */
    static EVP_MD *sha256;
    static EVP_MD_CTX *context;
    if (!context) {
        sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
        context = mem_check(EVP_MD_CTX_new());
    }

    struct digest digest;
    if (!sha256 || !EVP_DigestInit_ex2(context, sha256, NULL) ||
        !EVP_DigestUpdate(context, text.ptr, text.len) ||
        !EVP_DigestFinal_ex(context, digest.bytes, NULL))
        log_fatal("OpenSSL cannot compute SHA-256; check its configuration");
    return digest;
}

char *digest_to_hex(const struct digest *digest)
{
    AUTO_BUF struct buf hex = {0};
    hex_encode(&hex, span_make(digest->bytes, sizeof digest->bytes));
    return span_dup(buf_span(&hex));
}

bool digest_from_hex(struct digest *digest, const char *text)
{
    AUTO_BUF struct buf bytes = {0};
    REQUIRE(hex_decode(&bytes, span_of(text)) && buf_len(&bytes) == sizeof digest->bytes);
    memcpy(digest->bytes, buf_bytes(&bytes), sizeof digest->bytes);
    return true;
}
