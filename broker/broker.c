#include "broker/broker.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "broker/api/admin_socket.h"
#include "broker/authz/lease.h"
#include "broker/ca_file.h"
#include "broker/reload.h"
#include "common/file.h"
#include "common/log.h"
#include "common/state.h"
#include "common/timer.h"

#define DEFAULT_LISTEN "127.0.0.1:8790"
#define PROBE_SILENCE_SECONDS 5

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct broker *broker = context;
    records_count_strangers(broker->audit, &broker->strangers);
    audit_tick(broker->audit);
}

static bool open_shared_port(struct broker *broker, struct error *err)
{
    const char *address = broker->options.listen ?: broker->policy->listen_proxy;
    return port_open(&broker->shared_port, address ?: DEFAULT_LISTEN, err);
}

/* The kernel keeps a connection until its request comes, so silent ones crowd no probe out. */
static bool open_probe_port(struct broker *broker, struct error *err)
{
    const char *address = broker->options.probes;
    if (address && (!port_open(&broker->probe_port, address, err) ||
                    setsockopt(broker->probe_port.fd, IPPROTO_TCP, TCP_DEFER_ACCEPT,
                               &(int){PROBE_SILENCE_SECONDS}, sizeof(int)) < 0))
        return FAIL(err, "cannot listen on %s: %s; give --probes another ADDR:PORT", address,
                    strerror(errno));
    return true;
}

static bool open_authority(struct broker *broker, struct error *err)
{
    broker->kept = state_path(broker->options.state, STATE_SERVE);
    TRY(file_make_directory(broker->kept, STATE_DIRECTORY_MODE, err));
    TRY(broker->ca = authority_open(broker->kept, err));
    return true;
}

static bool open_audit(struct broker *broker, struct error *err)
{
    TRY(broker->audit = audit_open(broker->options.state, broker->options.instance,
                                   broker->options.config, err));
    audit_configure(broker->audit, &broker->policy->audit, broker->policy_stamp,
                    !broker->options.run);
    secret_cache_set_audit(broker->keyring, broker->audit);
    broker->tick = mem_check(event_new(broker->loop, -1, EV_PERSIST, on_tick, broker));
    timer_set(broker->tick, AUDIT_TICK);
    return true;
}

static bool open_all(struct broker *broker, struct error *err)
{
    if (broker->options.run) {
        TRY(broker->ca = ca_new(clock_wall(), err));
        TRY(open_audit(broker, err) && run_open(broker, err));
    } else {
        TRY(open_shared_port(broker, err) && open_probe_port(broker, err));
        TRY(open_authority(broker, err));
        TRY(open_audit(broker, err) && sessions_restore(broker, err));
    }
    TRY(broker->admin = admin_open(broker, err));
    return true;
}

static void scrub_add(void *proxy, uint64_t id, struct secret *value, struct span hosts)
{
    proxy_link_send(proxy, &(struct message){MESSAGE_SCRUB_ADD, .scrub = {id, value, hosts}});
}

static void scrub_remove(void *proxy, uint64_t id)
{
    proxy_link_send(proxy, &(struct message){MESSAGE_SCRUB_REMOVE, .scrub = {id}});
}

struct broker *broker_new(struct event_base *loop, const struct broker_options *options,
                          bool *bad_policy, struct error *err)
{
    struct broker *broker = NEW(struct broker);
    broker->loop = loop;
    broker->options = *options;
    broker->started_at = clock_wall();
    broker->shared_port = broker->probe_port = PORT_NONE;
    broker->registries = mem_check(json_object());
    broker->chosen_sources = mem_check(json_object());
    broker->keyring = secret_cache_new(
        &(struct secret_cache_options){loop, options->state, options->agent, options->is_restart,
                                       scrub_add, scrub_remove, &broker->proxy});
    ledger_init(&broker->ledger);

    *bad_policy = !config_load(broker, err);
    if (!*bad_policy && open_all(broker, err))
        return broker;
    broker_free(broker);
    return NULL;
}

void broker_free(struct broker *broker)
{
    if (!broker)
        return;
    admin_close(broker->admin);
    secret_cache_finish(broker->keyring);
    proxy_link_detach(broker);
    run_close(broker);
    sessions_free(broker);
    tokens_free(&broker->tokens);
    ledger_free(&broker->ledger);
    timer_free(broker->tick);
    timer_free(broker->drain.timer);
    mem_free(broker->health.session);
    secret_cache_set_audit(broker->keyring, NULL);
    audit_close(broker->audit);
    mem_free(broker->console_link);
    port_close(&broker->shared_port);
    port_close(&broker->probe_port);
    ca_free(broker->ca);
    secret_cache_free(broker->keyring);
    policy_free(broker->policy);
    buf_free(&broker->trust);
    buf_free(&broker->roots);
    json_decref(broker->registries);
    json_decref(broker->chosen_sources);
    mem_free(broker->first_listen);
    mem_free(broker->first_console);
    mem_free(broker->first_handouts);
    mem_free(broker->kept);
    mem_free(broker);
}

bool broker_settle(struct broker *broker)
{
    bool is_written = audit_flush(broker->audit);
    for (struct inflight *inflight; (inflight = ledger_take_recorded(&broker->ledger));) {
        if (is_written)
            lease_grant(broker, inflight);
        else
            lease_withhold(broker, inflight);
    }
    return is_written;
}

void broker_end_turn(struct broker *broker)
{
    broker_settle(broker);
    proxy_link_flush(&broker->proxy);
}
