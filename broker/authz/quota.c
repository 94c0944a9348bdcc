#include "broker/authz/quota.h"

#include <inttypes.h>

#include "common/timer.h"

#define HOUR (3600 * CLOCK_SECOND)
/* At least the size of the `response` record of any exchange below a terabyte. */
#define RESPONSE_SIZE 288
/* Requests that stay within these are limited by limits.rate alone. */
#define FREE_STEPS_PER_REQUEST 1000

struct quota {
    struct runtime *runtime;
    struct session *session;
    struct rate_limiter requests, steps, leaves, throttled, refusals;
    uint64_t unrecorded[REFUSAL_COUNT];
    struct event *summary; /* NULL unless some refusals are unrecorded */
};

struct quota *quota_new(struct runtime *runtime, struct session *session)
{
    struct quota *quota = NEW(struct quota);
    quota->runtime = runtime;
    quota->session = session;
    return quota;
}

static uint64_t limit_of(const struct quota *quota, enum limit limit)
{
    return quota->runtime->policy->limits.items[limit];
}

static struct rate_limiter_terms each_second(uint64_t rate, uint64_t burst)
{
    return (struct rate_limiter_terms){rate, CLOCK_SECOND, burst};
}

static bool log_has_room(struct quota *quota, int64_t now)
{
    uint64_t bytes = limit_of(quota, LIMIT_AUDIT_BYTES);
    return rate_limiter_has_room(&quota->session->log_bytes,
                                 (struct rate_limiter_terms){bytes, HOUR, bytes}, now);
}

bool quota_check_log(struct quota *quota, int64_t now, struct decision *decision)
{
    if (log_has_room(quota, now))
        return true;
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session has caused its %" PRIu64 " bytes of audit log an hour",
                    limit_of(quota, LIMIT_AUDIT_BYTES));
    return decision_hint(decision, "slow down, or raise limits.audit_bytes");
}

static bool check_steps(struct quota *quota, int64_t now, struct decision *decision)
{
    uint64_t rate = MAX(QUOTA_STEP_RATE, QUOTA_STEPS_PER_REQUEST * limit_of(quota, LIMIT_RATE));
    if (rate_limiter_has_room(&quota->steps, each_second(rate, QUOTA_BURST_SECONDS * rate), now))
        return true;
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session's scopes, paths or calls are taking too long to judge");
    return decision_hint(decision, "slow down, shorten them, or raise limits.rate");
}

bool quota_admit(struct quota *quota, int64_t now, struct decision *decision)
{
    uint64_t rate = limit_of(quota, LIMIT_RATE);
    if (rate_limiter_admit(&quota->requests, each_second(rate, QUOTA_BURST_SECONDS * rate), now))
        return check_steps(quota, now, decision) && quota_check_log(quota, now, decision);
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session is sending more than %" PRIu64 " requests a second", rate);
    return decision_hint(decision, "slow down, or raise limits.rate");
}

bool quota_admit_leaf(struct quota *quota, int64_t now, struct decision *decision)
{
    if (rate_limiter_admit(&quota->leaves, each_second(QUOTA_LEAF_RATE, QUOTA_LEAF_BURST), now))
        return true;
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session is connecting to more than %d new hosts a second",
                    QUOTA_LEAF_RATE);
    return decision_hint(decision, "slow down");
}

static void record_summary(struct quota *quota)
{
    struct audit *audit = quota->runtime->audit;
    json_auto_t *errors = mem_check(json_object());
    uint64_t total = 0;

    for (enum refusal refusal = 0; refusal < REFUSAL_COUNT; refusal++) {
        /* Two refusals can have one code. */
        const char *code = refusal_info(refusal)->code;
        uint64_t count = quota->unrecorded[refusal];
        json_int_t sum = json_integer_value(json_object_get(errors, code)) + (json_int_t)count;
        if (count)
            json_object_set_new(errors, code, json_integer(sum));
        total += count;
        quota->unrecorded[refusal] = 0;
    }
    audit_begin(audit, quota->session ? "refusals" : "strangers");
    if (quota->session)
        session_add_to_record(quota->session, audit);
    audit_number(audit, "refused", total);
    if (quota->session)
        audit_json(audit, "errors", errors);
    /* This record is free, or a session that goes on asking might never pay off its debt. */
    audit_charge(audit, NULL);
    audit_end(audit);
    timer_free(TAKE(quota->summary));
}

static void on_summary(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    record_summary(context);
}

static bool has_room_for_refusal(struct quota *quota, int64_t now, enum refusal refusal)
{
    REQUIRE(!quota->session || log_has_room(quota, now));
    if (!quota->session || refusal == REFUSAL_RATE_LIMITED)
        return rate_limiter_admit(&quota->throttled,
                                  each_second(QUOTA_THROTTLED_RATE, QUOTA_THROTTLED_BURST), now);
    return rate_limiter_admit(&quota->refusals,
                              each_second(QUOTA_REFUSAL_RATE, QUOTA_REFUSAL_BURST), now);
}

bool quota_admit_refusal(struct quota *quota, int64_t now, enum refusal refusal)
{
    if (has_room_for_refusal(quota, now, refusal)) {
        quota_charge_response(quota);
        return true;
    }
    quota->unrecorded[refusal]++;
    if (!quota->summary) {
        quota->summary = mem_check(evtimer_new(quota->runtime->loop, on_summary, quota));
        timer_set(quota->summary, CLOCK_SECOND);
    }
    return false;
}

void quota_charge_steps(struct quota *quota, uint64_t steps)
{
    rate_limiter_spend(&quota->steps, steps);
}

void quota_charge_budget(struct quota *quota, const struct match_budget *budget)
{
    int64_t spent = REQUEST_STEPS_MAX - budget->steps_left;
    quota_charge_steps(quota, (uint64_t)MAX(spent - FREE_STEPS_PER_REQUEST, 0));
}

void quota_charge_response(struct quota *quota)
{
    if (quota->session)
        rate_limiter_spend(&quota->session->log_bytes, RESPONSE_SIZE);
}

void quota_free(struct quota *quota)
{
    if (quota && quota->summary)
        record_summary(quota);
    mem_free(quota);
}
