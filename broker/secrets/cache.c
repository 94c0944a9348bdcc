#include "broker/secrets/cache.h"

#include "broker/httpclient/client.h"
#include "broker/secrets/making.h"
#include "broker/secrets/preflight.h"
#include "broker/secrets/store/store.h"
#include "broker/secrets/vault/vault.h"
#include "common/timer.h"

/* Less than the supervisor waits for a broker to stop. */
#define FINISH_TIMEOUT (8 * CLOCK_SECOND)

static const char *get_via_password(void *context)
{
    struct cached_secret *holding = secret_cache_holding(context, VIA_CREDENTIAL);
    holding_ask_soon(holding);
    return holding->secret.text;
}

void secret_cache_open(struct secret_cache *keyring, struct event_base *loop, const char *state,
                       struct proxy_link *proxy)
{
    keyring->scrubber.proxy = proxy;
    sources_open(&keyring->sources, loop, state);
    http_ask_via_password(keyring->sources.http, get_via_password, keyring);
}

/* Whether it is an error that the credential cannot be read. */
static bool is_needed(const struct secret_cache *keyring, const struct policy *policy,
                      const struct credential *credential)
{
    REQUIRE(trial_wants(policy, credential));
    if (!keyring->agent || strcmp(credential->name, VIA_CREDENTIAL) == 0)
        return true;
    const struct agent *agent = policy_agent(policy, span_of(keyring->agent));
    const struct cached_secret *holding = table_get(&keyring->by_name, span_of(credential->name));
    return (agent && agent_credential(agent, span_of(credential->name))) ||
           (holding && (holding->users || holding->asked_at));
}

/* No agent depends on an instance that has not started, and its operator is there to be told. */
static bool check_first_start(const struct secret_cache *keyring, const struct policy *policy,
                              const struct trial *trials, struct error *err)
{
    for (size_t i = 0; i < policy->credential_count && !keyring->is_restart; i++) {
        const struct credential *credential = policy->credentials[i];
        if (trials[i].failure && is_needed(keyring, policy, credential))
            return FAIL(err, "credential %s: %s", credential->name, trials[i].failure->text);
    }
    return true;
}

static void start_all(struct secret_cache *keyring, struct trial *trials)
{
    const struct policy *policy = keyring->sources.policy;
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        struct cached_secret *holding = secret_cache_holding(keyring, credential->name);
        /* Nobody is told, unless a request comes to need it. */
        if (trials[i].failure && !is_needed(keyring, policy, credential)) {
            trial_drop(&trials[i]);
            for (size_t j = 0; j < KIND_INPUTS_MAX; j++)
                feed_void(&holding->feeds[j]);
            making_void_value(holding);
        }
        holding_start(holding, trials[i].items);
    }
}

static void bind_all(struct secret_cache *keyring, const struct policy *policy)
{
    const struct policy *last = keyring->sources.policy;
    bool vault_differs = last && !vault_settings_equal(&last->vault, &policy->vault);
    struct table_cursor cursor = {0};

    for (size_t i = 0; i < policy->credential_count; i++)
        secret_cache_holding(keyring, policy->credentials[i]->name);
    for (struct cached_secret *holding; (holding = table_next(&keyring->by_name, &cursor));) {
        const struct credential *credential = policy_credential(policy, span_of(holding->name));
        holding_bind(holding, trial_wants(policy, credential) ? credential : NULL, vault_differs);
    }
}

/* Sources for trials alone, which wait for none of the keyring's work and leave nothing behind. */
static void open_scratch(struct sources *scratch, const struct secret_cache *keyring,
                         const struct policy *policy)
{
    sources_open(scratch, keyring->sources.loop, keyring->sources.state);
    sources_follow(scratch, policy);
}

static bool needs_slow_store(const struct secret_cache *keyring, const struct policy *policy)
{
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        if (is_needed(keyring, policy, credential) && trial_needs_slow_store(policy, credential))
            return true;
    }
    return false;
}

bool secret_cache_load(struct secret_cache *keyring, const struct policy *policy, struct span trust,
                       struct span roots, struct error *err)
{
    struct sources *sources = &keyring->sources;
    bool is_first = !sources->policy;
    struct sources scratch;

    open_scratch(&scratch, keyring, policy);
    struct trial *trials = trial_run_all(&scratch, false);
    sources_close(&scratch);
    if (is_first && !check_first_start(keyring, policy, trials, err)) {
        trial_free_all(trials, policy);
        return false;
    }

    bind_all(keyring, policy);
    vault_prepare_reload(sources->vault, policy);
    http_configure(sources->http, policy, trust, roots);
    sources_follow(sources, policy);
    start_all(keyring, trials);
    trial_free_all(trials, policy);

    /* The broker's own calls cannot wait for this password as a request can. */
    if (policy->network.via.user)
        holding_ask_soon(secret_cache_holding(keyring, VIA_CREDENTIAL));
    if (policy->vault.address && !policy->run_agent)
        vault_warm(sources->vault);
    if (is_first && needs_slow_store(keyring, policy))
        store_check(sources->store, &keyring->opening);
    return true;
}

enum errand_outcome secret_cache_check_start(struct secret_cache *keyring, struct error *err)
{
    const struct policy *policy = keyring->sources.policy;
    struct errand *opening = &keyring->opening;
    if (opening->outcome == ERRAND_PENDING)
        return opening->cancel ? ERRAND_PENDING : ERRAND_OK;

