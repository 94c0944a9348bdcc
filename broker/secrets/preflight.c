#include "broker/secrets/preflight.h"

#include "broker/secrets/feed.h"
#include "broker/secrets/store/store.h"
#include "policy/policy_sources.h"

bool trial_wants(const struct policy *policy, const struct credential *credential)
{
    return credential && !credential->is_absent &&
           (!policy->run_agent || strcmp(credential->name, VIA_CREDENTIAL) == 0 ||
            agent_credential(policy->run_agent, span_of(credential->name)));
}

static bool try_input(struct sources *sources, const struct source *source,
                      const struct kind_input *terms, bool is_store_open, struct errand *errand,
                      struct error *err)
{
    if (source->kind == SOURCE_COMMAND) {
        AUTO_FREE char *program = inputs_find_command(sources->policy, source, err);
        return program != NULL;
    }
    if (sources_is_quick(sources->policy, source) ||
        (is_store_open && source->kind == SOURCE_STORE))
        sources_fetch(sources, source, terms->use, errand);
    return errand->outcome == ERRAND_PENDING || feed_accepts(terms, source, errand) ||
           FAIL(err, "%s", errand->err.text);
}

static bool writes_store(const struct credential *credential)
{
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++) {
        if (kind_of(credential)->inputs[i].is_kept && credential_source(credential, i))
            return true;
    }
    return false;
}

static bool is_store_quick(const struct policy *policy)
{
    return sources_is_quick(policy, &(struct source){SOURCE_STORE});
}

static bool try_store(struct sources *sources, struct error *err)
{
    AUTO_ERRAND struct errand check = {0};
    store_check(sources->store, &check);
    return check.outcome == ERRAND_OK || FAIL(err, "%s", check.err.text);
}

/* On failure, `*culprit` is the input at fault, or the last if they fail together. */
static bool try_credential(struct sources *sources, const struct credential *credential,
                           bool is_store_open, struct trial *trial, struct errand **culprit,
                           struct error *err)
{
    const struct kind_driver *kind = kind_of(credential);
    const char *inputs[KIND_INPUTS_MAX] = {0};
    bool has_all = true;

    for (size_t i = 0; i < KIND_INPUTS_MAX; i++) {
        const struct source *source = credential_source(credential, i);
        if (!source)
            continue;
        struct errand *errand = *culprit = &trial->items[i];
        TRY(try_input(sources, source, &kind->inputs[i], is_store_open, errand, err));
        has_all &= errand->outcome != ERRAND_PENDING;
        inputs[i] = errand->outcome == ERRAND_OK ? buf_text(&errand->bytes) : NULL;
    }
    TRY(!writes_store(credential) || !is_store_quick(sources->policy) || try_store(sources, err));
    return !has_all || !kind->check || kind->check(credential, inputs, err);
}

void trial_run(struct trial *trial, struct sources *sources, const struct credential *credential,
               bool is_store_open)
{
    struct errand *culprit = trial->items;
    struct error err;
    if (try_credential(sources, credential, is_store_open, trial, &culprit, &err))
        return;

    /* REFUSED, not FAILED: a value from before the load must not outlast it (P7). */
    errand_drop(culprit);
    culprit->outcome = ERRAND_REFUSED;
    culprit->err = err;
    trial->failure = &culprit->err;
}

void trial_drop(struct trial *trial)
{
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++)
        errand_drop(&trial->items[i]);
    trial->failure = NULL;
}

struct trial *trial_run_all(struct sources *sources, bool is_store_open)
{
    const struct policy *policy = sources->policy;
    struct trial *trials = mem_array(policy->credential_count, sizeof *trials);

    for (size_t i = 0; i < policy->credential_count; i++) {
        if (trial_wants(policy, policy->credentials[i]))
            trial_run(&trials[i], sources, policy->credentials[i], is_store_open);
    }
    return trials;
}

void trial_free_all(struct trial *trials, const struct policy *policy)
{
    for (size_t i = 0; i < policy->credential_count; i++)
        trial_drop(&trials[i]);
    mem_free(trials);
}

bool trial_needs_slow_store(const struct policy *policy, const struct credential *credential)
{
    return !is_store_quick(policy) &&
           (credential_needs_store(policy, credential) || writes_store(credential));
}
