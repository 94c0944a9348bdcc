#include "broker/secrets/types/jwt.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "common/clock.h"
#include "common/encode.h"

/* How far back `iat` is set, for a clock that runs ahead of the server's. In seconds. */
#define JWT_LEEWAY 60

static void free_key(EVP_PKEY **key)
{
    EVP_PKEY_free(*key);
    ERR_clear_error();
}

/* OpenSSL holds a copy of the key for one check or one signature. */
static EVP_PKEY *read_key(const struct secret *pem, struct error *err)
{
    /* A key that is kept in a variable often has \n for its line ends. PEM has no other \. */
    AUTO_BUF struct buf text = {0};
    for (struct span rest = secret_reveal(pem); rest.len;)
        buf_add(&text, span_take_prefix(&rest, SPAN("\\n")) ? SPAN("\n") : span_take(&rest, 1));

    char no_password[] = "";
    BIO *in = mem_check(BIO_new_mem_buf(buf_text(&text), -1));
    EVP_PKEY *key = PEM_read_bio_PrivateKey(in, NULL, NULL, no_password);
    BIO_free(in);
    if (key && EVP_PKEY_is_a(key, "RSA"))
        return key;
    EVP_PKEY_free(key);
    error_format(err, "this is not an RSA private key in PEM with no passphrase; use the file as "
                      "it was downloaded");
    return NULL;
}

bool jwt_check_key(const struct secret *pem, struct error *err)
{
    AUTO(free_key) EVP_PKEY *key = read_key(pem, err);
    return key != NULL;
}

static void add_part(struct buf *out, const json_t *object)
{
    AUTO_FREE char *text = mem_check(json_dumps(object, JSON_COMPACT));
    base64url_encode(out, span_of(text));
}

static bool sign(struct buf *out, EVP_PKEY *key, struct span text)
{
    size_t len = (size_t)EVP_PKEY_get_size(key);
    AUTO_FREE unsigned char *signature = mem_alloc(len);
    EVP_MD_CTX *context = mem_check(EVP_MD_CTX_new());
    bool is_signed =
        EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
        EVP_DigestSign(context, signature, &len, (const unsigned char *)text.ptr, text.len) == 1;
    EVP_MD_CTX_free(context);
    base64url_encode(out, span_make(signature, is_signed ? len : 0));
    return is_signed;
}

struct secret *jwt_sign(json_t *claims, int seconds, const struct secret *pem, const char *key_id,
                        struct error *err)
{
    AUTO(free_key) EVP_PKEY *key = read_key(pem, err);
    if (!key)
        return NULL;

    json_int_t issued = clock_wall() / CLOCK_SECOND - JWT_LEEWAY;
    json_object_set_new(claims, "iat", json_integer(issued));
    json_object_set_new(claims, "exp", json_integer(issued + seconds));
    json_auto_t *header =
        mem_check(json_pack("{s:s, s:s, s:s*}", "alg", "RS256", "typ", "JWT", "kid", key_id));

    AUTO_BUF struct buf text = {0};
    add_part(&text, header);
    buf_add_byte(&text, '.');
    add_part(&text, claims);
    AUTO_BUF struct buf token = {0};
    buf_printf(&token, "%s.", buf_text(&text));
    if (sign(&token, key, buf_span(&text)))
        return secret_new_unlocked(buf_span(&token));
    error_format(err, "the private key cannot sign; make a new one");
    return NULL;
}
