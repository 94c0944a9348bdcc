#include "broker/secrets/store/keywrap.h"

#include <openssl/hmac.h>

#include "broker/secrets/store/default_key.h"
#include "broker/secrets/store/seal.h"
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

/* One opening or creation. */
struct keywrap_job {
    struct keywrap *keywrap;
    enum store_lock lock;
    struct async_op *op;
    char *salt;    /* NULL for transit */
    char *wrapped; /* NULL for a creation */

    struct async_op fetch; /* of the user's key or passphrase, or the call to Vault */
    struct work *scrypt;
    struct secret *derived; /* scrypt's result, which its thread sets; NULL if it failed */
};

static void free_job(void *context)
{
    struct keywrap_job *job = context;
    work_abandon(job->scrypt);
    async_clear(&job->fetch);
    secret_unref(job->derived);
    mem_free(job->salt);
    mem_free(job->wrapped);
    mem_free(job);
}

static void finish(struct keywrap_job *job, enum async_status status)
{
    struct async_op *op = job->op;
    op->lifetime = job->fetch.lifetime;
    free_job(job);
    async_finish(op, status);
}

static void finish_creating(struct keywrap_job *job, const char *wrapped)
{
    json_auto_t *header =
        mem_check(json_pack("{ss,si,ss,ss*,ss}", "format", FORMAT, "version", VERSION, "lock",
                            lock_names[job->lock], "salt", job->salt, "wrapped", wrapped));
    AUTO_FREE char *text = mem_check(json_dumps(header, JSON_COMPACT));
    buf_add_text(&job->op->text, text);
    finish(job, ASYNC_OK);
}

/* `data_key` is NULL if the lock has not opened. */
static void finish_opening(struct keywrap_job *job, struct secret *data_key)
{
    struct async_op *op = job->op;
    if (secret_length(data_key) != SEAL_KEY_SIZE) {
        error_format(&op->err, "the %s does not open it; give the one that it was locked with",
                     job->lock == STORE_LOCK_PASSPHRASE ? "passphrase" : "key");
        finish(job, ASYNC_REFUSED);
        return;
    }
    op->value = secret_lock(data_key, &op->err);
    finish(job, op->value ? ASYNC_OK : ASYNC_FAILED);
}

static void use_wrapping_key(struct keywrap_job *job, const struct secret *key)
{
    if (job->wrapped) {
        AUTO_SECRET struct secret *data_key =
            seal_decrypt(key, SPAN(FORMAT), span_of(job->wrapped));
        finish_opening(job, data_key);
    } else {
        AUTO_BUF struct buf wrapped = {0};
        seal_encrypt(&wrapped, key, SPAN(FORMAT), job->op->value);
        finish_creating(job, buf_text(&wrapped));
    }
}

/* HKDF-Extract (RFC 5869) of the user's key or passphrase. */
static struct secret *extract(const struct keywrap_job *job)
{
    struct span material = secret_reveal(job->fetch.value);
    AUTO_FREE uint8_t *key = mem_alloc(SEAL_KEY_SIZE);

    if (!HMAC(EVP_sha256(), job->salt, (int)strlen(job->salt), (const uint8_t *)material.ptr,
              material.len, key, NULL))
        log_fatal("OpenSSL has no HMAC-SHA256");
    return secret_new_unlocked(span_make(key, SEAL_KEY_SIZE));
}

/* Finishes the job if its fetch has failed. */
static bool has_failed(struct keywrap_job *job)
{
    const struct async_op *fetch = &job->fetch;
    REQUIRE(fetch->status != ASYNC_OK);
    /* A user who only corrects a passphrase that has locked the store can no longer open it. */
    if (fetch->is_mistyped && !job->wrapped)
        error_format(&job->op->err,
                     "its new passphrase seems mistyped: %s. If the store is already locked with "
                     "it, first copy it unchanged to a file; after the correction, run `postern "
                     "secret rekey --old-passphrase file:COPY`",
                     fetch->err.text);
    else
        error_format(&job->op->err, "cannot get its key: %s", fetch->err.text);
    finish(job, fetch->status);
    return true;
}

static void on_user_key(void *context)
{
    struct keywrap_job *job = context;
    if (has_failed(job))
        return;

    struct span material = secret_reveal(job->fetch.value);
    if (material.len < USER_KEY_MIN || span_all(material, ascii_is_control)) {
        error_format(&job->op->err,
                     "its key is too short; give %d random bytes or more, or use a passphrase",
                     USER_KEY_MIN);
        finish(job, ASYNC_REFUSED);
        return;
    }
    AUTO_SECRET struct secret *key = extract(job);
    use_wrapping_key(job, key);
}

