#include "broker/secrets/types/refresh.h"

#include "broker/secrets/sources/normalize.h"
#include "common/clock.h"
#include "common/log.h"

#define MINUTE (60 * CLOCK_SECOND)

/* A token is refreshed when a quarter of its life is left, and not sent in the last twentieth. */
#define REFRESH_AHEAD_MAX (5 * MINUTE)
#define EXPIRE_AHEAD_MAX (10 * CLOCK_SECOND)
#define TOKEN_LIFETIME_MIN (CLOCK_SECOND / 2)
#define RETRY_AFTER_MAX (60 * MINUTE)

/* The pause between refreshes for a 401 doubles, until there has been none for REJECTION_MEMORY. */
#define REJECTION_PAUSE_MIN MINUTE
#define REJECTION_PAUSE_MAX (15 * MINUTE)
#define REJECTION_MEMORY (60 * MINUTE)
/* How long requests wait for such a refresh. They are refused after 15 seconds, so it is less. */
#define REJECTION_WAIT (10 * CLOCK_SECOND)
/* An agent can provoke any number of 401s, so those that are ignored are logged no more often. */
#define REJECTION_LOG_INTERVAL MINUTE

void refresh_start(struct refresh *refresh, const struct secret_spec *spec, async_fn *done,
                   void *context)
{
    refresh->free_state = spec->type->free_state;
    refresh->retry_after = 0;
    async_begin(&refresh->op, refresh->sources->loop, done, context);
    spec->type->refresh(refresh, &spec->credential->type_config);
}

void refresh_succeed(struct refresh *refresh, const struct secret *token, int64_t lifetime)
{
    struct async_op *op = &refresh->op;
    /* P1: the provider is not trusted. Its token must fit a header and be long enough to scrub. */
    AUTO_SECRET struct secret *checked =
        normalize_secret(token, SOURCE_FOR_HEADER, CHECK_FORM, &op->err);

    op->value = checked ? secret_lock(checked, &op->err) : NULL;
    refresh->token_lifetime = lifetime = MAX(lifetime, TOKEN_LIFETIME_MIN);
    op->lifetime.fresh = lifetime - MIN(lifetime / 4, REFRESH_AHEAD_MAX);
    op->lifetime.valid = lifetime - MIN(lifetime / 20, EXPIRE_AHEAD_MAX);
    refresh->must_finish = false;
    async_finish(op, op->value ? ASYNC_OK : ASYNC_FAILED);
}

void refresh_fail(struct refresh *refresh, const struct error *err, int64_t retry_after)
{
    refresh->op.err = *err;
    refresh->retry_after = MIN(retry_after, RETRY_AFTER_MAX);
    refresh->must_finish = false;
    async_finish(&refresh->op, ASYNC_FAILED);
}

void refresh_stop(struct refresh *refresh)
{
    if (refresh->state)
        refresh->free_state(TAKE(refresh->state));
    async_clear(&refresh->op);
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
        secret_unref(TAKE(refresh->inputs[i]));
    refresh->is_obsolete = refresh->is_rejected = refresh->must_finish = false;
}

void refresh_configure(struct refresh *refresh, bool has_new_settings)
{
    refresh->rejection_pause = refresh->quiet_until = 0;
    /* A running refresh goes on to its end, since it may have a new refresh token to save. */
    if (has_new_settings && refresh->op.status == ASYNC_RUNNING)
        refresh->is_obsolete = true;
    else if (has_new_settings)
        refresh_stop(refresh);
}

/* An agent can provoke a 401 at will, so the refreshes that follow one are rate-limited. */
static bool check_early_refresh(const struct refresh *refresh, bool is_backing_off, bool has_room,
                                int64_t now, struct error *err)
{
    if (is_backing_off)
        return FAIL(err, "the last renewal failed, and the next is not due yet");
    if (now - refresh->rejected_at < refresh->rejection_pause)
        return FAIL(err, "another 401 caused a renewal a short time ago; `postern reload` ends "
                         "this pause");
    /* P1: the rejected token must stay scrubbed. */
    return has_room ||
           FAIL(err, "too many of its earlier tokens are still valid, and must be scrubbed");
}

bool refresh_take_rejection(struct refresh *refresh, bool is_backing_off, bool has_room,
                            int64_t now)
{
    int64_t pause = refresh->rejection_pause;
    struct error err;

    if (!check_early_refresh(refresh, is_backing_off, has_room, now, &err)) {
        if (refresh->is_rejected || now < refresh->quiet_until)
            return false;
        log_line("credential %s: an upstream rejected its token (401), which is not renewed: %s",
                 refresh->name, err.text);
        refresh->quiet_until = now + REJECTION_LOG_INTERVAL;
        return false;
    }
    log_line("credential %s: an upstream rejected its token (401); renewing it", refresh->name);
    bool is_repeated = pause && now - refresh->rejected_at < REJECTION_MEMORY;
    refresh->rejection_pause =
        is_repeated ? MIN(2 * pause, REJECTION_PAUSE_MAX) : REJECTION_PAUSE_MIN;
    refresh->rejected_at = now;
    refresh->is_rejected = true;
    return true;
}

int64_t refresh_awaited_until(const struct refresh *refresh)
{
    return refresh->is_rejected ? refresh->rejected_at + REJECTION_WAIT : 0;
}
