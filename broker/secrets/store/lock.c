#include "broker/secrets/store/lock.h"

#include <openssl/hmac.h>

#include "broker/secrets/sources/source.h"
#include "broker/secrets/store/usual_key.h"
#include "broker/secrets/vault/vault.h"
#include "common/encode.h"
#include "common/json.h"
#include "common/log.h"
#include "common/random.h"
#include "common/work.h"

#define FORMAT "postern-store"
#define VERSION 1
#define SALT_LENGTH 32
#define USER_KEY_MIN 32

/* Version 1's scrypt, which takes 128 MiB. */
#define SCRYPT_N (UINT64_C(1) << 17)
#define SCRYPT_R 8
#define SCRYPT_P 1
#define SCRYPT_MEMORY_MAX (160 * MIB)

static const char *const lock_names[] = {
    [STORE_LOCK_DEFAULT] = "key",
    [STORE_LOCK_KEY] = "key",
    [STORE_LOCK_PASSPHRASE] = "passphrase",
    [STORE_LOCK_TRANSIT] = "transit",
};

/* One opening or making. */
struct attempt {
    struct sources *sources;
    struct lock_memo *memo;
    enum store_lock lock;
    struct errand *errand;

    char *salt;
    char *wrapped; /* NULL when making */
    struct seal_key data_key, derived;
    bool is_derived;

    struct errand inner; /* for the user's key, or to Vault */
    struct work *work;
};

static void free_attempt(struct attempt *attempt)
{
    work_abandon(attempt->work);
    errand_drop(&attempt->inner);
    mem_free(attempt->salt);
    mem_free(attempt->wrapped);
    mem_free(attempt);
}

static void cancel(struct errand *errand)
{
    free_attempt(errand->doing);
}

static void finish(struct attempt *attempt, enum errand_outcome outcome)
{
    struct errand *errand = attempt->errand;
    errand->fresh_for = attempt->inner.fresh_for;
    errand->valid_for = attempt->inner.valid_for;
    errand->grace = attempt->inner.grace;
    free_attempt(attempt);
    errand_end(errand, outcome);
}

static void finish_making(struct attempt *attempt, const char *wrapped)
{
    json_auto_t *header =
        mem_check(json_pack("{ss,si,ss,ss*,ss}", "format", FORMAT, "version", VERSION, "lock",
                            lock_names[attempt->lock], "salt", attempt->salt, "wrapped", wrapped));
    AUTO_FREE char *text = mem_check(json_dumps(header, JSON_COMPACT));
    buf_add(&attempt->errand->bytes, span_make(&attempt->data_key, SEAL_KEY_SIZE));
    buf_add_text(&attempt->errand->bytes, text);
    finish(attempt, ERRAND_OK);
}

static void finish_opening(struct attempt *attempt, bool is_open)
{
    is_open = is_open && buf_len(&attempt->errand->bytes) == SEAL_KEY_SIZE;
    if (!is_open)
        error_format(&attempt->errand->err,
                     "the %s does not open it; give the one that it was locked with",
                     attempt->lock == STORE_LOCK_PASSPHRASE ? "passphrase" : "key");
    finish(attempt, is_open ? ERRAND_OK : ERRAND_REFUSED);
}

static void use_key(struct attempt *attempt, const struct seal_key *key)
{
    AUTO_BUF struct buf wrapped = {0};
    if (attempt->wrapped) {
        finish_opening(attempt, seal_open(&attempt->errand->bytes, key, SPAN(FORMAT),
                                          span_of(attempt->wrapped)));
        return;
    }
    seal_add(&wrapped, key, SPAN(FORMAT), span_make(&attempt->data_key, SEAL_KEY_SIZE));
    finish_making(attempt, buf_text(&wrapped));
}

/* HKDF-Extract of RFC 5869. */
static void extract(struct seal_key *key, const char *salt, struct span material)
{
    if (!HMAC(EVP_sha256(), salt, (int)strlen(salt), (const uint8_t *)material.ptr, material.len,
              key->bytes, NULL))
        log_fatal("OpenSSL has no HMAC-SHA256");
}

