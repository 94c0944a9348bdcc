#include "broker/secrets/holding.h"

#include "broker/secrets/cache.h"
#include "broker/secrets/making.h"
#include "common/timer.h"
#include "policy/policy_sources.h"

/* How long after the last request a value is still renewed ahead of need. */
#define IDLE_MAX (CLOCK_SECOND * 60 * 30)
/* Inputs that fall due this close together are looked at together, as a pair of keys must be. */
#define LOOK_TOGETHER 250
/* The pause between renewals for a 401 doubles, until there has been none for REJECTION_MEMORY. */
#define REJECTION_PAUSE_MIN (CLOCK_SECOND * 60)
#define REJECTION_PAUSE_MAX (CLOCK_SECOND * 60 * 15)
#define REJECTION_MEMORY (CLOCK_SECOND * 60 * 60)
/* How long requests wait for such a renewal. They are refused after 15 seconds, so it is less. */
#define REJECTION_WAIT (10 * CLOCK_SECOND)
/* An agent can provoke any number of 401s, so those that renew nothing are logged no more often. */
#define REJECTION_LOG_INTERVAL (CLOCK_SECOND * 60)

static const struct feed *feeds_end(const struct cached_secret *holding)
{
    return holding->feeds + KIND_INPUTS_MAX;
}

void holding_complain(struct cached_secret *holding, const struct error *failure)
{
    if (span_equal(span_of(holding->complaint), span_of(failure ? failure->text : NULL)))
        return;
    log_line("credential %s: %s", holding->name, failure ? failure->text : "it works again");
    mem_free(holding->complaint);
    holding->complaint = failure ? mem_strdup(failure->text) : NULL;
}

static bool has_inputs(struct cached_secret *holding, int64_t since, int64_t now)
{
    for (struct feed *feed = holding->feeds; feed < feeds_end(holding); feed++)
        REQUIRE(feed_is_usable(feed, since, now));
    return holding->credential != NULL;
}

static bool is_looking(struct cached_secret *holding)
{
    bool is_any = false;
    for (struct feed *feed = holding->feeds; feed < feeds_end(holding); feed++)
        is_any |= feed->is_looking;
    return is_any;
}

static bool has_trouble(struct cached_secret *holding)
{
    bool has_any = holding->failures > 0;
    for (struct feed *feed = holding->feeds; feed < feeds_end(holding); feed++)
        has_any |= feed->failures > 0;
    return has_any;
}

static int64_t renewal_time(const struct cached_secret *holding)
{
    return MAX(holding->rejection.is_due ? 0 : holding->renew_at, holding->retry_at);
}

static bool is_replacing_rejected(struct cached_secret *holding, int64_t now)
{
    return holding->rejection.is_due && now < holding->rejection.at + REJECTION_WAIT &&
           (holding->making || is_looking(holding));
}

static enum holding_answer judge(struct cached_secret *holding, int64_t since, int64_t now)
{
    bool is_supplied = has_inputs(holding, since, now);
    if (is_supplied && now < holding->expires_at)
        return is_replacing_rejected(holding, now) ? HOLDING_COMING : HOLDING_READY;
    return is_looking(holding) || (is_supplied && holding->making) ? HOLDING_COMING
                                                                   : HOLDING_FAILED;
}

