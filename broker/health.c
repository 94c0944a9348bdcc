#include "broker/health.h"

#include "broker/api/routes.h"
#include "broker/metrics.h"
#include "common/json.h"
#include "common/quantity.h"
#include "common/timer.h"

#define WARNING_NAMES_MAX 20
#define CUT_TIMEOUT CLOCK_SECOND

const char *health_why_unhealthy(const struct broker *broker)
{
    if (audit_failure(broker->runtime.audit))
        return "the audit log cannot be written";
    if (!proxy_link_is_ready(broker->runtime.proxy))
        return "the proxy is not running at the moment";
    return broker_proxy_responds(broker) ? NULL : "the proxy does not answer";
}

const char *health_why_unready(const struct broker *broker)
{
    if (broker->drain != DRAIN_NONE)
        return API_DRAINING;
    if (!broker->run && !broker->is_declared)
        return "Postern is starting";
    if (broker->declared_session &&
        !sessions_find(broker->sessions, span_of(broker->declared_session)))
        return "the session that --session declares has ended";
    return health_why_unhealthy(broker);
}

json_t *health_failing_credentials(const struct broker *broker, enum secret_stage stage)
{
    json_t *list = mem_check(json_array());
    const char *name, *cause;
    size_t cursor = 0;

    while ((cause = secret_cache_next_failure(broker->runtime.secrets, stage, &cursor, &name))) {
        /* A path in it need not be UTF-8. */
        json_t *error = json_escaped(span_of(cause));
        json_array_append_new(list, json_pack("{s:s, s:o}", "name", name, "error", error));
    }
    return list;
}

/* Names only: a cause may name files, and agents can reach the probes. */
static void name_failing_credentials(struct buf *out, const struct secret_cache *secrets)
{
    const char *name;
    for (size_t count = 0, cursor = 0;
         count <= WARNING_NAMES_MAX &&
         secret_cache_next_failure(secrets, SECRET_STAGE_REFRESH, &cursor, &name);
         count++) {
        buf_add_text(out, count ? ", " : "failing credentials (the log says why): ");
        buf_add_text(out, count < WARNING_NAMES_MAX ? name : "...");
    }
}

static void send_heartbeat(struct broker *broker)
{
    AUTO_BUF struct buf metrics = {0};
    AUTO_BUF struct buf warning = {0};
    if (broker->options.probes) {
        metrics_write(&metrics, broker);
        name_failing_credentials(&warning, broker->runtime.secrets);
    }
    const struct message_heartbeat heartbeat = {span_of(health_why_unhealthy(broker)),
                                                span_of(health_why_unready(broker)),
                                                buf_span(&metrics), buf_span(&warning)};
    proxy_link_send(broker->runtime.proxy,
                    &(struct message){MESSAGE_HEARTBEAT, .heartbeat = heartbeat});
}

void health_beat(struct broker *broker)
{
    broker->missed_heartbeats++;
    send_heartbeat(broker);
}

void health_publish(struct broker *broker)
{
    if (broker->options.probes)
        send_heartbeat(broker);
}

static void on_drain_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct broker *broker = context;
    if (broker->drain == DRAIN_WAITING)
        drain_cut(broker);
    else
        drain_finish(broker);
}

static void stop_taking_work(struct broker *broker)
{
    if (broker->drain != DRAIN_NONE)
        return;
    broker->drain = proxy_link_is_ready(broker->runtime.proxy) ? DRAIN_WAITING : DRAIN_OVER;
    broker->drain_timer = mem_check(evtimer_new(broker->runtime.loop, on_drain_timeout, broker));
    broker->api.is_draining = true;
    sessions_close_listeners(broker->sessions);
    file_close(&broker->shared_port.fd);
    health_publish(broker);
    proxy_link_send(broker->runtime.proxy, &(struct message){MESSAGE_DRAIN});
}

void drain_begin(struct broker *broker)
{
    int64_t timeout = (int64_t)broker->policy->limits.items[LIMIT_DRAIN_TIMEOUT];
    AUTO_BUF struct buf text = {0};

    if (broker->drain != DRAIN_NONE)
        return;
    stop_taking_work(broker);
    timer_set(broker->drain_timer, timeout);
    quantity_format_duration(&text, timeout);
    if (authz_count_open(broker->authz))
        log_line("stopping: open requests (%zu) have %s to finish; a second signal cuts them",
                 authz_count_open(broker->authz), buf_text(&text));
}

void drain_cut(struct broker *broker)
{
    stop_taking_work(broker);
    if (broker->drain != DRAIN_WAITING)
        return;
    broker->drain = DRAIN_CUTTING;
    timer_set(broker->drain_timer, CUT_TIMEOUT);
    if (authz_count_open(broker->authz))
        log_line("stopping: cutting the requests that are still open (%zu)",
                 authz_count_open(broker->authz));
    authz_abort_all(broker->authz, API_DRAINING);
}

void drain_finish(struct broker *broker)
{
    if (broker->drain != DRAIN_NONE)
        broker->drain = DRAIN_OVER;
}

/* A cut waits for the proxy's reports, and not for clients to disconnect. */
bool drain_is_over(const struct broker *broker)
{
    return broker->drain == DRAIN_OVER ||
           (broker->drain == DRAIN_CUTTING && !authz_count_open(broker->authz));
}