static void stretch(void *context)
{
    struct attempt *attempt = context;
    struct span passphrase = buf_span(&attempt->inner.bytes);
    attempt->is_derived = EVP_PBE_scrypt(
        passphrase.ptr, passphrase.len, (const uint8_t *)attempt->salt, strlen(attempt->salt),
        SCRYPT_N, SCRYPT_R, SCRYPT_P, SCRYPT_MEMORY_MAX, attempt->derived.bytes, SEAL_KEY_SIZE);
}

static void on_stretched(void *context)
{
    struct attempt *attempt = context;
    attempt->work = NULL;
    if (!attempt->is_derived) {
        error_format(&attempt->errand->err, "scrypt has failed; it needs 128 MiB of memory");
        finish(attempt, ERRAND_FAILED);
        return;
    }
    extract(&attempt->memo->asked, attempt->salt, buf_span(&attempt->inner.bytes));
    attempt->memo->derived = attempt->derived;
    use_key(attempt, &attempt->derived);
}

static bool has_failed(struct attempt *attempt)
{
    enum errand_outcome outcome = attempt->inner.outcome;
    REQUIRE(outcome != ERRAND_OK);
    /* Whoever only corrects a passphrase that has locked the store can no longer open it. */
    if (attempt->inner.is_mistyped && !attempt->wrapped)
        error_format(&attempt->errand->err,
                     "its new passphrase seems mistyped: %s. If the store is already locked with "
                     "it, first copy it unchanged to a file; after the correction, run `postern "
                     "secret rekey --old-passphrase file:COPY`",
                     attempt->inner.err.text);
    else
        error_format(&attempt->errand->err, "its key cannot be had: %s", attempt->inner.err.text);
    finish(attempt, outcome);
    return true;
}

static void on_passphrase(struct errand *inner)
{
    struct attempt *attempt = CONTAINER_OF(inner, struct attempt, inner);
    if (has_failed(attempt))
        return;
    extract(&attempt->derived, attempt->salt, buf_span(&inner->bytes));
    if (CRYPTO_memcmp(&attempt->derived, &attempt->memo->asked, SEAL_KEY_SIZE) == 0) {
        use_key(attempt, &attempt->memo->derived);
        return;
    }
    attempt->work =
        work_start(attempt->sources->loop, stretch, on_stretched, attempt, &attempt->errand->err);
    if (!attempt->work)
        finish(attempt, ERRAND_FAILED);
}

static bool is_plain_text(char c)
{
    return (c >= ' ' && c < 0x7f) || c == '\t' || c == '\r' || c == '\n';
}

/* A key that is text is the same key with or without a line end. Any other is taken as it is. */
static void on_key(struct errand *inner)
{
    struct attempt *attempt = CONTAINER_OF(inner, struct attempt, inner);
    AUTO_BUF struct buf text = {0};
    struct error ignored;
    if (has_failed(attempt))
        return;

    struct span key = buf_span(&inner->bytes);
    if (source_tidy(&text, key, SOURCE_FOR_TEXT, &ignored) &&
        span_all(buf_span(&text), is_plain_text))
        key = buf_span(&text);
    if (key.len < USER_KEY_MIN || span_all(key, ascii_is_control)) {
        error_format(&attempt->errand->err,
                     "its key is too short; give %d random bytes or more, or use a passphrase",
                     USER_KEY_MIN);
        finish(attempt, ERRAND_REFUSED);
        return;
    }
    extract(&attempt->derived, attempt->salt, key);
    use_key(attempt, &attempt->derived);
}

static bool pick_datum(const json_t *answer, const char *field, struct errand *errand)
{
    const char *text = json_text(json_object_get(answer, "data"), field);
    buf_add(&errand->bytes, span_of(text));
    return text || FAIL(&errand->err, "the answer has no %s; name a key of a transit mount", field);
}

