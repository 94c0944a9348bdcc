#include "broker/secrets/making.h"

#include "broker/authz/secret_leases.h"
#include "broker/secrets/cache.h"
#include "broker/secrets/sources/source.h"
#include "common/clock.h"
#include "common/secret.h"

/* A value is renewed when a quarter of its life is left, and not sent in the last twentieth. */
#define RENEW_AHEAD_MAX (CLOCK_SECOND * 60 * 5)
#define EXPIRE_AHEAD_MAX (10 * CLOCK_SECOND)
#define LIFETIME_MIN (CLOCK_SECOND / 2)
#define BACK_OFF_MAX (CLOCK_SECOND * 60 * 60)

struct making {
    struct renewal renewal;
    struct cached_secret *holding;
    const struct kind_driver *kind;
    char *inputs[KIND_INPUTS_MAX];
    bool is_obsolete;   /* the recipe has changed since it began */
    bool is_outdated;   /* an input has */
    bool has_new_grant; /* or may have: its kind can tell once it has ended */
};

static void free_state(const struct kind_driver *kind, void *state)
{
    if (state && kind->free_state)
        kind->free_state(state);
}

static void end_making(struct making *making)
{
    struct cached_secret *holding = making->holding;
    if (making->is_obsolete)
        free_state(making->kind, making->renewal.state);
    else
        holding->state = making->renewal.state;
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++)
        secure_free(making->inputs[i]);
    mem_free(TAKE(holding->making));
    holding->rejection.is_due = false;
}

bool making_has_spare_room(const struct cached_secret *holding, int64_t now)
{
    struct held_leases leases = leases_of(holding);
    bool has_room = held_has_spare_room(&holding->secret, leases, now);
    mem_free(leases.times);
    return has_room;
}

static bool make_room(const struct making *making, const char *text, struct error *err)
{
    struct cached_secret *holding = making->holding;
    const struct held_scrubber *scrubber = &holding->keyring->scrubber;
    struct held_leases leases = holding->users ? leases_of(holding) : (struct held_leases){0};
    int64_t now = clock_steady();

    bool has_room = held_make_room(scrubber, &holding->secret, text, leases, now, err);
    for (size_t i = 0; has_room && making->kind->keeps_inputs && i < KIND_INPUTS_MAX; i++)
        has_room =
            held_make_room(scrubber, &holding->inputs[i], making->inputs[i], leases, now, err);
    mem_free(leases.times);
    return has_room;
}

static bool keep_value(struct making *making, struct span value, int64_t lifetime,
                       struct error *err)
{
    struct cached_secret *holding = making->holding;
    AUTO_BUF struct buf tidy = {0};
    char *text;

    TRY(source_tidy(&tidy, value, SOURCE_FOR_HEADER, err));
    TRY(make_room(making, buf_text(&tidy), err));
    TRY(text = secure_dup(buf_span(&tidy), err));
    held_replace(&holding->secret, text);
    for (size_t i = 0; making->kind->keeps_inputs && i < KIND_INPUTS_MAX; i++)
        held_replace(&holding->inputs[i], TAKE(making->inputs[i]));
    if (holding->users)
        holding_conceal(holding);

    lifetime = MIN(MAX(lifetime, LIFETIME_MIN), ERRAND_FOREVER);
    int64_t end = clock_steady() + lifetime;
    holding->version++;
    holding->secret.valid_until = making->kind->issues_tokens ? end : 0;
    holding->expires_at = end - MIN(lifetime / 20, EXPIRE_AHEAD_MAX);
    holding->renew_at = making->is_outdated ? 0 : end - MIN(lifetime / 4, RENEW_AHEAD_MAX);
    holding->failures = 0;
    return true;
}

static bool has_same_grant(const struct cached_secret *holding, const void *state)
{
    for (const struct feed *feed = holding->feeds; feed < holding->feeds + KIND_INPUTS_MAX; feed++)
        REQUIRE(!feed->terms.is_same_grant || feed->terms.is_same_grant(state, feed->text));
    return true;
}

void making_void_value(struct cached_secret *holding)
{
    holding->renew_at = holding->expires_at = 0;
}

void renewal_succeed(struct renewal *renewal, struct span value, int64_t lifetime)
{
    struct making *making = CONTAINER_OF(renewal, struct making, renewal);
    struct cached_secret *holding = making->holding;
    struct error err;

    bool is_wanted =
        !making->is_obsolete && (!making->has_new_grant || has_same_grant(holding, renewal->state));
    if (is_wanted && !keep_value(making, value, lifetime, &err)) {
        renewal_fail(renewal, &err, 0);
        return;
    }
    end_making(making);
    holding_advance(holding);
}

void renewal_fail(struct renewal *renewal, const struct error *err, int64_t back_off)
{
    struct making *making = CONTAINER_OF(renewal, struct making, renewal);
    struct cached_secret *holding = making->holding;

    if (!making->is_obsolete) {
        int64_t ours = making->is_outdated ? 0 : feed_back_off(holding->failures + 1);
        holding->retry_at = clock_steady() + MAX(ours, MIN(back_off, BACK_OFF_MAX));
        holding->failures++;
        holding_complain(holding, err);
    }
    end_making(making);
    holding_advance(holding);
}

void making_begin(struct cached_secret *holding)
{
    struct making *making = holding->making = NEW(struct making);
    *making = (struct making){
        {&holding->keyring->sources, holding->name, holding->credential},
        holding,
        holding->kind,
    };
    making->renewal.state = TAKE(holding->state);
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++) {
        struct error err;
        const char *text = holding->feeds[i].text;
        making->renewal.inputs[i] = making->inputs[i] =
            text ? secure_dup(span_of(text), &err) : NULL;
        if (text && !making->inputs[i]) {
            renewal_fail(&making->renewal, &err, 0);
            return;
        }
    }
    making->kind->renew(&making->renewal);
    if (holding->making)
        holding->making->renewal.credential = NULL;
}

static void follow_grant(struct cached_secret *holding, const struct feed *feed)
{
    struct making *making = holding->making;
    if (making && making->is_obsolete)
        return;
    if (making)
        making->has_new_grant = true;
    if (!feed->terms.is_same_grant(making ? making->renewal.state : holding->state, feed->text))
        making_void_value(holding);
}

void making_follow_input(struct cached_secret *holding, const struct feed *feed)
{
    holding->retry_at = 0;
    if (feed->terms.is_same_grant) {
        follow_grant(holding, feed);
        return;
    }
    holding->renew_at = 0;
    if (holding->making)
        holding->making->is_outdated = true;
}

void making_start_over(struct cached_secret *holding)
{
    making_void_value(holding);
    free_state(holding->kind, TAKE(holding->state));
    if (holding->making)
        holding->making->is_obsolete = true;
    held_replace(&holding->secret, NULL);
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++)
        held_replace(&holding->inputs[i], NULL);
}

bool making_must_finish(const struct cached_secret *holding)
{
    return holding->making && holding->making->renewal.must_finish;
}

void making_abandon(struct cached_secret *holding)
{
    if (holding->making)
        end_making(holding->making);
}
