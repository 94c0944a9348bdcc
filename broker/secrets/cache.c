/*
 * The cache's state machine. An entry has inputs, which are fetched from their sources, and one
 * value, which goes into leases. A secret with `from` has one input, and that is its value. A
 * short-lived token is made from the inputs by a refresh (types/refresh.h).
 *
 * Each event (a request, the timer, a load, a 401, the end of a fetch or of a refresh) only updates
 * the entry's times. Then these steps follow, in fetch_and_advance() and advance():
 *
 *     an input is due                          ->  fetch it
 *     the inputs are valid, the value is due   ->  take the value from an input, or refresh it
 *     a request can be answered                ->  wake the waiters
 *     anything will fall due                   ->  set the timer
 *
 * Nothing slow is fetched until a request needs it. Fetches and refreshes end from the loop, so no
 * function here is re-entered. Times are on the steady clock.
 */
#include "broker/secrets/cache_private.h"
#include "common/timer.h"

/* How long after the last request a value is still refreshed ahead of need. */
#define IDLE_MAX (CLOCK_SECOND * 60 * 30)
/* Inputs that fall due this close together are fetched together, as a pair of keys must be. */
#define FETCH_TOGETHER 250
/* A request waits up to this long for a new read of a file or entry that is older than this. */
#define LOCAL_WAIT 500
#define BACK_OFF_MAX (30 * CLOCK_SECOND)

struct cached_input {
    struct cached_secret *entry;
    const struct source *source; /* NULL if the credential has no such input */
    struct secret *value;        /* NULL if it is unknown, void or rightly absent */
    struct async_op fetch;
    int64_t fetched_at;                 /* 0 unless the last fetch succeeded */
    int64_t due_at, valid_until, grace; /* see struct lifetime */
    int64_t awaited_until; /* requests wait for the running fetch, though `value` is valid */
    unsigned failures;     /* in a row */
};

struct cached_secret {
    struct secret_cache *cache;
    char *name;
    struct secret_spec spec; /* zeroed while the policy has no use for the secret */
    struct cached_input inputs[CREDENTIAL_INPUTS_MAX];

    struct secret_history history;                      /* its current item is the value */
    struct secret *value_inputs[CREDENTIAL_INPUTS_MAX]; /* the inputs that it was taken from */
    bool has_value;   /* of the present settings, though it may have expired */
    bool is_scrubbed; /* the proxy has been told of this value and these hosts */
    int64_t due_at, valid_until;
    unsigned failures; /* to get a new value, in a row */
    int64_t retry_at;
    struct refresh refresh;

    size_t sessions;      /* live ones that have used the secret */
    int64_t requested_at; /* 0 if never */
    int64_t needed_since; /* for the requests that the latest fetches were started for */
    LIST_HEAD(, secret_waiter) waiters;
    struct event *timer;
    char *last_failure;        /* as it was logged */
    uint64_t rejected_version; /* of a login: the last one whose 401 was logged */
};

#define FOR_EACH_INPUT(input, entry)                                                       \
    for (__auto_type input = &(entry)->inputs[0]; /* NOLINT(bugprone-macro-parentheses) */ \
         (input) < (entry)->inputs + CREDENTIAL_INPUTS_MAX; (input)++)

static void advance(struct cached_secret *entry);

/* The state */

static size_t index_of(const struct cached_input *input)
{
    return (size_t)(input - input->entry->inputs);
}

static const struct input_rules *rules_of(const struct cached_input *input)
{
    return &input->entry->spec.type->inputs[index_of(input)];
}

static bool is_local(const struct cached_input *input)
{
    return source_is_local(input->entry->cache->sources->policy, input->source);
}

static bool is_being_fetched(const struct cached_input *input)
{
    return input->fetch.status == ASYNC_RUNNING;
}

static bool is_fetching(const struct cached_secret *entry)
{
    bool is_any = false;
    FOR_EACH_INPUT (input, entry)
        is_any |= is_being_fetched(input);
    return is_any;
}

static bool is_refreshing(const struct cached_secret *entry)
{
    return entry->refresh.op.status == ASYNC_RUNNING;
}

static bool has_failing_input(const struct cached_secret *entry)
{
    bool has_any = false;
    FOR_EACH_INPUT (input, entry)
        has_any |= input->failures > 0;
    return has_any;
}

