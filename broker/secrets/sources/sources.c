#include "broker/secrets/sources/sources.h"

#include <stdlib.h>

#include "broker/httpclient/client.h"
#include "broker/secrets/sources/command_source.h"
#include "broker/secrets/sources/file_source.h"
#include "broker/secrets/sources/normalize.h"
#include "broker/secrets/store/store.h"
#include "broker/secrets/vault/vault.h"

/* The most that a source may give, before it is normalized. */
#define SOURCE_SIZE_MAX (256 * KIB)

struct source_job {
    struct source source;
    enum source_use use;
    bool waits_for_writer;
    struct async_op raw; /* for the bytes as the source has them */
    struct async_op *op; /* the caller's */
};

static void fetch_env(struct sources *sources, struct source_job *job)
{
    (void)sources;
    const char *name = job->source.where, *value = getenv(name);
    if (value)
        job->raw.value = secret_new_unlocked(span_of(value));
    else
        error_format(&job->raw.err, "the variable %s is not set; export it before Postern starts",
                     name);
    job->raw.lifetime = (struct lifetime){LIFETIME_FOREVER, LIFETIME_FOREVER};
    async_finish(&job->raw, value ? ASYNC_OK : ASYNC_REFUSED);
}

static void fetch_file(struct sources *sources, struct source_job *job)
{
    size_t limit = job->source.kind == SOURCE_DOTENV ? DOTENV_SIZE_MAX : SOURCE_SIZE_MAX;
    file_source_read(sources->loop, job->source.where, limit, job->waits_for_writer, &job->raw);
}

static void fetch_command(struct sources *sources, struct source_job *job)
{
    sources->commands = sources->commands ?: commands_new(sources->loop);
    commands_run(sources->commands, sources->policy, &job->source, SOURCE_SIZE_MAX, &job->raw);
}

static void fetch_stored(struct sources *sources, struct source_job *job)
{
    store_get(sources->store, job->source.where, &job->raw);
}

static void fetch_from_vault(struct sources *sources, struct source_job *job)
{
    vault_read(sources->vault, job->source.where, job->source.field, &job->raw);
}

static const struct source_driver {
    void (*fetch)(struct sources *sources, struct source_job *job);
    bool is_local;
    bool is_verbatim; /* it has no quoting of its own, so quotes in it are a mistake */
} drivers[SOURCE_KIND_COUNT] = {
    [SOURCE_ENV] = {fetch_env, .is_local = true, .is_verbatim = true},
    [SOURCE_FILE] = {fetch_file, .is_local = true, .is_verbatim = true},
    [SOURCE_DOTENV] = {fetch_file, .is_local = true},
    [SOURCE_COMMAND] = {fetch_command, .is_verbatim = true},
    [SOURCE_STORE] = {fetch_stored},
    [SOURCE_VAULT] = {fetch_from_vault},
};

bool source_is_local(const struct policy *policy, const struct source *source)
{
    const struct store_settings *store = &policy->store;
    if (source->kind != SOURCE_STORE)
        return drivers[source->kind].is_local;
    return store->lock == STORE_LOCK_DEFAULT ||
           (store->lock == STORE_LOCK_KEY && drivers[store->source.kind].is_local);
}

/* Turns the source's bytes into the caller's secret. */
static bool extract(const struct source_job *job, struct async_op *op, struct error *err)
{
    const struct source *source = &job->source;
    struct span raw = secret_reveal(job->raw.value);
    AUTO_BUF struct buf field = {0};
    AUTO_BUF struct buf value = {0};
    unsigned line = 0;

    if (source->kind == SOURCE_DOTENV) {
        TRY(file_source_find_key(source, raw, &field, &line, &op->is_mistyped, err));
        raw = buf_span(&field);
    }
    if (normalize_secret(&value, raw, job->use, drivers[source->kind].is_verbatim, err)) {
        op->value = secret_new_unlocked(buf_span(&value));
        return true;
    }
    op->is_mistyped = !normalize_is_blank(raw);
    if (line)
        return FAIL_WITHIN(err, "%s:%u: %s", source->where, line, source->field);
    AUTO_FREE char *description = source_describe(source);
    return FAIL_WITHIN(err, "%s", description);
}

static void free_job(void *context)
{
    struct source_job *job = context;
    async_clear(&job->raw);
    source_free(&job->source);
    mem_free(job);
}

static void on_fetched(void *context)
{
    struct source_job *job = context;
    struct async_op *op = job->op;
    enum async_status status = job->raw.status;

    op->lifetime = job->raw.lifetime;
    op->err = job->raw.err;
    if (status == ASYNC_OK && !extract(job, op, &op->err))
        status = ASYNC_FAILED;
    free_job(job);
    async_finish(op, status);
}

static void start(struct sources *sources, const struct source *source, enum source_use use,
                  bool waits_for_writer, struct async_op *op)
{
    struct source_job *job = NEW(struct source_job);
    source_copy(&job->source, source);
    job->use = use;
    job->waits_for_writer = waits_for_writer;
    job->op = op;
    op->cancel = free_job;
    op->job = job;
    async_begin(&job->raw, sources->loop, on_fetched, job);
    drivers[source->kind].fetch(sources, job);
}

void source_fetch(struct sources *sources, const struct source *source, enum source_use use,
                  struct async_op *op)
{
    start(sources, source, use, false, op);
}

void source_refetch(struct sources *sources, const struct source *source, enum source_use use,
                    struct async_op *op)
{
    start(sources, source, use, true, op);
}

bool source_fetch_now(struct sources *sources, const struct source *source, enum source_use use,
                      struct async_op *op, struct error *err)
{
    source_fetch(sources, source, use, async_begin(op, sources->loop, NULL, NULL));
    return async_wait(op, err);
}

static void fetch_for_backend(void *sources, const struct source *source, enum source_use use,
                              struct async_op *op)
{
    source_fetch(sources, source, use, op);
}

struct sources *sources_new(struct event_base *loop, const char *state)
{
    struct sources *sources = NEW(struct sources);
    struct source_reader reader = {fetch_for_backend, sources};

    *sources = (struct sources){loop, state, .http = http_new(loop)};
    sources->vault = vault_new(loop, sources->http, reader);
    sources->store = store_new(loop, state, sources->vault, reader);
    return sources;
}

void sources_configure(struct sources *sources, const struct policy *policy, struct span trust,
                       struct span roots)
{
    /* Vault comes first: it revokes a token by the network settings that reach the old Vault. */
    vault_configure(sources->vault, &policy->vault);
    http_configure(sources->http, policy, trust, roots);
    store_configure(sources->store, &policy->store);
    sources->policy = policy;
}

void sources_free(struct sources *sources)
{
    if (!sources)
        return;
    /* Vault's token may come from the store, and the store's key from Vault. */
    vault_stop(sources->vault);
    store_free(sources->store);
    vault_free(sources->vault);
    commands_free(sources->commands);
    http_free(sources->http);
    mem_free(sources);
}
