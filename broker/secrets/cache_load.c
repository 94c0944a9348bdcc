/*
 * The cache at start, reload and stop. A load gives each entry its settings and the results of a
 * preflight. The rest opens the store, retries failing secrets and saves tokens before a stop.
 */
#include "broker/httpclient/client.h"
#include "broker/secrets/cache_private.h"
#include "broker/secrets/preflight.h"
#include "broker/secrets/store/store.h"
#include "broker/secrets/vault/vault.h"
#include "common/log.h"

/* Less than the supervisor waits for a broker to stop. */
#define FINISH_TIMEOUT (8 * CLOCK_SECOND)
/* Each retry of a file takes a thread, so only this many start in one second. */
#define RETRIES_MAX 64

/* One secret that the current policy uses. */
struct configured_secret {
    struct secret_spec spec;
    struct cached_secret *entry;
    bool is_required;
    struct preflight *preflight; /* one that runs on the broker's loop, or NULL */
};

static struct secret *get_via_password(void *cache)
{
    return cached_secret_prefetch(secret_cache_via(cache));
}

struct secret_cache *secret_cache_new(const struct secret_cache_options *options)
{
    struct secret_cache *cache = NEW(struct secret_cache);
    cache->options = *options;
    cache->scrub =
        (struct scrub_hooks){options->scrub_add, options->scrub_remove, options->context};
    cache->sources = sources_new(options->loop, options->state);
    cache->load_loop = mem_check(event_base_new());
    http_set_via_password(cache->sources->http, get_via_password, cache);
    return cache;
}

static void free_configured(struct secret_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++)
        preflight_free(cache->configured[i].preflight);
    mem_free(TAKE(cache->configured));
    cache->count = 0;
}

static void configure_entries(struct secret_cache *cache, const struct policy *policy)
{
    const struct policy *last = cache->sources->policy;
    bool vault_has_changed = last && !vault_settings_equal(&last->vault, &policy->vault);
    const char *agent = cache->options.agent;
    struct table used = {0};
    struct secret_spec spec;

    free_configured(cache);
    for (size_t cursor = 0; secret_spec_next_used(policy, &cursor, &spec);) {
        struct cached_secret *entry = secret_cache_get(cache, spec.name);
        bool is_required =
            !agent || secret_spec_is_for(&spec, policy_agent(policy, span_of(agent)));
        cached_secret_configure(entry, &spec, vault_has_changed);
        *APPEND(cache->configured, cache->count) =
            (struct configured_secret){spec, entry, is_required};
        table_put(&used, span_of(spec.name), entry);
    }
    struct table_cursor cursor = {0};
    for (struct cached_secret *entry; (entry = table_next(&cache->entries, &cursor));) {
        if (!table_get(&used, span_of(cached_secret_name(entry))))
            cached_secret_configure(entry, NULL, false);
    }
    table_free(&used, NULL);
}

/*
 * Frees the preflight. P7: a missing secret stops a first start, when no agent depends on the
 * instance yet and its operator is there to be told.
 */
static bool take_preflight(const struct secret_cache *cache, const struct configured_secret *secret,
                           struct preflight *preflight, bool is_start, struct error *err)
{
    bool has_failed = preflight->op.status != ASYNC_OK;
    bool is_fatal = has_failed && is_start && secret->is_required && !cache->options.is_restart;
    if (is_fatal)
        error_format(err, "credential %s: %s", secret->spec.name, preflight->op.err.text);
    else
        cached_secret_take_load(secret->entry, preflight->inputs,
                                has_failed && !secret->is_required);
    preflight_free(preflight);
    return !is_fatal;
}

/* A load has its own sources, so it waits for none of the broker's work, such as a store write. */
static bool read_local_secrets(struct secret_cache *cache, const struct policy *policy,
                               bool is_start, struct error *err)
{
    struct sources *sources = sources_new(cache->load_loop, cache->options.state);
    bool may_go_on = true;

    sources_configure(sources, policy, SPAN(""), SPAN(""));
    for (size_t i = 0; i < cache->count && may_go_on; i++) {
        const struct configured_secret *secret = &cache->configured[i];
        struct preflight *preflight =
            preflight_start(sources, &secret->spec, PREFLIGHT_LOAD, NULL, NULL);
        async_run(&preflight->op);
        may_go_on = take_preflight(cache, secret, preflight, is_start, err);
    }
    sources_free(sources);
    return may_go_on;
}

static void on_store_opened(void *context)
{
    struct secret_cache *cache = context;
    struct sources *sources = cache->sources;

    for (size_t i = 0; i < cache->count && cache->opening.status == ASYNC_OK; i++) {
        struct configured_secret *secret = &cache->configured[i];
        if (!preflight_needs_slow_store(sources->policy, &secret->spec))
            continue;
        preflight_free(secret->preflight);
        secret->preflight =
            preflight_start(sources, &secret->spec, PREFLIGHT_STORE_OPEN, NULL, NULL);
    }
}

static bool requires_slow_store(const struct secret_cache *cache, const struct policy *policy)
{
    for (size_t i = 0; i < cache->count; i++) {
        const struct configured_secret *secret = &cache->configured[i];
        if (secret->is_required && preflight_needs_slow_store(policy, &secret->spec))
            return true;
    }
    return false;
}

bool secret_cache_load(struct secret_cache *cache, const struct policy *policy, struct span trust,
                       struct span roots, struct error *err)
{
    struct sources *sources = cache->sources;
    bool is_start = !sources->policy;

    configure_entries(cache, policy);
    sources_configure(sources, policy, trust, roots);
    TRY(read_local_secrets(cache, policy, is_start, err));

