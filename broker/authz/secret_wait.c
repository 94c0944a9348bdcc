#include "broker/authz/secret_wait.h"

#include "broker/broker.h"
#include "common/timer.h"

#define TIMEOUT (15 * CLOCK_SECOND)

struct wait {
    struct broker *broker;
    struct inflight *inflight;
    struct secret_waiter waiter;
    int64_t deadline;
};

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct wait *wait = context;
    gates_resume(wait->broker, wait->inflight);
}

/* False once it has waited long enough. */
static bool hold(struct broker *broker, struct inflight *inflight, struct cached_secret *holding,
                 int64_t since)
{
    int64_t now = clock_steady();
    if (!inflight->wait) {
        struct wait *fresh = inflight->wait = NEW(struct wait);
        *fresh = (struct wait){broker, inflight, .deadline = since + TIMEOUT};
        fresh->waiter.wake = mem_check(evtimer_new(broker->loop, on_wake, fresh));
    }
    struct wait *wait = inflight->wait;
    REQUIRE(now < wait->deadline);
    cached_secret_wait(holding, &wait->waiter);
    timer_set(wait->waiter.wake, wait->deadline - now);
    return true;
}

static void release(struct broker *broker, struct inflight *inflight)
{
    (void)broker;
    struct wait *wait = inflight->wait;
    secret_waiter_cancel(&wait->waiter);
    timer_free(wait->waiter.wake);
    mem_free(wait);
}

static bool needs_via_password(const struct policy *policy, const struct target *target)
{
    return policy->network.via.user && !policy_pin(policy, &target->host, target->port) &&
           via_carries(&policy->network.via, &target->host);
}

static enum gate_answer refuse(struct decision *decision, struct use use, const char *why)
{
    decision->culprit = use;
    decision_refuse(decision, REFUSAL_UNAVAILABLE, "the secret of credential %s %s",
                    cached_secret_name(use.holding), why);
    decision_hint(decision, "try again later; Postern's own output tells the operator why");
    return GATE_REFUSE;
}

static enum gate_answer check(struct broker *broker, struct inflight *inflight,
                              struct decision *decision)
{
    size_t count =
        inflight->use_count + needs_via_password(broker->policy, &inflight->request.target);
    const struct wait *wait = inflight->wait;
    int64_t since = wait ? wait->deadline - TIMEOUT : clock_steady();
    struct use coming = {0};

    /* All are asked for before any is waited for, so that they come side by side. */
    for (size_t i = 0; i < count; i++) {
        struct use use = i < inflight->use_count ? inflight->uses[i]
                                                 : (struct use){secret_cache_via(broker->keyring)};
        enum secret_status answer = cached_secret_request(use.holding, since);
        if (answer == SECRET_FAILED)
            return refuse(decision, use, "cannot be had from its source");
        if (answer == SECRET_PENDING)
            coming = use;
    }
    if (!coming.holding)
        return GATE_PASS;
    if (hold(broker, inflight, coming.holding, since))
        return GATE_HOLD;
    cached_secret_log_timeout(coming.holding);
    return refuse(decision, coming, "has not come from its source in time");
}

const struct gate gate_secrets = {check, release};
