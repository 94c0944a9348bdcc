#include "broker/dispatch.h"

#include "broker/api/agent_endpoint.h"
#include "broker/authz/connect.h"
#include "broker/health.h"
#include "broker/reload.h"
#include "common/log.h"

static bool greet(struct broker *broker, const struct message_hello *hello, struct error *err)
{
    struct runtime *runtime = &broker->runtime;

    TRY(proxy_link_accept_hello(runtime->proxy, hello, err));
    broker->missed_heartbeats = 0;
    broker->proxy_starts++;
    audit_begin(runtime->audit, "proxy_start");
    audit_span(runtime->audit, "controls", hello->controls);
    audit_end(runtime->audit);

    reload_configure_proxy(broker);
    /* P1: the proxy learns what to scrub before it can accept a client. */
    secret_cache_announce(runtime->secrets);
    proxy_link_listen(runtime->proxy, broker->shared_port.fd,
                      (struct message_listen){.kind = LISTENER_PROXY});
    sessions_announce(broker->sessions);
    health_publish(broker);
    proxy_link_listen(runtime->proxy, broker->probe_port.fd,
                      (struct message_listen){.kind = LISTENER_PROBES});
    return true;
}

static bool check_new_id(const struct broker *broker, uint64_t id, struct error *err)
{
    return !authz_is_open(broker->authz, id) || FAIL(err, "it used the id of an open exchange");
}

static void authorize(struct broker *broker, const struct message_authorize *asked)
{
    struct access_request request;
    if (authz_admit(broker->authz, asked, &request) &&
        !agent_endpoint_answer_google(&broker->api, asked->id, &request))
        authz_decide(broker->authz, asked->id, &request);
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    struct broker *broker = context;

    if (message->type == MESSAGE_HELLO)
        return greet(broker, &message->hello, err);
    if (!proxy_link_is_ready(broker->runtime.proxy))
        return FAIL(err, "it did not begin with HELLO");

    switch (message->type) {
    case MESSAGE_AUTHORIZE:
        TRY(check_new_id(broker, message->authorize.id, err));
        authorize(broker, &message->authorize);
        return true;
    case MESSAGE_OPEN:
        TRY(check_new_id(broker, message->open.id, err));
        connect_answer(broker->authz, broker->runtime.proxy, broker->ca, &message->open);
        return true;
    case MESSAGE_CALL:
        TRY(check_new_id(broker, message->call.id, err));
        agent_endpoint_answer(&broker->api, &message->call);
        return true;
    case MESSAGE_PREVIEW:
    case MESSAGE_INSPECT:
    case MESSAGE_REJECTED:
    case MESSAGE_RESEND:
    case MESSAGE_REPORT:
        authz_follow_exchange(broker->authz, message);
        return true;
    case MESSAGE_HEARTBEAT_ACK:
        broker->missed_heartbeats = 0;
        return true;
    case MESSAGE_DRAINED:
        drain_finish(broker);
        return true;
    default:
        return FAIL(err, "it sent a message of type %u", message->type);
    }
}

static void on_close(void *context, const char *why)
{
    struct broker *broker = context;
    struct runtime *runtime = &broker->runtime;

    if (why)
        log_line("dropping the proxy: %s", why);
    audit_begin(runtime->audit, "proxy_stop");
    audit_text(runtime->audit, "error", why);
    audit_end(runtime->audit);
    proxy_link_replace(runtime->proxy, NULL);
    authz_close_all(broker->authz);
    drain_finish(broker);
}

void dispatch_attach(struct broker *broker, int fd)
{
    struct channel_owner owner = {PROCESS_BROKER, PROCESS_PROXY, on_message, on_close, broker};
    if (proxy_link_is_connected(broker->runtime.proxy))
        on_close(broker, NULL);
    broker->missed_heartbeats = 0;
    proxy_link_replace(broker->runtime.proxy, channel_new(broker->runtime.loop, fd, &owner));
}