static bool is_in_use(const struct cached_secret *entry, int64_t now)
{
    return entry->requested_at && now - entry->requested_at < IDLE_MAX;
}

static bool was_fetched_since(const struct cached_input *input, int64_t since)
{
    return input->fetched_at && input->fetched_at >= since;
}

/* An input that was fetched for a waiting request serves that request, however long it waits. */
static bool has_inputs(const struct cached_secret *entry, int64_t since, int64_t now)
{
    FOR_EACH_INPUT (input, entry)
        REQUIRE(!input->source || now < input->valid_until || was_fetched_since(input, since));
    return entry->spec.type != NULL;
}

/* Until when requests wait for a newer value, though the current one is valid. */
static int64_t awaited_until(const struct cached_secret *entry)
{
    bool is_busy = is_refreshing(entry) || is_fetching(entry);
    int64_t until = is_busy ? refresh_awaited_until(&entry->refresh) : 0;
    FOR_EACH_INPUT (input, entry)
        until = MAX(until, is_being_fetched(input) ? input->awaited_until : 0);
    return until;
}

static enum secret_status status_of(const struct cached_secret *entry, int64_t since, int64_t now)
{
    /* P7: a value is not used once it, or any input that it was made from, has expired. */
    bool inputs_are_valid = has_inputs(entry, since, now);
    if (inputs_are_valid && now < entry->valid_until)
        return now < awaited_until(entry) ? SECRET_PENDING : SECRET_READY;
    return is_fetching(entry) || (inputs_are_valid && is_refreshing(entry)) ? SECRET_PENDING
                                                                            : SECRET_FAILED;
}

/* Logs each cause once, and the recovery, for which `failure` is NULL. */
static void log_failure(struct cached_secret *entry, const struct error *failure)
{
    if (span_equal(span_of(entry->last_failure), span_of(failure ? failure->text : NULL)))
        return;
    log_line("credential %s: %s", entry->name, failure ? failure->text : "it works again");
    mem_free(entry->last_failure);
    entry->last_failure = failure ? mem_strdup(failure->text) : NULL;
}

static int64_t back_off(unsigned failures)
{
    return MIN(CLOCK_SECOND << MIN(failures - 1, 10U), BACK_OFF_MAX);
}

/* The value */

/* P1: the proxy learns a value, and the hosts that may echo it, before any lease carries it. */
static void scrub_value(struct cached_secret *entry)
{
    const struct credential *credential = entry->spec.credential;
    AUTO_BUF struct buf hosts = {0};

    buf_add_byte(&hosts, ' ');
    if (entry->spec.via) {
        host_format_authority(&hosts, &entry->spec.via->host, 0);
        buf_add_byte(&hosts, ' ');
    }
    for (size_t i = 0; credential && i < credential->hosts.items[VERDICT_ALLOW].count; i++) {
        host_pattern_format(&hosts, &credential->hosts.items[VERDICT_ALLOW].rules[i]->host, 0);
        buf_add_byte(&hosts, ' ');
    }
    secret_history_scrub(&entry->history, buf_text(&hosts));
    entry->is_scrubbed = true;
}

static void void_value(struct cached_secret *entry)
{
    entry->due_at = entry->valid_until = 0;
}

static void fail_value(struct cached_secret *entry, const struct error *err, int64_t retry_after)
{
    entry->failures++;
    entry->retry_at = clock_steady() + MAX(back_off(entry->failures), retry_after);
    log_failure(entry, err);
}

/* `token_lifetime` is 0 for a value that is no token. */
static bool set_value(struct cached_secret *entry, struct secret *value, struct lifetime lifetime,
                      int64_t token_lifetime)
{
    int64_t now = clock_steady();
    struct error err;

    if (!secret_history_add(&entry->history, value, token_lifetime ? now + token_lifetime : 0, now,
                            &err)) {
        fail_value(entry, &err, 0);
        return false;
    }
    entry->has_value = true;
    entry->is_scrubbed = false;
    if (entry->sessions)
        scrub_value(entry);
    entry->due_at = now + lifetime.fresh;
    entry->valid_until = now + lifetime.valid;
    entry->failures = 0;
    return true;
}