static void run_scrypt(void *context)
{
    struct keywrap_job *job = context;
    struct span passphrase = secret_reveal(job->fetch.value);
    AUTO_FREE uint8_t *key = mem_alloc(SEAL_KEY_SIZE);

    if (EVP_PBE_scrypt(passphrase.ptr, passphrase.len, (const uint8_t *)job->salt,
                       strlen(job->salt), SCRYPT_N, SCRYPT_R, SCRYPT_P, SCRYPT_MEMORY_MAX, key,
                       SEAL_KEY_SIZE))
        job->derived = secret_new_unlocked(span_make(key, SEAL_KEY_SIZE));
}

static bool remember_scrypt(struct keywrap_job *job, struct error *err)
{
    if (!job->derived)
        return FAIL(err, "scrypt has failed; it needs 128 MiB of memory");
    AUTO_SECRET struct secret *key = secret_lock(job->derived, err);
    AUTO_SECRET struct secret *digest = extract(job);

    keywrap_free(job->keywrap);
    TRY(key && (job->keywrap->scrypt_inputs = secret_lock(digest, err)));
    job->keywrap->scrypt_key = TAKE(key);
    return true;
}

static void on_scrypt(void *context)
{
    struct keywrap_job *job = context;
    job->scrypt = NULL;
    if (remember_scrypt(job, &job->op->err))
        use_wrapping_key(job, job->keywrap->scrypt_key);
    else
        finish(job, ASYNC_FAILED);
}

static void on_passphrase(void *context)
{
    struct keywrap_job *job = context;
    if (has_failed(job))
        return;

    AUTO_SECRET struct secret *digest = extract(job);
    if (secret_equal(digest, job->keywrap->scrypt_inputs)) {
        use_wrapping_key(job, job->keywrap->scrypt_key);
        return;
    }
    job->scrypt = work_start(job->keywrap->loop, run_scrypt, on_scrypt, job, &job->op->err);
    if (!job->scrypt)
        finish(job, ASYNC_FAILED);
}

static void on_transit(void *context)
{
    struct keywrap_job *job = context;
    if (has_failed(job))
        return;
    if (job->wrapped)
        finish_opening(job, job->fetch.value);
    else
        finish_creating(job, buf_text(&job->fetch.text));
}

/* For a creation, `wrapped` is NULL and the operation has the new data key already. */
static void start(struct keywrap *keywrap, const struct store_settings *settings, const char *salt,
                  const char *wrapped, struct async_op *op)
{
    AUTO(source_free) struct source default_key = {0};
    if (settings->lock == STORE_LOCK_DEFAULT &&
        (!default_key_locate(&default_key, &op->err) ||
         (!wrapped && !default_key_provide(default_key.where, &op->err)))) {
        async_finish(op, ASYNC_FAILED);
        return;
    }
    struct keywrap_job *job = NEW(struct keywrap_job);
    *job = (struct keywrap_job){keywrap, settings->lock, op};
    job->wrapped = wrapped ? mem_strdup(wrapped) : NULL;
    op->cancel = free_job;
    op->job = job;

    if (settings->lock == STORE_LOCK_TRANSIT) {
        async_begin(&job->fetch, keywrap->loop, on_transit, job);
        if (wrapped)
            vault_decrypt(keywrap->vault, settings->transit, wrapped, &job->fetch);
        else
            vault_encrypt(keywrap->vault, settings->transit, op->value, &job->fetch);
        return;
    }
    bool is_passphrase = settings->lock == STORE_LOCK_PASSPHRASE;
    enum source_use passphrase_use = wrapped ? SOURCE_FOR_UNLOCKING : SOURCE_FOR_LINE;
    job->salt = span_dup(span_of(salt));
    async_begin(&job->fetch, keywrap->loop, is_passphrase ? on_passphrase : on_user_key, job);
    keywrap->reader.fetch(keywrap->reader.context,
                          default_key.where ? &default_key : &settings->source,
                          is_passphrase ? passphrase_use : SOURCE_FOR_KEY, &job->fetch);
}

/* The policy chooses the lock, and no header may turn it into another. */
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

void keywrap_open(struct keywrap *keywrap, const struct store_settings *settings,
                  struct span header, struct async_op *op)
{
    json_auto_t *fields = json_read(header, &op->err);
    if (check_header(fields, settings->lock, &op->err))
        start(keywrap, settings, json_text(fields, "salt"), json_text(fields, "wrapped"), op);
    else
        async_finish(op, ASYNC_REFUSED);
}

void keywrap_create(struct keywrap *keywrap, const struct store_settings *settings,
                    struct async_op *op)
{
    char salt[SALT_LENGTH + 1];
    uint8_t data_key[SEAL_KEY_SIZE];

    random_text(salt, SALT_LENGTH);
    random_bytes(data_key, sizeof data_key);
    op->value = secret_new(span_make(data_key, sizeof data_key), &op->err);
    explicit_bzero(data_key, sizeof data_key);
    if (op->value)
        start(keywrap, settings, salt, NULL, op);
    else
        async_finish(op, ASYNC_FAILED);
}

void keywrap_free(struct keywrap *keywrap)
{
    secret_unref(TAKE(keywrap->scrypt_key));
    secret_unref(TAKE(keywrap->scrypt_inputs));
}
