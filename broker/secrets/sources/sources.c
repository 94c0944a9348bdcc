#include "broker/secrets/sources/sources.h"

#include "broker/httpclient/client.h"
#include "broker/secrets/sources/source.h"
#include "broker/secrets/store/store.h"
#include "broker/secrets/vault/vault.h"

static source_fn *const drivers[SOURCE_KIND_COUNT] = {
    [SOURCE_ENV] = source_env,       [SOURCE_FILE] = source_file,
    [SOURCE_DOTENV] = source_dotenv, [SOURCE_COMMAND] = source_command,
    [SOURCE_STORE] = source_store,   [SOURCE_VAULT] = source_vault,
};

void sources_open(struct sources *sources, struct event_base *loop, const char *state)
{
    *sources = (struct sources){loop, state, .http = http_new(loop)};
    sources->store = store_new(sources);
    sources->vault = vault_new(sources);
}

void sources_follow(struct sources *sources, const struct policy *policy)
{
    const struct policy *last = sources->policy;
    sources->policy = policy;
    store_doubt_key(sources->store);
    if (last && !vault_settings_equal(&last->vault, &policy->vault))
        vault_start_over(sources->vault);
}

void sources_close(struct sources *sources)
{
    if (!sources->loop)
        return;
    /* Each of the two may have an errand with the other. */
    vault_stop(sources->vault);
    store_free(sources->store);
    vault_free(sources->vault);
    source_free_commands(sources->commands);
    http_free(sources->http);
}

bool sources_is_quick(const struct policy *policy, const struct source *source)
{
    if (source->kind == SOURCE_STORE && policy->store.lock != STORE_LOCK_KEY)
        return policy->store.lock == STORE_LOCK_DEFAULT;
    enum source_kind kind = source->kind == SOURCE_STORE ? policy->store.source.kind : source->kind;
    return kind == SOURCE_ENV || kind == SOURCE_FILE || kind == SOURCE_DOTENV;
}

static bool tidy(struct errand *errand, enum source_use use)
{
    AUTO_BUF struct buf raw = errand->bytes;
    errand->bytes = (struct buf){0};
    struct error *err = &errand->err;
    bool is_fit = source_tidy(&errand->bytes, buf_span(&raw), use, err);
    if (is_fit && use != SOURCE_FOR_UNLOCKING)
        is_fit = secret_text_check(buf_span(&errand->bytes), err) &&
                 (!errand->is_verbatim || source_check_syntax(buf_span(&errand->bytes), err));
    errand->is_mistyped = !is_fit && !source_is_empty(buf_span(&raw));
    if (!is_fit)
        buf_free(&errand->bytes);
    return is_fit || FAIL_WITHIN(err, "%s", errand->refining);
}

static bool tidy_header(struct errand *errand)
{
    return tidy(errand, SOURCE_FOR_HEADER);
}

static bool tidy_line(struct errand *errand)
{
    return tidy(errand, SOURCE_FOR_LINE);
}

static bool tidy_text(struct errand *errand)
{
    return tidy(errand, SOURCE_FOR_TEXT);
}

static bool tidy_for_unlocking(struct errand *errand)
{
    return tidy(errand, SOURCE_FOR_UNLOCKING);
}

void sources_fetch(struct sources *sources, const struct source *source, enum source_use use,
                   struct errand *errand)
{
    static bool (*const refiners[])(struct errand *) = {
        [SOURCE_FOR_HEADER] = tidy_header, [SOURCE_FOR_LINE] = tidy_line,
        [SOURCE_FOR_TEXT] = tidy_text,     [SOURCE_FOR_UNLOCKING] = tidy_for_unlocking,
        [SOURCE_FOR_BYTES] = NULL,
    };
    errand->refine = refiners[use];
    errand->refining = source_describe(source);
    errand->is_verbatim =
        source->kind == SOURCE_ENV || source->kind == SOURCE_FILE || source->kind == SOURCE_COMMAND;
    drivers[source->kind](sources, source, errand);
}
