#include "broker/secrets/preflight.h"

#include "broker/secrets/store/default_key.h"
#include "broker/secrets/store/store.h"
#include "policy/host/source_paths.h"

static bool writes_store(const struct secret_spec *spec)
{
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        if (spec->inputs[i] && spec->type->inputs[i].is_stored)
            return true;
    }
    return false;
}

static bool reads_from(const struct secret_spec *spec, enum source_kind kind)
{
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        if (spec->inputs[i] && spec->inputs[i]->kind == kind)
            return true;
    }
    return false;
}

static bool needs_store(const struct policy *policy, const struct secret_spec *spec)
{
    return writes_store(spec) || reads_from(spec, SOURCE_STORE) ||
           (reads_from(spec, SOURCE_VAULT) && vault_settings_need_store(&policy->vault));
}

static bool is_store_local(const struct policy *policy)
{
    return source_is_local(policy, &(struct source){SOURCE_STORE});
}

bool preflight_needs_slow_store(const struct policy *policy, const struct secret_spec *spec)
{
    return !is_store_local(policy) && needs_store(policy, spec);
}

/* On failure, `*at_fault` is the input to blame, or the last one if they fail together. */
static bool check_results(const struct preflight *preflight, size_t *at_fault, struct error *err)
{
    const struct secret_spec *spec = &preflight->spec;
    struct secret *values[CREDENTIAL_INPUTS_MAX] = {0};
    bool has_all = true;

    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        const struct async_op *op = &preflight->inputs[i];
        if (!spec->inputs[i])
            continue;
        *at_fault = i;
        values[i] = op->value;
        has_all &= op->status != ASYNC_IDLE;
        if (op->status != ASYNC_IDLE &&
            !input_is_acceptable(&spec->type->inputs[i], spec->inputs[i], op->status))
            return FAIL(err, "%s", op->err.text);
    }
    if (preflight->store.status != ASYNC_IDLE && preflight->store.status != ASYNC_OK)
        return FAIL(err, "%s", preflight->store.err.text);
    return !has_all || !spec->type->check || spec->type->check(values, err);
}

static void on_step_done(void *context)
{
    struct preflight *preflight = context;
    size_t at_fault = 0;

    if (--preflight->running)
        return;
    if (check_results(preflight, &at_fault, &preflight->op.err)) {
        async_finish(&preflight->op, ASYNC_OK);
        return;
    }
    for (size_t i = at_fault; i < CREDENTIAL_INPUTS_MAX; i++)
        async_clear(&preflight->inputs[i]);
    /* P7: refused, not failed, so that a value from before the load does not outlast it. */
    preflight->inputs[at_fault].status = ASYNC_REFUSED;
    preflight->inputs[at_fault].err = preflight->op.err;
    async_finish(&preflight->op, ASYNC_REFUSED);
}

static struct async_op *begin_step(struct preflight *preflight, struct sources *sources,
                                   struct async_op *op)
{
    preflight->running++;
    return async_begin(op, sources->loop, on_step_done, preflight);
}

static void start_input(struct preflight *preflight, struct sources *sources, size_t i)
{
    const struct source *source = preflight->spec.inputs[i];
    struct async_op *op = &preflight->inputs[i];

    if (source->kind == SOURCE_COMMAND) {
        AUTO_FREE char *program = source_find_command(sources->policy, source, &op->err);
        op->status = program ? ASYNC_IDLE : ASYNC_REFUSED;
    } else if (source_is_local(sources->policy, source) ||
               (source->kind == SOURCE_STORE && preflight->mode == PREFLIGHT_STORE_OPEN)) {
        (preflight->mode == PREFLIGHT_RETRY ? source_refetch : source_fetch)(
            sources, source, preflight->spec.type->inputs[i].use,
            begin_step(preflight, sources, op));
    }
}

struct preflight *preflight_start(struct sources *sources, const struct secret_spec *spec,
                                  enum preflight_mode mode, async_fn *done, void *context)
{
    struct preflight *preflight = NEW(struct preflight);
    preflight->spec = *spec;
    preflight->mode = mode;
    async_begin(&preflight->op, sources->loop, done, context);

    /* This function counts as a step, since it may start no other. */
    preflight->running = 1;
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        if (spec->inputs[i])
            start_input(preflight, sources, i);
    }
    if (writes_store(spec) && is_store_local(sources->policy))
        store_check(sources->store, begin_step(preflight, sources, &preflight->store));
    on_step_done(preflight);
    return preflight;
}

void preflight_free(struct preflight *preflight)
{
    if (!preflight)
        return;
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
        async_clear(&preflight->inputs[i]);
    async_clear(&preflight->store);
    async_clear(&preflight->op);
    mem_free(preflight);
}

static void add_if_file(struct strlist *paths, const struct source *source)
{
    if (source && source_is_file(source))
        strlist_add_once(paths, span_of(source->where));
}

void preflight_list_files(const struct policy *policy, struct strlist *paths)
{
    const struct store_settings *store = &policy->store;
    bool uses_store = false, uses_vault = false;
    struct secret_spec spec;

    for (size_t cursor = 0; secret_spec_next_used(policy, &cursor, &spec);) {
        for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
            add_if_file(paths, spec.inputs[i]);
        uses_store |= needs_store(policy, &spec);
        uses_vault |= reads_from(&spec, SOURCE_VAULT);
    }
    if (uses_store) {
        struct error no_home;
        AUTO(source_free) struct source default_key = {0};
        if (store->lock == STORE_LOCK_DEFAULT && default_key_locate(&default_key, &no_home))
            add_if_file(paths, &default_key);
        add_if_file(paths, &store->source);
        uses_vault |= store->lock == STORE_LOCK_TRANSIT || store->source.kind == SOURCE_VAULT;
    }
    if (uses_vault) {
        add_if_file(paths, &policy->vault.proof);
        add_if_file(paths, &policy->vault.role_source);
    }
}