static void copy_inputs(const struct cached_secret *entry, struct secret **copies)
{
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        secret_unref(copies[i]);
        copies[i] = secret_ref(entry->inputs[i].value);
    }
}

/* The inputs are kept with the value, so that a lease never mixes the halves of two key pairs. */
static void take_value_from_inputs(struct cached_secret *entry)
{
    struct secret *value = entry->inputs[entry->spec.type->value_input].value;
    if (set_value(entry, value, (struct lifetime){LIFETIME_FOREVER, LIFETIME_FOREVER}, 0))
        copy_inputs(entry, entry->value_inputs);
}

/* A changed input makes the value due, unless it is only the rotation of a refresh token. */
static void follow_input(struct cached_secret *entry, const struct cached_input *input)
{
    const void *state = entry->refresh.is_obsolete ? NULL : entry->refresh.state;

    entry->retry_at = 0;
    if (!rules_of(input)->is_same_grant)
        entry->due_at = 0;
    else if (!rules_of(input)->is_same_grant(state, input->value))
        void_value(entry);
}

static void take_refreshed(struct cached_secret *entry, struct refresh *refresh)
{
    struct async_op *op = &refresh->op;

    if (op->status == ASYNC_OK)
        set_value(entry, op->value, op->lifetime, refresh->token_lifetime);
    else
        fail_value(entry, &op->err, refresh->retry_after);
    async_clear(op);
    /* An input may have changed while the provider was being asked. */
    FOR_EACH_INPUT (input, entry) {
        AUTO_SECRET struct secret *used = TAKE(refresh->inputs[index_of(input)]);
        if (!secret_equal(used, input->value))
            follow_input(entry, input);
    }
}

static void on_refreshed(void *context)
{
    struct cached_secret *entry = context;
    if (entry->refresh.is_obsolete)
        refresh_stop(&entry->refresh);
    else
        take_refreshed(entry, &entry->refresh);
    entry->refresh.is_rejected = false;
    advance(entry);
}

/* The inputs */

static void void_input(struct cached_input *input)
{
    secret_unref(TAKE(input->value));
    input->fetched_at = input->valid_until = input->grace = 0;
}

static bool keep_input(struct cached_input *input, const struct async_op *op, int64_t now,
                       struct error *err)
{
    struct lifetime lifetime =
        op->value ? op->lifetime : (struct lifetime){SOURCE_LOCAL_FRESH, LIFETIME_FOREVER};

    if (!secret_equal(op->value, input->value)) {
        struct secret *value = op->value ? secret_lock(op->value, err) : NULL;
        TRY(value || !op->value);
        secret_unref(input->value);
        input->value = value;
        follow_input(input->entry, input);
    }
    input->fetched_at = now;
    input->due_at = now + lifetime.fresh;
    input->valid_until = now + lifetime.valid;
    input->grace = lifetime.grace;
    input->failures = 0;
    return true;
}

static void take_fetched(struct cached_input *input, struct async_op *op)
{
    int64_t now = clock_steady();
    if (input_is_acceptable(rules_of(input), input->source, op->status) &&
        keep_input(input, op, now, &op->err))
        return;

    /* P7: after a refusal, neither the last input nor a value that was made from it serves. */
    if (op->status != ASYNC_FAILED)
        void_input(input);
    if (!input->value)
        void_value(input->entry);
    input->failures++;
    input->fetched_at = 0;
    input->due_at = now + (is_local(input) ? SOURCE_LOCAL_FRESH : back_off(input->failures));
    log_failure(input->entry, &op->err);
}

static void on_fetched(void *context)
{
    struct cached_input *input = context;
    take_fetched(input, &input->fetch);
    async_clear(&input->fetch);
    advance(input->entry);
}

static void start_fetch(struct cached_input *input, int64_t now)
{
    struct sources *sources = input->entry->cache->sources;

    if (input->grace && now < input->valid_until)
        input->valid_until = now + input->grace;
    input->grace = 0;
    /*
     * A file is read only for a request. Under steady load that delays nobody. After a pause the
     * file may have changed long ago, so the request waits, but briefly: the read may hang.
     */
    bool is_stale = !source_is_external(input->source) && !input->failures &&
                    now - input->fetched_at > LOCAL_WAIT;
    input->awaited_until = is_stale ? now + LOCAL_WAIT : 0;
    source_refetch(sources, input->source, rules_of(input)->use,
                   async_begin(&input->fetch, sources->loop, on_fetched, input));
}