static void on_transit(struct errand *inner)
{
    struct attempt *attempt = CONTAINER_OF(inner, struct attempt, inner);
    if (has_failed(attempt))
        return;
    if (attempt->wrapped)
        finish_opening(attempt, base64_decode(&attempt->errand->bytes, buf_span(&inner->bytes)));
    else
        finish_making(attempt, buf_text(&inner->bytes));
}

static void ask_transit(struct attempt *attempt, const char *key)
{
    const char *name = strrchr(key, '/');
    bool opens = attempt->wrapped != NULL;
    AUTO_FREE char *path =
        mem_format("%.*s/%s%s", (int)(name - key), key, opens ? "decrypt" : "encrypt", name);
    AUTO_BUF struct buf plain = {0};

    base64_encode(&plain, span_make(&attempt->data_key, SEAL_KEY_SIZE));
    json_auto_t *body = mem_check(json_pack("{ss}", opens ? "ciphertext" : "plaintext",
                                            opens ? attempt->wrapped : buf_text(&plain)));
    struct vault_question question = {path, body, pick_datum, opens ? "plaintext" : "ciphertext"};
    attempt->inner.done = on_transit;
    vault_ask(attempt->sources->vault, &question, &attempt->inner);
}

static void begin(const struct lock_terms *terms, const char *salt, const char *wrapped,
                  struct errand *errand)
{
    const struct store_settings *settings = terms->settings;
    AUTO(source_free) struct source usual = {0};
    if (settings->lock == STORE_LOCK_DEFAULT && !usual_key_find(&usual, !wrapped, &errand->err)) {
        errand_end(errand, ERRAND_FAILED);
        return;
    }
    struct attempt *attempt = NEW(struct attempt);
    *attempt = (struct attempt){terms->sources, terms->memo, settings->lock, errand};
    attempt->wrapped = wrapped ? mem_strdup(wrapped) : NULL;
    random_bytes(&attempt->data_key, SEAL_KEY_SIZE);
    errand->cancel = cancel;
    errand->doing = attempt;

    if (settings->lock == STORE_LOCK_TRANSIT) {
        ask_transit(attempt, settings->transit);
        return;
    }
    bool is_passphrase = settings->lock == STORE_LOCK_PASSPHRASE;
    attempt->salt = span_dup(span_of(salt));
    attempt->inner.done = is_passphrase ? on_passphrase : on_key;
    enum source_use passphrase_use = wrapped ? SOURCE_FOR_UNLOCKING : SOURCE_FOR_LINE;
    sources_fetch(terms->sources, usual.where ? &usual : &settings->source,
                  is_passphrase ? passphrase_use : SOURCE_FOR_BYTES, &attempt->inner);
}

static bool check_header(const json_t *header, enum store_lock lock, struct error *err)
{
    const char *name = json_text(header, "lock");
    bool is_ours = span_equal(span_of(json_text(header, "format")), SPAN(FORMAT));

    if (is_ours && json_integer_value(json_object_get(header, "version")) != VERSION)
        return FAIL(err, "it is of a format that this Postern does not know; install a newer one");
    if (!is_ours || !name || !json_text(header, "wrapped"))
        return FAIL(err, "it is damaged; restore it from a backup");
    return strcmp(name, lock_names[lock]) == 0 ||
           FAIL(err,
                "it is locked with `%.32s`, and not with `%s`; say so under `store:` in the "
                "policy, or see `postern secret rekey --help`",
                name, lock_names[lock]);
}

void lock_open(const struct lock_terms *terms, struct span header, struct errand *errand)
{
    json_auto_t *fields = json_read(header, &errand->err);
    if (check_header(fields, terms->settings->lock, &errand->err))
        begin(terms, json_text(fields, "salt"), json_text(fields, "wrapped"), errand);
    else
        errand_end(errand, ERRAND_REFUSED);
}

void lock_make(const struct lock_terms *terms, struct errand *errand)
{
    char salt[SALT_LENGTH + 1];
    random_text(salt, SALT_LENGTH);
    begin(terms, salt, NULL, errand);
}
