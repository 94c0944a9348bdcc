/* The gate that holds a request, for a bounded time, until the secrets that it needs are there. */
#include "broker/authz/gates.h"
#include "broker/authz/lease.h"
#include "common/timer.h"

#define WAIT_MAX (15 * CLOCK_SECOND)

struct secret_wait {
    struct secret_waiter waiter;
    int64_t since;
};

static enum gate_answer refuse(struct decision *decision, struct secret_use use, const char *cause)
{
    decision->offending_use = use;
    decision_refuse(decision, REFUSAL_UNAVAILABLE, "the secret of credential %s %s",
                    cached_secret_name(use.secret), cause);
    decision_hint(decision, "try again later; Postern's own output tells the operator why");
    return GATE_REFUSE;
}

/* Clients often show only the message, so that has the fix. */
static enum gate_answer refuse_login(struct decision *decision, struct secret_use use)
{
    const struct source_login *login = cached_secret_login(use.secret);
    decision->offending_use = use;
    decision_refuse(decision, REFUSAL_LOGIN_EXPIRED,
                    "Postern cannot use %s, which has expired, ended or changed; run `%s` outside "
                    "the sandbox to renew it",
                    login->name, login->renew);
    decision_hint(decision, "ask the user to do that, and then send the request again");
    return GATE_REFUSE;
}

static enum gate_answer check(const struct gate_context *context, struct inflight *inflight,
                              struct decision *decision)
{
    const struct access_request *request = &inflight->request;
    struct secret_wait *wait = inflight->gate_state;
    struct secret_use via = {lease_via_secret(context->runtime, request)}, pending = {0};
    int64_t since = wait ? wait->since : clock_steady();

    /* All are requested before any is waited for, so that they are fetched side by side. */
    for (size_t i = 0; i < request->use_count + (via.secret != NULL); i++) {
        const struct secret_use *use = i < request->use_count ? &request->uses[i] : &via;
        enum secret_status status = cached_secret_request(use->secret, since);
        if (status == SECRET_FAILED && cached_secret_login(use->secret))
            return refuse_login(decision, *use);
        if (status == SECRET_FAILED)
            return refuse(decision, *use, "cannot be read from its source");
        if (status == SECRET_PENDING)
            pending = *use;
    }
    if (!pending.secret)
        return GATE_PASS;

    int64_t left = since + WAIT_MAX - clock_steady();
    if (left <= 0) {
        cached_secret_log_timeout(pending.secret);
        return refuse(decision, pending, "has not come from its source in time");
    }
    if (!wait) {
        wait = inflight->gate_state = NEW(struct secret_wait);
        *wait = (struct secret_wait){{.wake = inflight_wake_event(inflight)}, since};
    }
    cached_secret_wait(pending.secret, &wait->waiter);
    timer_set(wait->waiter.wake, left);
    return GATE_WAIT;
}

static void release(struct inflight *inflight)
{
    struct secret_wait *wait = inflight->gate_state;
    secret_waiter_cancel(&wait->waiter);
    mem_free(wait);
}

const struct gate gate_secrets = {check, release};
