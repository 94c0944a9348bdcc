#include "broker/session/quota.h"

#include <inttypes.h>

#include "broker/broker.h"
#include "common/timer.h"

#define HOUR (3600 * CLOCK_SECOND)
/* No less than a `response` record of any but a terabyte's exchange. */
#define RESPONSE_SIZE 288

struct allowance {
    struct session *session;
    struct rate_limiter requests, steps, leaves, log, throttled, refusals;
    uint64_t unrecorded[REFUSAL_COUNT];
    struct event *summary; /* NULL unless some are */
};

struct allowance *allowance_new(struct session *session)
{
    struct allowance *allowance = NEW(struct allowance);
    allowance->session = session;
    return allowance;
}

static uint64_t limit_of(const struct allowance *allowance, enum limit limit)
{
    return allowance->session->broker->policy->limits.items[limit];
}

static struct rate_limiter_terms each_second(uint64_t rate, uint64_t burst)
{
    return (struct rate_limiter_terms){rate, CLOCK_SECOND, burst};
}

static bool log_has_room(struct allowance *allowance, int64_t now)
{
    uint64_t bytes = limit_of(allowance, LIMIT_AUDIT_BYTES);
    return rate_limiter_has_room(&allowance->log, (struct rate_limiter_terms){bytes, HOUR, bytes},
                                 now);
}

bool allowance_check_log(struct allowance *allowance, int64_t now, struct decision *decision)
{
    if (log_has_room(allowance, now))
        return true;
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session has caused its %" PRIu64 " bytes of audit log an hour",
                    limit_of(allowance, LIMIT_AUDIT_BYTES));
    return decision_hint(decision, "slow down, or raise limits.audit_bytes");
}

static bool check_steps(struct allowance *allowance, int64_t now, struct decision *decision)
{
    uint64_t rate =
        MAX(ALLOWANCE_STEP_RATE, ALLOWANCE_STEPS_PER_REQUEST * limit_of(allowance, LIMIT_RATE));
    if (rate_limiter_has_room(&allowance->steps, each_second(rate, ALLOWANCE_BURST_SECONDS * rate),
                              now))
        return true;
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session's scopes, paths or calls are taking too long to judge");
    return decision_hint(decision, "slow down, shorten them, or raise limits.rate");
}

bool allowance_admit(struct allowance *allowance, int64_t now, struct decision *decision)
{
    uint64_t rate = limit_of(allowance, LIMIT_RATE);
    if (rate_limiter_admit(&allowance->requests, each_second(rate, ALLOWANCE_BURST_SECONDS * rate),
                           now))
        return check_steps(allowance, now, decision) &&
               allowance_check_log(allowance, now, decision);
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session is sending more than %" PRIu64 " requests a second", rate);
    return decision_hint(decision, "slow down, or raise limits.rate");
}

bool allowance_admit_leaf(struct allowance *allowance, int64_t now, struct decision *decision)
{
    if (rate_limiter_admit(&allowance->leaves,
                           each_second(ALLOWANCE_LEAF_RATE, ALLOWANCE_LEAF_BURST), now))
        return true;
    decision_refuse(decision, REFUSAL_RATE_LIMITED,
                    "this session is connecting to more than %d new hosts a second",
                    ALLOWANCE_LEAF_RATE);
    return decision_hint(decision, "slow down");
}

static void summarise(struct allowance *allowance)
{
    struct audit *audit = allowance->session->broker->audit;
    json_auto_t *errors = mem_check(json_object());
    uint64_t total = 0;

    for (enum refusal refusal = 0; refusal < REFUSAL_COUNT; refusal++) {
        /* Two refusals can have one code. */
        const char *code = refusal_info(refusal)->code;
        uint64_t count = allowance->unrecorded[refusal];
        json_int_t sum = json_integer_value(json_object_get(errors, code)) + (json_int_t)count;
        if (count)
            json_object_set_new(errors, code, json_integer(sum));
        total += count;
        allowance->unrecorded[refusal] = 0;
    }
    records_begin(audit, "refusals", allowance->session);
    audit_number(audit, "refused", total);
    audit_json(audit, "errors", errors);
    /* Or else a session that goes on asking might never pay its debt off. */
    audit_charge(audit, NULL);
    audit_end(audit);
    timer_free(TAKE(allowance->summary));
}

static void on_summary(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    summarise(context);
}

bool allowance_admit_refusal(struct allowance *allowance, int64_t now, enum refusal refusal)
{
    bool is_throttled = refusal == REFUSAL_RATE_LIMITED;
    struct rate_limiter *pace = is_throttled ? &allowance->throttled : &allowance->refusals;
    struct rate_limiter_terms terms =
        is_throttled ? each_second(ALLOWANCE_THROTTLED_RATE, ALLOWANCE_THROTTLED_BURST)
                     : each_second(ALLOWANCE_REFUSAL_RATE, ALLOWANCE_REFUSAL_BURST);

    if (log_has_room(allowance, now) && rate_limiter_admit(pace, terms, now)) {
        allowance_charge_response(allowance);
        return true;
    }
    allowance->unrecorded[refusal < REFUSAL_COUNT ? refusal : REFUSAL_UNAVAILABLE]++;
    if (!allowance->summary) {
        struct event_base *loop = allowance->session->broker->loop;
        allowance->summary = mem_check(evtimer_new(loop, on_summary, allowance));
        timer_set(allowance->summary, CLOCK_SECOND);
    }
    return false;
}

void allowance_charge_steps(struct allowance *allowance, uint64_t steps)
{
    rate_limiter_spend(&allowance->steps, steps);
}

void allowance_charge_record(struct allowance *allowance)
{
    audit_charge(allowance->session->broker->audit, &allowance->log);
}

void allowance_charge_response(struct allowance *allowance)
{
    rate_limiter_spend(&allowance->log, RESPONSE_SIZE);
}

void allowance_free(struct allowance *allowance)
{
    if (allowance && allowance->summary)
        summarise(allowance);
    mem_free(allowance);
}
