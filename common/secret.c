#include "common/secret.h"

#include <openssl/crypto.h>

#include "common/encode.h"

struct secret {
    uint32_t length;
    uint32_t references;
    bool is_locked;
    char bytes[];
};

/* `secret` is zeroed, and has room for the bytes and a NUL. */
static struct secret *fill(struct secret *secret, struct span bytes, bool is_locked)
{
    secret->length = (uint32_t)bytes.len;
    secret->references = 1;
    secret->is_locked = is_locked;
    if (bytes.len)
        memcpy(secret->bytes, bytes.ptr, bytes.len);
    return secret;
}

struct secret *secret_new(struct span bytes, struct error *err)
{
    struct secret *secret = secure_alloc(sizeof *secret + bytes.len + 1, err);
    return secret ? fill(secret, bytes, true) : NULL;
}

struct secret *secret_new_unlocked(struct span bytes)
{
    return fill(mem_alloc(sizeof(struct secret) + bytes.len + 1), bytes, false);
}

struct secret *secret_lock(struct secret *secret, struct error *err)
{
    return secret->is_locked ? secret_ref(secret)
                             : secret_new(span_make(secret->bytes, secret->length), err);
}

struct secret *secret_ref(struct secret *secret)
{
    if (secret)
        secret->references++;
    return secret;
}

void secret_unref(struct secret *secret)
{
    if (!secret || --secret->references)
        return;
    if (secret->is_locked)
        secure_free(secret);
    else
        mem_free(secret);
}

void secret_unref_at(struct secret **secret)
{
    secret_unref(*secret);
}

struct secret *secret_concat(const char *before, const struct secret *secret, const char *after)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, before);
    buf_add(&text, secret_reveal(secret));
    buf_add_text(&text, after);
    return secret_new_unlocked(buf_span(&text));
}

struct secret *secret_base64(const struct secret *secret)
{
    AUTO_BUF struct buf text = {0};
    base64_encode(&text, secret_reveal(secret));
    return secret_new_unlocked(buf_span(&text));
}

size_t secret_length(const struct secret *secret)
{
    return secret ? secret->length : 0;
}

bool secret_equal(const struct secret *a, const struct secret *b)
{
    size_t length = secret_length(a);
    return length == secret_length(b) &&
           (a == b || !length || CRYPTO_memcmp(a->bytes, b->bytes, length) == 0);
}

struct span secret_reveal(const struct secret *secret)
{
    return secret ? span_make(secret->bytes, secret->length) : SPAN("");
}
