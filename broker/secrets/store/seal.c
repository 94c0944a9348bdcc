#include "broker/secrets/store/seal.h"

#include <openssl/evp.h>

#include "common/encode.h"
#include "common/log.h"
#include "common/random.h"

#define NONCE_SIZE 12
#define TAG_SIZE 16

/* OpenSSL holds a copy of the key until this returns. */
static bool run_cipher(bool encrypts, const struct secret *key, const void *nonce,
                       struct span associated, struct span in, void *out, void *tag)
{
    EVP_CIPHER_CTX *cipher = mem_check(EVP_CIPHER_CTX_new());
    int count;
    bool is_good = secret_length(key) == SEAL_KEY_SIZE &&
                   EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL,
                                     (const uint8_t *)secret_reveal(key).ptr, nonce, encrypts) &&
                   EVP_CipherUpdate(cipher, NULL, &count, (const uint8_t *)associated.ptr,
                                    (int)associated.len) &&
                   EVP_CipherUpdate(cipher, out, &count, (const uint8_t *)in.ptr, (int)in.len) &&
                   (encrypts || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag)) &&
                   EVP_CipherFinal_ex(cipher, (uint8_t *)out + in.len, &count) &&
                   (!encrypts || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag));
    EVP_CIPHER_CTX_free(cipher);
    return is_good;
}

void seal_encrypt(struct buf *out, const struct secret *key, struct span associated,
                  const struct secret *plaintext)
{
    struct span plain = secret_reveal(plaintext);
    size_t size = NONCE_SIZE + plain.len + TAG_SIZE;
    AUTO_FREE char *raw = mem_alloc(size);

    random_bytes(raw, NONCE_SIZE);
    if (!run_cipher(true, key, raw, associated, plain, raw + NONCE_SIZE, raw + size - TAG_SIZE))
        log_fatal("OpenSSL cannot encrypt with AES-256-GCM");
    base64_encode(out, span_make(raw, size));
}

struct secret *seal_decrypt(const struct secret *key, struct span associated, struct span sealed)
{
    AUTO_BUF struct buf raw = {0};
    if (!base64_decode(&raw, sealed) || buf_len(&raw) < NONCE_SIZE + TAG_SIZE)
        return NULL;

    char *nonce = buf_bytes(&raw);
    struct span in = span_make(nonce + NONCE_SIZE, buf_len(&raw) - NONCE_SIZE - TAG_SIZE);
    AUTO_FREE char *plain = mem_alloc(in.len + 1);
    return run_cipher(false, key, nonce, associated, in, plain, nonce + NONCE_SIZE + in.len)
               ? secret_new_unlocked(span_make(plain, in.len))
               : NULL;
}
