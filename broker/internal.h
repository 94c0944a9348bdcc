/* The parts of the broker. No directory below this one includes it. */
#pragma once

#include "broker/api/router.h"
#include "broker/options.h"
#include "common/file.h"

/* Heartbeats that the proxy may leave unanswered before the instance is unhealthy. */
#define MISSED_HEARTBEATS_MAX 3

enum drain_stage {
    DRAIN_NONE,
    DRAIN_WAITING,
    DRAIN_CUTTING, /* the proxy is telling the clients, and reporting */
    DRAIN_OVER,
};

struct broker {
    struct broker_options options;
    int64_t started_at;

    /* The layers, from the bottom up. */
    struct runtime runtime;
    struct storage *storage;
    struct sessions *sessions;
    struct session_setup setup;
    struct authz *authz;
    struct api api;
    struct admin_socket *admin;
    struct broker_run *run; /* NULL under `serve` */

    struct ca *ca;
    char *serve_directory; /* for all that survives a restart; NULL in a run */
    struct port shared_port, probe_port;
    struct event *audit_tick;

    /* For reload.c. */
    struct policy *policy;
    struct file_stamp policy_stamp;                     /* of its file, from before that was read */
    struct buf trust, roots;                            /* PEM: network.trust, and the system's */
    json_t *registries, *chosen_sources;                /* see struct load_options */
    char *first_listen, *first_console, *first_exports; /* as the policy had them at the start */

    /* For health.c. */
    unsigned missed_heartbeats; /* not a time, which also passes while the instance is frozen */
    uint64_t proxy_starts;
    bool is_declared;       /* the supervisor has done its part of the start */
    char *declared_session; /* the id of the session that `serve --session` made, or NULL */
    char *console_link;     /* or NULL */
    enum drain_stage drain;
    struct event *drain_timer;
};

static inline bool broker_proxy_responds(const struct broker *broker)
{
    return proxy_link_is_ready(broker->runtime.proxy) &&
           broker->missed_heartbeats < MISSED_HEARTBEATS_MAX;
}