/* A slow source whose value keeps for a while is fetched by a timer, so that no request waits. */
static bool is_prefetched(const struct cached_input *input)
{
    return input->source &&
           (input->source->kind == SOURCE_VAULT || input->source->cache >= CLOCK_SECOND);
}

/*
 * An uncached command runs only once for a waiting request. Otherwise a request that needs two of
 * them would run each in turn and never finish.
 */
static bool is_due(const struct cached_input *input, int64_t since, int64_t by)
{
    return input->source && !is_being_fetched(input) && by >= input->due_at &&
           (is_local(input) || is_prefetched(input) || !was_fetched_since(input, since));
}

static bool has_due_input(const struct cached_secret *entry, int64_t since, int64_t now)
{
    bool has_any = false;
    FOR_EACH_INPUT (input, entry)
        has_any |= is_due(input, since, now);
    return has_any;
}

/* The next step */

static void wake_waiters(struct cached_secret *entry)
{
    for (struct secret_waiter *waiter; (waiter = LIST_FIRST(&entry->waiters));) {
        secret_waiter_cancel(waiter);
        event_active(waiter->wake, EV_TIMEOUT, 0);
    }
}

/* When a new value may be made, or LIFETIME_FOREVER while something else must end first. */
static int64_t next_value_at(const struct cached_secret *entry, int64_t now)
{
    if (is_refreshing(entry) || is_fetching(entry) || !has_inputs(entry, entry->needed_since, now))
        return LIFETIME_FOREVER;
    return MAX(entry->refresh.is_rejected ? 0 : entry->due_at, entry->retry_at);
}

static void set_timer(struct cached_secret *entry, int64_t now)
{
    int64_t next = now < awaited_until(entry) ? awaited_until(entry) : next_value_at(entry, now);
    FOR_EACH_INPUT (input, entry) {
        if (is_prefetched(input) && !is_being_fetched(input))
            next = MIN(next, input->due_at);
    }
    if (next < LIFETIME_FOREVER / 2 && is_in_use(entry, now) && !entry->cache->is_stopping)
        timer_set(entry->timer, next - now);
}

static void advance(struct cached_secret *entry)
{
    int64_t now = clock_steady();

    if (now >= next_value_at(entry, now) && !entry->cache->is_stopping) {
        /* P1: an upstream may have kept a static secret, so it is scrubbed before its first use. */
        if (!entry->spec.type->refresh) {
            take_value_from_inputs(entry);
        } else if (is_in_use(entry, now)) {
            copy_inputs(entry, entry->refresh.inputs);
            refresh_start(&entry->refresh, &entry->spec, on_refreshed, entry);
        }
    }
    enum secret_status status = status_of(entry, entry->needed_since, now);
    if (status == SECRET_READY && !cached_secret_failure(entry, SECRET_STAGE_REFRESH))
        log_failure(entry, NULL);
    if (status != SECRET_PENDING)
        wake_waiters(entry);
    set_timer(entry, now);
}

static void fetch_and_advance(struct cached_secret *entry, int64_t since, int64_t now)
{
    if (is_fetching(entry))
        since = MIN(since, entry->needed_since);
    if (has_due_input(entry, since, now) && !entry->cache->is_stopping) {
        entry->needed_since = since;
        FOR_EACH_INPUT (input, entry) {
            if (is_due(input, since, now + FETCH_TOGETHER))
                start_fetch(input, now);
        }
    }
    advance(entry);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct cached_secret *entry = context;
    int64_t now = clock_steady();
    /* The broker's own calls need the company proxy's password, with or without sessions. */
    if (entry->sessions || entry->spec.via)
        fetch_and_advance(entry, now, now);
    else
        wake_waiters(entry);
}

/* For requests */

struct cached_secret *secret_cache_get(struct secret_cache *cache, const char *name)
{
    struct cached_secret *entry = table_get(&cache->entries, span_of(name));
    if (entry)
        return entry;
    entry = NEW(struct cached_secret);
    *entry = (struct cached_secret){cache, mem_strdup(name), .history = {&cache->scrub}};
    entry->refresh = (struct refresh){cache->sources, entry->name};
    entry->timer = mem_check(evtimer_new(cache->sources->loop, on_timer, entry));
    FOR_EACH_INPUT (input, entry)
        input->entry = entry;
    table_put(&cache->entries, span_of(name), entry);
    return entry;
}

