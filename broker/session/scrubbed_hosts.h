/*
 * The hosts whose responses are scrubbed for a session. An upstream may have kept a secret that was
 * sent in another session, so every secret that the session is granted for a host is scrubbed from
 * its first request there. A host stays guarded when a reload takes its credential away.
 */
#pragma once

#include "common/host.h"
#include "common/table.h"

/* A wildcard lets an agent choose any number of hosts. Past this many, all are guarded. */
#define GUARDED_HOSTS_MAX 4096

struct session;

/* A zeroed struct has no hosts. */
struct guarded {
    struct table hosts; /* a host's value says whether its secrets are known for this policy */
    bool is_full;
};

/* Whether to scrub the response. `is_guarded` says that a credential names the host now. */
bool guarded_visit(struct session *session, const struct host *host, bool is_guarded);
/* After a reload. */
void guarded_outdate(struct guarded *guarded);
void guarded_free(struct guarded *guarded);
