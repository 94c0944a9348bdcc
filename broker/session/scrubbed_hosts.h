/*
 * P1: which responses are scrubbed for a session, and of which secrets. An upstream may have kept a
 * secret that another session sent, so every secret that the session is granted for a host is
 * scrubbed from its first request there. A host stays scrubbed when a reload removes its
 * credential.
 */
#pragma once

#include "broker/secrets/cache.h"

/* A wildcard lets an agent choose any number of hosts. Past this many, all hosts are scrubbed. */
#define SCRUBBED_HOSTS_MAX 4096

ALLOCATES struct scrubbed_hosts *scrubbed_hosts_new(struct secret_cache *secrets);
/* The proxy stops scrubbing the secrets that no other session uses. */
void scrubbed_hosts_free(struct scrubbed_hosts *scrubbed);

/* Has the proxy scrub a secret for as long as the session lives. */
void scrubbed_hosts_add_secret(struct scrubbed_hosts *scrubbed, struct cached_secret *secret);
/* For a request to a host that a credential names. */
void scrubbed_hosts_add(struct scrubbed_hosts *scrubbed, const struct policy *policy,
                        const struct agent *agent, const struct host *host);
bool scrubbed_hosts_have(const struct scrubbed_hosts *scrubbed, const struct host *host);

/* After a reload. `agent` is NULL if the policy has dropped it. */
void scrubbed_hosts_follow_policy(struct scrubbed_hosts *scrubbed, const struct agent *agent);
