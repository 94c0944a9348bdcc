/*
 * Whether the instance works, and whether it should be given work. The broker tells the proxy in a
 * pulse, and the proxy's echo shows that its loop turns.
 */
#pragma once

#include <jansson.h>

#include "broker/secrets/cache.h"
#include "common/clock.h"

#define HEALTH_BEAT CLOCK_SECOND

struct broker;

struct health {
    /* Beats since the proxy last spoke. Not time, which also passes while all of us are frozen. */
    unsigned proxy_silence;
    bool is_declared; /* the supervisor has done its part of the start */
    char *session;    /* the id of the session that `serve --session` made, or NULL */
};

bool health_proxy_answers(const struct broker *broker);
/* Each gives the reason, in words that an agent may read; or NULL. */
const char *health_why_unhealthy(const struct broker *broker);
const char *health_why_unready(const struct broker *broker);

/*
 * A new list of {"name", "error"}, for the operator. Failing credentials make the instance neither
 * unhealthy nor unready, since everything else works and a restart would not mend them.
 */
json_t *health_failing_credentials(const struct broker *broker, enum secret_stage stage);

/* To be called every HEALTH_BEAT. */
void health_beat(struct broker *broker);
/* Tells the probes of a change without waiting for the next beat. */
void health_publish(struct broker *broker);
/* `session` may be NULL. */
void health_declare(struct broker *broker, const char *session);