struct cached_secret *secret_cache_via(struct secret_cache *cache)
{
    return secret_cache_get(cache, VIA_CREDENTIAL);
}

const char *cached_secret_name(const struct cached_secret *entry)
{
    return entry->name;
}

const struct credential *cached_secret_credential(const struct cached_secret *entry)
{
    return entry->spec.credential;
}

const struct source_login *cached_secret_login(const struct cached_secret *entry)
{
    const struct source *source = entry->inputs[0].source;
    return source && source->login.name ? &source->login : NULL;
}

enum secret_status cached_secret_request(struct cached_secret *entry, int64_t since)
{
    int64_t now = clock_steady();
    bool was_idle = !is_in_use(entry, now) || !entry->sessions;

    entry->requested_at = now;
    if (was_idle || now >= entry->due_at || has_due_input(entry, since, now))
        fetch_and_advance(entry, since, now);
    return status_of(entry, since, now);
}

void cached_secret_wait(struct cached_secret *entry, struct secret_waiter *waiter)
{
    secret_waiter_cancel(waiter);
    LIST_INSERT_HEAD(&entry->waiters, waiter, link);
    waiter->is_listed = true;
}

void secret_waiter_cancel(struct secret_waiter *waiter)
{
    if (waiter->is_listed)
        LIST_REMOVE(waiter, link);
    waiter->is_listed = false;
}

void cached_secret_log_timeout(struct cached_secret *entry)
{
    AUTO_FREE char *source = NULL;
    struct error err;

    FOR_EACH_INPUT (input, entry) {
        if (is_being_fetched(input) && !source)
            source = source_describe(input->source);
    }
    error_format(&err, "a request is refused, since it has waited too long for %s",
                 source ?: "a new token");
    log_failure(entry, &err);
}

void cached_secret_use(struct cached_secret *entry, struct table *used)
{
    if (!table_get(used, span_of(entry->name))) {
        table_put(used, span_of(entry->name), entry);
        entry->sessions++;
    }
    if (!entry->is_scrubbed)
        scrub_value(entry);
}

void secret_cache_leave(struct table *used)
{
    struct table_cursor cursor = {0};
    for (struct cached_secret *entry; (entry = table_next(used, &cursor));) {
        if (--entry->sessions == 0) {
            secret_history_unscrub(&entry->history, clock_steady());
            entry->is_scrubbed = false;
        }
    }
    table_free(used, NULL);
}

uint64_t cached_secret_lease(struct cached_secret *entry, const struct auth_slot *slot,
                             struct auth *auth)
{
    struct history_item *current = &entry->history.current;
    struct secret_value value = {current->value, current->scrub_id, entry->value_inputs};

    /* P1: no value leaves unless the proxy has been told to scrub it. */
    if (!entry->has_value || !entry->is_scrubbed ||
        !entry->spec.type->apply(&entry->spec, &value, slot, auth))
        return 0;
    current->leases++;
    return current->version;
}

void cached_secret_release(struct cached_secret *entry, uint64_t version)
{
    secret_history_release(&entry->history, version);
}

void cached_secret_reject(struct cached_secret *entry, uint64_t version)
{
    const struct source_login *login = cached_secret_login(entry);
    int64_t now = clock_steady();
    struct error err;

    /* Only the user can renew a login. An agent can provoke a 401, so this is said once. */
    if (login && version == entry->history.current.version && version != entry->rejected_version) {
        entry->rejected_version = version;
        source_fail_login(login, "was answered with 401 and may have expired", &err);
        log_line("credential %s: %s", entry->name, err.text);
    }
    if (entry->has_value && entry->spec.type->refresh &&
        version == entry->history.current.version &&
        refresh_take_rejection(&entry->refresh, now < entry->retry_at,
                               secret_history_has_spare_room(&entry->history, now), now)) {
        entry->requested_at = now;
        fetch_and_advance(entry, now, now);
    }
}

