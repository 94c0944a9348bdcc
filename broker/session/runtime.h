/* The services that sessions, authorization and the API share. No service calls those layers. */
#pragma once

#include <event2/event.h>

#include "audit/writer.h"
#include "broker/secrets/cache.h"
#include "broker/session/proxy_link.h"
#include "policy/policy.h"

struct runtime {
    struct event_base *loop;
    const struct policy *policy; /* a reload replaces it, so keep no pointer into it */
    struct secret_cache *secrets;
    struct proxy_link *proxy;
    struct audit *audit;
    uint64_t audit_failures; /* how many commits have failed */
};

/*
 * P6: writes the audit records that are queued. If that fails they are lost, and the caller must
 * refuse whatever they allow. Any code may commit at any time, so a caller that queues a record
 * and acts on it later must check that `audit_failures` has not changed in between.
 */
static inline bool runtime_commit(struct runtime *runtime)
{
    bool is_written = audit_flush(runtime->audit);
    runtime->audit_failures += !is_written;
    return is_written;
}

/* Commits the record of a grant, which must not take effect if this fails. */
MUST_USE static inline bool runtime_commit_grant(struct runtime *runtime, struct error *err)
{
    return runtime_commit(runtime) ||
           FAIL(err, "the audit log cannot be written, and nothing is granted unrecorded");
}