    *err = opening->err;
    if (opening->outcome == ERRAND_OK) {
        struct trial *trials = trial_run_all(&keyring->sources, true);
        bool may_start = check_first_start(keyring, policy, trials, err);
        if (may_start)
            start_all(keyring, trials);
        trial_free_all(trials, policy);
        return may_start ? ERRAND_OK : ERRAND_REFUSED;
    }
    /* A daemon outlasts an outage, and refuses the sessions that need the store meanwhile. */
    if (!keyring->is_restart && (opening->outcome != ERRAND_FAILED || policy->run_agent))
        return opening->outcome;
    log_line("%s", err->text);
    return ERRAND_OK;
}

static bool has_failing_input(const struct cached_secret *holding)
{
    bool has_any = false;
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++)
        has_any |= holding->feeds[i].failures > 0;
    return has_any;
}

const char *secret_cache_failure(const struct secret_cache *keyring,
                                 const struct credential *credential, enum secret_cache_stage stage)
{
    const struct cached_secret *holding = table_get(&keyring->by_name, span_of(credential->name));
    bool has_failed =
        holding && (has_failing_input(holding) || (stage == KEYRING_RENEW && holding->failures));
    return has_failed ? holding->complaint : NULL;
}

/* A command may ask the user, and a network file system may stall, so those wait for a request. */
static bool can_retry(const struct cached_secret *holding, const struct policy *policy)
{
    REQUIRE(has_failing_input(holding));
    for (const struct feed *feed = holding->feeds; feed < holding->feeds + KIND_INPUTS_MAX; feed++)
        REQUIRE(!feed->is_looking && !feed->is_remote &&
                (!feed->failures || sources_is_quick(policy, &feed->source)));
    return true;
}

static void retry(struct cached_secret *holding, struct sources *scratch)
{
    AUTO(trial_drop) struct trial trial = {0};
    trial_run(&trial, scratch, holding->credential, false);
    if (trial.failure) {
        holding_complain(holding, trial.failure);
        return;
    }
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++) {
        if (trial.items[i].is_unsettled)
            return;
    }
    holding_start(holding, trial.items);
    if (!secret_cache_failure(holding->keyring, holding->credential, KEYRING_RENEW))
        holding_complain(holding, NULL);
}

void secret_cache_retry(struct secret_cache *keyring)
{
    const struct policy *policy = keyring->sources.policy;
    AUTO(sources_close) struct sources scratch = {0};

    for (size_t i = 0; i < policy->credential_count; i++) {
        struct cached_secret *holding = secret_cache_holding(keyring, policy->credentials[i]->name);
        if (!can_retry(holding, policy))
            continue;
        if (!scratch.loop)
            open_scratch(&scratch, keyring, policy);
        retry(holding, &scratch);
    }
}

static bool must_finish(const struct secret_cache *keyring)
{
    struct table_cursor cursor = {0};
    for (const struct cached_secret *holding; (holding = table_next(&keyring->by_name, &cursor));) {
        if (making_must_finish(holding))
            return true;
    }
    return store_is_changing(keyring->sources.store);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    *(bool *)context = false;
}

static void finish_changes(struct secret_cache *keyring)
{
    if (!must_finish(keyring))
        return;

    bool is_patient = true;
    struct event *timer = mem_check(evtimer_new(keyring->sources.loop, on_timeout, &is_patient));
    timer_set(timer, FINISH_TIMEOUT);
    while (is_patient && must_finish(keyring) &&
           event_base_loop(keyring->sources.loop, EVLOOP_ONCE) == 0)
        continue;
    if (must_finish(keyring))
        log_line("stopping while a token is being renewed; it may take a new `postern login`");
    timer_free(timer);
}

void secret_cache_finish(struct secret_cache *keyring)
{
    int64_t deadline = clock_steady() + FINISH_TIMEOUT;
    keyring->is_stopping = true;
    /* Saving a refresh token may need Vault, so that comes first. */
    finish_changes(keyring);
    vault_log_out(keyring->sources.vault, deadline);
}

static void free_holding(void *holding)
{
    holding_free(holding);
}

void secret_cache_free(struct secret_cache *keyring)
{
    errand_drop(&keyring->opening);
    table_free(&keyring->by_name, free_holding);
    sources_close(&keyring->sources);
}

struct cached_secret *secret_cache_holding(struct secret_cache *keyring, const char *name)
{
    struct cached_secret *holding = table_get(&keyring->by_name, span_of(name));
    if (!holding) {
        holding = NEW(struct cached_secret);
        holding->name = mem_strdup(name);
        holding->keyring = keyring;
        holding_bind(holding, NULL, false);
        table_put(&keyring->by_name, span_of(name), holding);
    }
    return holding;
}

void secret_cache_use(struct table *used, struct cached_secret *holding)
{
    if (!table_get(used, span_of(holding->name))) {
        table_put(used, span_of(holding->name), holding);
        holding->users++;
    }
    holding_conceal(holding);
}

void secret_cache_leave(struct secret_cache *keyring, struct table *used)
{
    struct table_cursor cursor = {0};
    for (struct cached_secret *holding; (holding = table_next(used, &cursor));) {
        if (--holding->users)
            continue;
        held_forget(&keyring->scrubber, &holding->secret);
        for (size_t i = 0; i < KIND_INPUTS_MAX; i++)
            held_forget(&keyring->scrubber, &holding->inputs[i]);
    }
    table_free(used, NULL);
}

void secret_cache_announce(const struct secret_cache *keyring)
{
    struct table_cursor cursor = {0};
    for (const struct cached_secret *holding; (holding = table_next(&keyring->by_name, &cursor));) {
        held_announce(&keyring->scrubber, &holding->secret);
        for (size_t i = 0; i < KIND_INPUTS_MAX; i++)
            held_announce(&keyring->scrubber, &holding->inputs[i]);
    }
}
