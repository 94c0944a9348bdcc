/*
 * One instance's broker: all that it holds, and the turn of its loop. In each turn messages are
 * handled, the audit log is written, and only then do leases go to the proxy.
 */
#pragma once

#include "audit/writer.h"
#include "broker/authz/inflight.h"
#include "broker/drain.h"
#include "broker/health.h"
#include "broker/proxy_link.h"
#include "broker/run.h"
#include "broker/secrets/cache.h"
#include "broker/session/records.h"
#include "broker/session/session.h"
#include "broker/session/tokens.h"
#include "certs/ca.h"
#include "common/file.h"
#include "ipc/port.h"

/* What the supervisor asks for. The broker borrows the texts for as long as it lives. */
struct broker_options {
    const char *mode, *instance, *state, *config;
    const char *listen; /* NULL for the policy's, or else the default */
    const char *probes; /* ADDRESS:PORT, or NULL for none */

    /* For `postern run`, where `config` may be NULL. */
    json_t *run; /* the document of policy/file/run_policy.h; NULL under `serve` */
    const char *proxy, *mount_at;
    const char *dir; /* the session's directory, if it is not to be in the instance's */

    /* For `serve`. */
    const char *agent; /* of --session, or NULL */
    bool is_restart;   /* it takes over from a broker, or a `serve`, whose agents are at work */
    int snapshot_fd;   /* see snapshot.h; 0 for none */
};

struct broker {
    struct event_base *loop;
    struct broker_options options;
    int64_t started_at;

    /* These change together, at a reload. */
    struct policy *policy;
    struct file_stamp policy_stamp; /* of its file, from before that was read */
    struct secret_cache *keyring;
    struct buf trust, roots; /* PEM: network.trust, and the system's */

    char *first_listen, *first_console, *first_handouts; /* as the policy had them at the start */
    json_t *registries;     /* what package clients said at the start of `serve` */
    json_t *chosen_sources; /* see struct load_terms */

    struct ca *ca;
    char *kept; /* the directory for what survives a restart; NULL in a run, which keeps nothing */
    struct broker_run run;

    struct sessions sessions;
    struct tokens tokens;
    struct ledger ledger;
    struct approvals approvals;
    struct opa opa;

    struct audit *audit;
    struct strangers strangers;
    struct event *tick;
    struct health health;
    struct drain drain;
    struct port shared_port, probe_port;
    struct proxy_link proxy;
    struct admin *admin;
    char *console_link; /* as the supervisor has declared it, or NULL */
};

/* NULL on failure; `bad_policy` then says whether the policy or a secret is at fault. */
MUST_USE struct broker *broker_new(struct event_base *loop, const struct broker_options *options,
                                   bool *bad_policy, struct error *err);
/* Stops cleanly. Sessions stay saved. Takes NULL. */
void broker_free(struct broker *broker);

/*
 * Writes the records that wait, and answers the requests that waited for them: with a lease, or
 * with `unavailable` if the log could not be written. Returns whether it could.
 */
bool broker_settle(struct broker *broker);

/* Settles, and sends the proxy all that is queued in one write. */
void broker_end_turn(struct broker *broker);