void secret_cache_announce(const struct secret_cache *cache)
{
    struct table_cursor cursor = {0};
    for (const struct cached_secret *entry; (entry = table_next(&cache->entries, &cursor));)
        secret_history_announce(&entry->history);
}

/* For cache_load.c */

static void forget_value(struct cached_secret *entry)
{
    secret_history_retire(&entry->history, clock_steady());
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
        secret_unref(TAKE(entry->value_inputs[i]));
    entry->has_value = false;
    void_value(entry);
}

void cached_secret_configure(struct cached_secret *entry, const struct secret_spec *spec,
                             bool vault_has_changed)
{
    const struct secret_spec last = entry->spec;
    entry->spec = spec ? *spec : (struct secret_spec){0};
    bool is_same_type = last.type == entry->spec.type;
    bool is_same = is_same_type &&
                   (!last.credential || type_config_equal(&last.credential->type_config,
                                                          &entry->spec.credential->type_config));

    FOR_EACH_INPUT (input, entry) {
        const struct source *source = entry->spec.inputs[index_of(input)];
        bool is_same_source =
            source && input->source ? source_equal(source, input->source) : source == input->source;
        if (!is_same_type || !is_same_source ||
            (vault_has_changed && source && source->kind == SOURCE_VAULT))
            void_input(input);
        is_same &= is_same_source;
        async_clear(&input->fetch);
        input->source = source;
        input->fetched_at = input->due_at = input->failures = 0;
    }
    if (!is_same)
        forget_value(entry);
    refresh_configure(&entry->refresh, !is_same);
    entry->is_scrubbed = false; /* the credential may have more hosts */
    entry->retry_at = entry->failures = 0;
    wake_waiters(entry);
}

static void take_results(struct cached_secret *entry, struct async_op *results)
{
    FOR_EACH_INPUT (input, entry) {
        if (results[index_of(input)].status != ASYNC_IDLE)
            take_fetched(input, &results[index_of(input)]);
    }
    /* A token is refreshed from the timer, which first fetches the inputs that are not local. */
    if (!entry->spec.type->refresh)
        advance(entry);
    wake_waiters(entry);
    if (is_in_use(entry, clock_steady()))
        timer_set(entry->timer, 0);
}

void cached_secret_take_load(struct cached_secret *entry, struct async_op *results, bool may_wait)
{
    if (may_wait && !entry->sessions && !entry->requested_at) {
        FOR_EACH_INPUT (input, entry)
            void_input(input);
        void_value(entry);
    } else {
        take_results(entry, results);
    }
}

void cached_secret_take_retry(struct cached_secret *entry, struct async_op *results,
                              const struct error *failure)
{
    /* A file that has gone missing still serves for a while, so a failed retry voids nothing. */
    if (!failure)
        take_results(entry, results);
    if (failure ? has_failing_input(entry) : !cached_secret_failure(entry, SECRET_STAGE_REFRESH))
        log_failure(entry, failure);
}

struct secret *cached_secret_prefetch(struct cached_secret *entry)
{
    entry->requested_at = clock_steady();
    timer_set(entry->timer, 0);
    return entry->history.current.value;
}

const char *cached_secret_failure(const struct cached_secret *entry, enum secret_stage stage)
{
    bool has_failed =
        has_failing_input(entry) || (stage == SECRET_STAGE_REFRESH && entry->failures);
    return has_failed ? entry->last_failure : NULL;
}

/* A command may ask the user for approval, so it waits for a request. */
bool cached_secret_can_retry(const struct cached_secret *entry)
{
    FOR_EACH_INPUT (input, entry)
        REQUIRE(!is_being_fetched(input) && (!input->failures || is_local(input)));
    return has_failing_input(entry);
}

struct refresh *cached_secret_refresh(struct cached_secret *entry)
{
    return &entry->refresh;
}

void cached_secret_free(struct cached_secret *entry)
{
    refresh_stop(&entry->refresh);
    FOR_EACH_INPUT (input, entry) {
        async_clear(&input->fetch);
        secret_unref(input->value);
        secret_unref(entry->value_inputs[index_of(input)]);
    }
    secret_history_free(&entry->history);
    timer_free(entry->timer);
    mem_free(entry->last_failure);
    mem_free(entry->name);
    mem_free(entry);
}
