#include "broker/proxy_link.h"

#include "broker/api/router.h"
#include "broker/authz/approval_gate.h"
#include "broker/authz/authorize.h"
#include "broker/authz/inspection.h"
#include "broker/authz/judge.h"
#include "broker/authz/lease.h"
#include "broker/broker.h"
#include "broker/metrics.h"
#include "common/log.h"

#define LEAF_KEY_MAX KIB

static void send_dns_if_changed(struct proxy_link *link)
{
    struct dns_stamp now = dns_stamp_now();
    if (link->has_dns && dns_stamp_equal(&now, &link->dns))
        return;

    AUTO(dns_free_settings) struct dns_settings settings;
    struct error err;
    if (!dns_read_settings(&settings, &err)) {
        if (!link->has_dns_failed)
            log_line("%s; changes to the system's DNS settings wait until it can be read",
                     err.text);
        link->has_dns_failed = true;
        return;
    }
    const struct message_dns dns = {buf_span(&settings.servers), buf_span(&settings.order),
                                    settings.rotates};
    channel_send(link->channel, &(struct message){MESSAGE_DNS, settings.hosts, .dns = dns});
    link->dns = now;
    link->has_dns = true;
    link->has_dns_failed = false;
}

void proxy_link_send(struct proxy_link *link, const struct message *message)
{
    if (!link->is_ready)
        return;
    /* Only a lease leads to a look-up, so the request that follows an edit already sees it. */
    if (message->type == MESSAGE_LEASE && !link->has_checked_dns) {
        link->has_checked_dns = true;
        send_dns_if_changed(link);
    }
    channel_send(link->channel, message);
}

void proxy_link_flush(struct proxy_link *link)
{
    link->has_checked_dns = false;
    if (link->channel)
        channel_flush(link->channel);
}

void proxy_link_configure(struct broker *broker)
{
    struct message_configure configure = {
        .resolver = span_of(broker->policy->network.resolver),
        .trust = buf_span(&broker->trust),
        .roots = buf_span(&broker->roots),
        .limits = broker->policy->limits,
    };
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_CONFIGURE, .configure = configure});
}

void proxy_link_listen(struct proxy_link *link, uint64_t session, int fd)
{
    if (fd < 0)
        return;
    proxy_link_send(link,
                    &(struct message){MESSAGE_LISTEN, fd, .listen = {session, LISTENER_PROXY}});
    /* Each that waits holds a descriptor, and a new proxy gets those of every session at once. */
    proxy_link_flush(link);
}

static void announce_probes(struct broker *broker)
{
    const struct message_listen listen = {.kind = LISTENER_PROBES};
    health_publish(broker);
    if (broker->probe_port.fd >= 0)
        proxy_link_send(&broker->proxy,
                        &(struct message){MESSAGE_LISTEN, broker->probe_port.fd, .listen = listen});
}

static bool greet(struct broker *broker, const struct message_hello *hello, struct error *err)
{
    if (broker->proxy.is_ready)
        return FAIL(err, "it said HELLO twice");
    if (hello->leaf_key.len > LEAF_KEY_MAX)
        return FAIL(err, "its key is too long");
    buf_add(&broker->proxy.leaf_key, hello->leaf_key);
    broker->proxy.is_ready = true;
    broker->health.proxy_silence = 0;
    metrics_count_proxy_start();

    audit_begin(broker->audit, "proxy_start");
    audit_span(broker->audit, "controls", hello->controls);
    audit_end(broker->audit);

    proxy_link_configure(broker);
    secret_cache_announce(broker->keyring);
    proxy_link_listen(&broker->proxy, 0, broker->shared_port.fd);
    sessions_announce(broker);
    announce_probes(broker);
    return true;
}

static bool check_new(const struct broker *broker, uint64_t id, struct error *err)
{
    return !ledger_find(&broker->ledger, id) || FAIL(err, "it used the id of an open exchange");
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    struct broker *broker = context;

    if (message->type == MESSAGE_HELLO)
        return greet(broker, &message->hello, err);
    if (!broker->proxy.is_ready)
        return FAIL(err, "it did not begin with HELLO");

    judge_begin(1);
    switch (message->type) {
    case MESSAGE_AUTHORIZE:
        TRY(check_new(broker, message->authorize.id, err));
        authorize_request(broker, &message->authorize);
        return true;
    case MESSAGE_PREVIEW:
        gate_approval_preview(broker, &message->preview);
        return true;
    case MESSAGE_INSPECT:
        inquiry_answer(broker, &message->inspect);
        return true;
    case MESSAGE_REJECTED:
        lease_reject(broker, message->rejected.id);
        return true;
    case MESSAGE_RESEND:
        lease_resend(broker, message->resend.id);
        return true;
    case MESSAGE_REPORT:
        lease_finish(broker, &message->report);
        return true;
    case MESSAGE_OPEN:
        TRY(check_new(broker, message->open.id, err));
        authorize_connect(broker, &message->open);
        return true;
    case MESSAGE_CALL:
        TRY(check_new(broker, message->call.id, err));
        api_answer_agent(broker, &message->call);
        return true;
    case MESSAGE_HEARTBEAT_ACK:
        broker->health.proxy_silence = 0;
        return true;
    case MESSAGE_DRAINED:
        drain_note_end(broker);
        return true;
    default:
        return FAIL(err, "it sent a message of type %u", message->type);
    }
}

static void on_close(void *context, const char *why)
{
    struct broker *broker = context;
    if (why)
        log_line("dropping the proxy: %s", why);

    audit_begin(broker->audit, "proxy_stop");
    audit_text(broker->audit, "error", why);
    audit_end(broker->audit);
    proxy_link_detach(broker);
    drain_note_end(broker);
}

void proxy_link_attach(struct broker *broker, int fd)
{
    struct channel_owner owner = {PROCESS_BROKER, PROCESS_PROXY, on_message, on_close, broker};
    if (broker->proxy.channel)
        on_close(broker, NULL);
    broker->health.proxy_silence = 0;
    broker->proxy.channel = channel_new(broker->loop, fd, &owner);
}

void proxy_link_detach(struct broker *broker)
{
    channel_free(broker->proxy.channel);
    buf_free(&broker->proxy.leaf_key);
    broker->proxy = (struct proxy_link){0};
    lease_finish_all(broker);
}
