#include "broker/health.h"

#include "broker/broker.h"
#include "broker/metrics.h"
#include "common/text.h"

#define SILENT_BEATS_MAX 3
#define NAMES_MAX 20

bool health_proxy_answers(const struct broker *broker)
{
    return broker->proxy.is_ready && broker->health.proxy_silence < SILENT_BEATS_MAX;
}

const char *health_why_unhealthy(const struct broker *broker)
{
    if (audit_failure(broker->audit))
        return "the audit log cannot be written";
    if (!broker->proxy.is_ready)
        return "the proxy is not running at the moment";
    return health_proxy_answers(broker) ? NULL : "the proxy does not answer";
}

const char *health_why_unready(const struct broker *broker)
{
    const struct health *health = &broker->health;
    if (broker->drain.stage != DRAIN_NONE)
        return DRAIN_NOTICE;
    if (!broker->options.run && !health->is_declared)
        return "Postern is starting";
    if (health->session && !sessions_find(&broker->sessions, span_of(health->session)))
        return "the session that --session declares has ended";
    return health_why_unhealthy(broker);
}

json_t *health_failing_credentials(const struct broker *broker, enum secret_stage stage)
{
    json_t *list = mem_check(json_array());
    const char *name, *failure;
    for (size_t at = 0;
         (failure = secret_cache_next_failure(broker->keyring, stage, &at, &name));) {
        /* A path in it need not be UTF-8. */
        AUTO_BUF struct buf text = {0};
        text_add_escaped(&text, span_of(failure));
        json_array_append_new(list,
                              json_pack("{s:s, s:s}", "name", name, "error", buf_text(&text)));
    }
    return list;
}

/* Names only: a cause may name files, and agents can reach the probes. */
static void name_failing(struct buf *out, const struct broker *broker)
{
    size_t count = 0;
    const char *name;
    for (size_t at = 0;
         count <= NAMES_MAX &&
         secret_cache_next_failure(broker->keyring, SECRET_STAGE_REFRESH, &at, &name);) {
        buf_add_text(out, count ? ", " : "failing credentials (the log says why): ");
        buf_add_text(out, ++count > NAMES_MAX ? "..." : name);
    }
}

static void send_pulse(struct broker *broker)
{
    AUTO_BUF struct buf metrics = {0};
    AUTO_BUF struct buf warning = {0};
    if (broker->options.probes) {
        metrics_write(&metrics, broker);
        name_failing(&warning, broker);
    }
    const struct message_heartbeat heartbeat = {span_of(health_why_unhealthy(broker)),
                                                span_of(health_why_unready(broker)),
                                                buf_span(&metrics), buf_span(&warning)};
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_HEARTBEAT, .heartbeat = heartbeat});
}

void health_beat(struct broker *broker)
{
    broker->health.proxy_silence++;
    send_pulse(broker);
}

void health_publish(struct broker *broker)
{
    if (broker->options.probes)
        send_pulse(broker);
}

void health_declare(struct broker *broker, const char *session)
{
    mem_free(broker->health.session);
    broker->health.session = session ? mem_strdup(session) : NULL;
    broker->health.is_declared = true;
    health_publish(broker);
}