    /* The broker's own calls cannot wait for this password as a request can. */
    if (policy->network.via.user)
        cached_secret_prefetch(secret_cache_via(cache));
    if (policy->vault.address && !policy->run_agent)
        vault_keep_logged_in(sources->vault);
    if (is_start && requires_slow_store(cache, policy))
        store_check(sources->store,
                    async_begin(&cache->opening, sources->loop, on_store_opened, cache));
    return true;
}

static bool is_start_preflight(const struct preflight *preflight)
{
    return preflight && preflight->mode == PREFLIGHT_STORE_OPEN;
}

bool secret_cache_is_starting(const struct secret_cache *cache)
{
    bool is_starting = cache->opening.status == ASYNC_RUNNING;
    for (size_t i = 0; i < cache->count && !is_starting; i++) {
        const struct preflight *preflight = cache->configured[i].preflight;
        is_starting = is_start_preflight(preflight) && preflight->op.status == ASYNC_RUNNING;
    }
    return is_starting;
}

bool secret_cache_check_start(struct secret_cache *cache, struct error *err)
{
    enum async_status opening = cache->opening.status;

    for (size_t i = 0; i < cache->count; i++) {
        struct configured_secret *secret = &cache->configured[i];
        if (is_start_preflight(secret->preflight))
            TRY(take_preflight(cache, secret, TAKE(secret->preflight), true, err));
    }
    if (opening == ASYNC_IDLE || opening == ASYNC_OK)
        return true;

    /* A daemon outlasts an outage, and refuses the sessions that need the store meanwhile. */
    bool is_outage = opening == ASYNC_FAILED && !cache->sources->policy->run_agent;
    if (!is_outage && !cache->options.is_restart)
        return FAIL(err, "%s", cache->opening.err.text);
    log_line("%s", cache->opening.err.text);
    return true;
}

static void on_retried(void *context)
{
    struct configured_secret *secret = context;
    struct preflight *preflight = TAKE(secret->preflight);
    cached_secret_take_retry(secret->entry, preflight->inputs,
                             preflight->op.status == ASYNC_OK ? NULL : &preflight->op.err);
    preflight_free(preflight);
}

void secret_cache_retry(struct secret_cache *cache)
{
    for (size_t seen = 0, started = 0; seen < cache->count && started < RETRIES_MAX; seen++) {
        struct configured_secret *secret = &cache->configured[cache->next_retry++ % cache->count];
        if (secret->preflight || !cached_secret_can_retry(secret->entry))
            continue;
        secret->preflight =
            preflight_start(cache->sources, &secret->spec, PREFLIGHT_RETRY, on_retried, secret);
        started++;
    }
}

const char *secret_cache_next_failure(const struct secret_cache *cache, enum secret_stage stage,
                                      size_t *cursor, const char **name)
{
    const char *failure = NULL;
    while (!failure && *cursor < cache->count) {
        const struct cached_secret *entry = cache->configured[(*cursor)++].entry;
        *name = cached_secret_name(entry);
        failure = cached_secret_failure(entry, stage);
    }
    return failure;
}

void secret_cache_set_audit(struct secret_cache *cache, struct audit *audit)
{
    store_set_audit(cache->sources->store, audit);
}

struct http *secret_cache_http(const struct secret_cache *cache)
{
    return cache->sources->http;
}

struct store_check {
    struct async_op op;
    store_check_fn *done;
    void *context;
};

static void on_store_checked(void *context)
{
    struct store_check *check = context;
    check->done(check->context, check->op.status == ASYNC_OK ? NULL : &check->op.err);
    store_check_cancel(check);
}

struct store_check *secret_cache_check_store(struct secret_cache *cache, store_check_fn *done,
                                             void *context)
{
    struct store_check *check = NEW(struct store_check);
    check->done = done;
    check->context = context;
    store_check(cache->sources->store,
                async_begin(&check->op, cache->options.loop, on_store_checked, check));
    return check;
}

void store_check_cancel(struct store_check *check)
{
    if (check)
        async_clear(&check->op);
    mem_free(check);
}

static bool is_saving(const void *context)
{
    const struct secret_cache *cache = context;
    struct table_cursor cursor = {0};
    for (struct cached_secret *entry; (entry = table_next(&cache->entries, &cursor));) {
        if (cached_secret_refresh(entry)->must_finish)
            return true;
    }
    return store_is_changing(cache->sources->store);
}

void secret_cache_finish(struct secret_cache *cache)
{
    int64_t deadline = clock_steady() + FINISH_TIMEOUT;
    struct table_cursor cursor = {0};

    cache->is_stopping = true;
    bool is_saved = async_drain(cache->options.loop, is_saving, cache, FINISH_TIMEOUT);
    /* A refresh token that could not be saved earlier gets one last try. */
    for (struct cached_secret *entry; (entry = table_next(&cache->entries, &cursor));)
        refresh_stop(cached_secret_refresh(entry));
    is_saved &= async_drain(cache->options.loop, is_saving, cache, deadline - clock_steady());
    if (!is_saved)
        log_line("stopping while a token is being renewed; it may take a new `postern login`");
    /* Saving a refresh token may need Vault, so this comes last. */
    vault_log_out(cache->sources->vault, deadline);
}

static void free_entry(void *entry)
{
    cached_secret_free(entry);
}

void secret_cache_free(struct secret_cache *cache)
{
    if (!cache)
        return;
    async_clear(&cache->opening);
    free_configured(cache);
    table_free(&cache->entries, free_entry);
    sources_free(cache->sources);
    event_base_free(cache->load_loop);
    mem_free(cache);
}