void holding_conceal(struct cached_secret *holding)
{
    struct held_scrubber *scrubber = &holding->keyring->scrubber;
    const struct via *via = &holding->keyring->sources.policy->network.via;

    if (!holding->kind || !holding->kind->makes_identifier)
        held_conceal(scrubber, &holding->secret, holding->credential, via);
    for (size_t i = 0; holding->kind && i < KIND_INPUTS_MAX; i++) {
        if (holding->kind->inputs[i].is_concealed)
            held_conceal(scrubber, &holding->inputs[i], holding->credential, via);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context);

static void set_timer(struct cached_secret *holding, int64_t delay)
{
    if (!holding->timer)
        holding->timer = mem_check(evtimer_new(holding->keyring->sources.loop, on_timer, holding));
    timer_set(holding->timer, delay);
}

static bool is_in_use(const struct cached_secret *holding, int64_t now)
{
    return holding->asked_at && now - holding->asked_at < IDLE_MAX;
}

/* What ends by itself needs no timer: holding_advance runs again then. */
static void plan_ahead(struct cached_secret *holding, int64_t now)
{
    int64_t next = ERRAND_FOREVER;
    if (!holding->making && !is_looking(holding) && has_inputs(holding, holding->round_at, now))
        next = renewal_time(holding);
    if (is_replacing_rejected(holding, now))
        next = holding->rejection.at + REJECTION_WAIT;
    for (struct feed *feed = holding->feeds; feed < feeds_end(holding); feed++) {
        if (feed_is_worth_a_timer(feed) && !feed->is_looking)
            next = MIN(next, feed->look_at);
    }
    if (next - now < ERRAND_FOREVER / 2 && is_in_use(holding, now) &&
        !holding->keyring->is_stopping)
        set_timer(holding, next - now);
}

static void wake_waiters(struct cached_secret *holding)
{
    while (!LIST_EMPTY(&holding->waiters)) {
        struct holding_waiter *waiter = LIST_FIRST(&holding->waiters);
        holding_unwait(waiter);
        event_active(waiter->wake, EV_TIMEOUT, 0);
    }
}

/* P1: an upstream may have kept such a secret, so it must be scrubbed before its first use. */
static bool is_made_at_once(const struct cached_secret *holding)
{
    return holding->kind && !holding->kind->issues_tokens;
}

void holding_advance(struct cached_secret *holding)
{
    if (holding->is_advancing)
        return;
    int64_t now = clock_steady();
    holding->is_advancing = true;
    if (now >= renewal_time(holding) && !holding->making && !is_looking(holding) &&
        has_inputs(holding, holding->round_at, now) && !holding->keyring->is_stopping &&
        (is_made_at_once(holding) || is_in_use(holding, now)))
        making_begin(holding);
    holding->is_advancing = false;

    enum holding_answer answer = judge(holding, holding->round_at, now);
    if (answer == HOLDING_READY && !has_trouble(holding))
        holding_complain(holding, NULL);
    if (answer != HOLDING_COMING)
        wake_waiters(holding);
    plan_ahead(holding, now);
}

static void on_looked(struct feed *feed, bool has_changed, const struct error *failure)
{
    struct cached_secret *holding = feed->owner;
    if (failure)
        holding_complain(holding, failure);
    /* What was made from a void input must not serve again while its successor is awaited. */
    if (failure && !feed->text)
        making_void_value(holding);
    if (has_changed)
        making_follow_input(holding, feed);
    holding_advance(holding);
}

/* What does not keep is fetched once for a wait, or two such would take turns for ever. */
static bool is_due(const struct feed *feed, int64_t since, int64_t by)
{
    return !feed->is_looking && by >= feed->look_at &&
           (feed->is_quick || feed_is_worth_a_timer(feed) || !feed_has_come(feed, since));
}

static bool is_look_due(struct cached_secret *holding, int64_t since, int64_t now)
{
    bool is_any = false;
    for (struct feed *feed = holding->feeds; feed < feeds_end(holding); feed++)
        is_any |= is_due(feed, since, now);
    return is_any;
}

static void look_and_advance(struct cached_secret *holding, int64_t since, int64_t now)
{
    if (is_looking(holding))
        since = MIN(since, holding->round_at);
    bool looks = is_look_due(holding, since, now) && !holding->keyring->is_stopping;
    if (looks)
        holding->round_at = since;
    holding->is_advancing = true;
    for (struct feed *feed = holding->feeds; feed < feeds_end(holding); feed++) {
        if (looks && is_due(feed, since, now + LOOK_TOGETHER))
            feed_look(feed, &holding->keyring->sources, now);
    }
    holding->is_advancing = false;
    holding_advance(holding);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct cached_secret *holding = context;
    int64_t now = clock_steady();
    if (holding->users || strcmp(holding->name, VIA_CREDENTIAL) == 0)
        look_and_advance(holding, now, now);
    else
        wake_waiters(holding);
}

enum holding_answer holding_ask(struct cached_secret *holding, int64_t since)
{
    int64_t now = clock_steady();
    bool was_idle = !is_in_use(holding, now) || !holding->users;
    holding->asked_at = now;
    if (was_idle || now >= holding->renew_at || is_look_due(holding, since, now))
        look_and_advance(holding, since, now);
    return judge(holding, since, now);
}

void holding_ask_soon(struct cached_secret *holding)
{
    holding->asked_at = clock_steady();
    set_timer(holding, 0);
}

/* NULL, or why a 401 renews nothing at present. */
static const char *why_not_renew(const struct cached_secret *holding, int64_t now)
{
    if (now < holding->retry_at)
        return "the last renewal failed, and the next is not due yet";
    if (now - holding->rejection.at < holding->rejection.pause)
        return "another 401 caused a renewal a short time ago; `postern reload` ends this pause";
    /* P1: the rejected token must stay scrubbed. */
    if (!making_has_spare_room(holding, now))
        return "too many of its earlier tokens are still valid, and must be scrubbed";
    return NULL;
}

void holding_reject(struct cached_secret *holding, uint64_t version)
{
    int64_t now = clock_steady();
    int64_t pause = holding->rejection.pause;
    int64_t elapsed = now - holding->rejection.at;

    if (!holding->kind || !holding->kind->issues_tokens || version != holding->version ||
        !holding->secret.text)
        return;
    const char *why = why_not_renew(holding, now);
    if (why && !holding->rejection.is_due && now >= holding->rejection.quiet_until) {
        log_line("credential %s: an upstream rejected its token (401), which is not renewed: %s",
                 holding->name, why);
        holding->rejection.quiet_until = now + REJECTION_LOG_INTERVAL;
    }
    if (why)
        return;
    log_line("credential %s: an upstream rejected its token (401); renewing it", holding->name);
    holding->rejection.is_due = true;
    holding->rejection.at = holding->asked_at = now;
    holding->rejection.pause = pause && elapsed < REJECTION_MEMORY
                                   ? MIN(2 * pause, REJECTION_PAUSE_MAX)
                                   : REJECTION_PAUSE_MIN;
    look_and_advance(holding, now, now);
}

void holding_wait(struct cached_secret *holding, struct holding_waiter *waiter)
{
    holding_unwait(waiter);
    LIST_INSERT_HEAD(&holding->waiters, waiter, link);
    waiter->is_listed = true;
}

void holding_unwait(struct holding_waiter *waiter)
{
    if (waiter->is_listed)
        LIST_REMOVE(waiter, link);
    waiter->is_listed = false;
}

void holding_report_late(struct cached_secret *holding)
{
    const struct feed *feed = holding->feeds;
    struct error err;
    while (feed < feeds_end(holding) && !feed->is_looking)
        feed++;
    AUTO_FREE char *source = feed < feeds_end(holding) ? source_describe(&feed->source) : NULL;
    error_format(&err, "a request is refused, since it has waited too long for %s",
                 source ?: "a new token");
    holding_complain(holding, &err);
}

void holding_bind(struct cached_secret *holding, const struct credential *credential,
                  bool vault_differs)
{
    const struct kind_driver *kind = credential ? kind_of(credential) : NULL;
    bool is_same = credential && holding->credential &&
                   type_config_equal(&holding->credential->type_config, &credential->type_config);

    for (size_t i = 0; i < KIND_INPUTS_MAX; i++) {
        struct feed *feed = &holding->feeds[i];
        feed->looked = on_looked;
        feed->owner = holding;
        is_same &= feed_bind(feed, kind ? credential_source(credential, i) : NULL,
                             kind ? kind->inputs[i] : (struct kind_input){0});
        if (vault_differs && feed->source.kind == SOURCE_VAULT)
            feed_void(feed);
        holding->inputs[i].hosts_are_current = false;
    }
    holding->secret.hosts_are_current = false;
    if (!is_same)
        making_start_over(holding);
    holding->credential = credential;
    holding->kind = kind;
    holding->retry_at = 0;
    holding->rejection.pause = holding->rejection.quiet_until = 0;
    holding->failures = 0;
}

void holding_start(struct cached_secret *holding, struct errand fetched[KIND_INPUTS_MAX])
{
    holding->is_advancing = true;
    for (size_t i = 0; fetched && i < KIND_INPUTS_MAX; i++) {
        if (fetched[i].outcome != ERRAND_PENDING)
            feed_take(&holding->feeds[i], &fetched[i]);
    }
    holding->is_advancing = false;
    /* Another kind would call out, and the HTTP client has yet to hear of the new policy. */
    if (is_made_at_once(holding))
        holding_advance(holding);
    wake_waiters(holding);
    if (holding->kind && is_in_use(holding, clock_steady()))
        set_timer(holding, 0);
}

void holding_free(struct cached_secret *holding)
{
    holding_bind(holding, NULL, false);
    making_abandon(holding);
    held_free(&holding->secret);
    for (size_t i = 0; i < KIND_INPUTS_MAX; i++)
        held_free(&holding->inputs[i]);
    timer_free(holding->timer);
    mem_free(holding->complaint);
    mem_free(holding->name);
    mem_free(holding);
}
