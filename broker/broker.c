#include "broker/broker.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#include "broker/api/admin_socket.h"
#include "broker/instance_routes.h"
#include "broker/reload.h"
#include "broker/run_session.h"
#include "common/state.h"
#include "common/timer.h"

#define DEFAULT_LISTEN "127.0.0.1:8790"
#define PROBE_SILENCE_SECONDS 5
#define CA_FILE "ca-key.pem"
#define CA_FILE_MAX (64 * KIB)

static void send_scrub_add(void *proxy, uint64_t id, struct secret *value, struct span hosts)
{
    proxy_link_send(proxy, &(struct message){MESSAGE_SCRUB_ADD, .scrub = {id, value, hosts}});
}

static void send_scrub_remove(void *proxy, uint64_t id)
{
    proxy_link_send(proxy, &(struct message){MESSAGE_SCRUB_REMOVE, .scrub = {id}});
}

/* The kernel keeps a connection until its request comes, so silent ones crowd no probe out. */
static bool open_probe_port(struct port *port, const char *address, struct error *err)
{
    if (!port_open(port, address, err) ||
        setsockopt(port->fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){PROBE_SILENCE_SECONDS},
                   sizeof(int)) < 0)
        return FAIL(err, "cannot listen on %s: %s; give --probes another ADDR:PORT", address,
                    strerror(errno));
    return true;
}

/* `serve` keeps its CA over restarts, in a file that only its owner can read. */
static bool open_ca_file(struct broker *broker, struct error *err)
{
    AUTO_FREE char *path = mem_format("%s/" CA_FILE, broker->serve_directory);
    AUTO_BUF struct buf pem = {0};
    struct stat status = {0};

    if (stat(path, &status) < 0 && errno == ENOENT) {
        TRY(broker->ca = ca_new(clock_wall(), err));
        return ca_add_pem(broker->ca, &pem, err) && file_replace(path, buf_span(&pem), 0600, err);
    }
    TRY(file_read(path, CA_FILE_MAX, &pem, err));
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return FAIL(err, "others may read the CA's key in %s; chmod 600 it, or remove it", path);
    broker->ca = ca_from_pem(buf_span(&pem), clock_wall(), err);
    return broker->ca ||
           FAIL_WITHIN(err, "cannot use the CA in %s (remove it to have a new one)", path);
}

static bool open_for_serve(struct broker *broker, struct error *err)
{
    const struct broker_options *options = &broker->options;

    TRY(port_open(&broker->shared_port,
                  options->listen ?: broker->policy->listen_proxy ?: DEFAULT_LISTEN, err));
    TRY(!options->probes || open_probe_port(&broker->probe_port, options->probes, err));
    broker->serve_directory = state_path(options->state, STATE_SERVE);
    broker->storage = storage_in_files(broker->runtime.loop, broker->serve_directory);
    return file_make_directory(broker->serve_directory, STATE_DIRECTORY_MODE, err) &&
           open_ca_file(broker, err);
}

static bool open_for_run(struct broker *broker, struct error *err)
{
    broker->storage = storage_in_memory();
    return (broker->ca = ca_new(clock_wall(), err)) != NULL;
}

static void on_audit_tick(evutil_socket_t fd, short what, void *audit)
{
    (void)fd, (void)what;
    audit_tick(audit);
}

static bool open_audit(struct broker *broker, struct error *err)
{
    const struct broker_options *options = &broker->options;
    struct runtime *runtime = &broker->runtime;

    TRY(runtime->audit = audit_open(options->state, options->instance, options->config, err));
    audit_configure(runtime->audit, &broker->policy->audit, broker->policy_stamp, !options->run);
    secret_cache_set_audit(runtime->secrets, runtime->audit);
    broker->audit_tick =
        mem_check(event_new(runtime->loop, -1, EV_PERSIST, on_audit_tick, runtime->audit));
    timer_set(broker->audit_tick, AUDIT_TICK);
    return true;
}

static bool open_layers(struct broker *broker, struct error *err)
{
    const struct broker_options *options = &broker->options;
    struct runtime *runtime = &broker->runtime;
    bool is_run = options->run != NULL;

    TRY((is_run ? open_for_run : open_for_serve)(broker, err) && open_audit(broker, err));
    broker->sessions = sessions_new(runtime, broker->storage);
    broker->authz = authz_new(runtime, broker->sessions, is_run);
    broker->setup = (struct session_setup){
        .runtime = runtime,
        .sessions = broker->sessions,
        .storage = broker->storage,
        .ca = broker->ca,
        .roots = &broker->roots,
        .directory = broker->serve_directory,
        .proxy = options->proxy ?: broker->shared_port.for_client,
        .is_sandboxed = is_run,
    };
    TRY(sessions_restore(&broker->setup, err));
    TRY(!is_run || (broker->run = run_open(&broker->setup, options, err)));
    broker->api = (struct api){
        .runtime = runtime,
        .sessions = broker->sessions,
        .setup = &broker->setup,
        .authz = broker->authz,
        .freeze = is_run ? run_freeze(broker->run) : NULL,
        .launch = is_run ? run_description(broker->run) : NULL,
        .instance_routes = instance_routes,
        .instance = broker,
    };
    AUTO_FREE char *path =
        state_instance_path(options->state, options->instance, STATE_ADMIN_SOCKET);
    return (broker->admin = admin_socket_open(&broker->api, path, err)) != NULL;
}

struct broker *broker_new(struct event_base *loop, const struct broker_options *options,
                          bool *bad_policy, struct error *err)
{
    struct broker *broker = NEW(struct broker);
    struct proxy_link *proxy = proxy_link_new();
    struct secret_cache *secrets = secret_cache_new(
        &(struct secret_cache_options){loop, options->state, options->agent, options->is_restart,
                                       send_scrub_add, send_scrub_remove, proxy});

    broker->options = *options;
    broker->started_at = clock_wall();
    broker->runtime = (struct runtime){loop, .secrets = secrets, .proxy = proxy};
    broker->shared_port = broker->probe_port = PORT_NONE;

    *bad_policy = !reload_first(broker, err);
    if (!*bad_policy && open_layers(broker, err))
        return broker;
    broker_free(broker);
    return NULL;
}

void broker_free(struct broker *broker)
{
    if (!broker)
        return;
    struct runtime *runtime = &broker->runtime;

    admin_socket_close(broker->admin);
    /* This turns the loop, so it comes while every layer still works. */
    secret_cache_finish(runtime->secrets);
    proxy_link_replace(runtime->proxy, NULL);
    if (broker->authz)
        authz_close_all(broker->authz);
    run_close(broker->run);
    authz_free(broker->authz);
    sessions_free(broker->sessions);
    if (broker->storage)
        broker->storage->free(broker->storage);

    timer_free(broker->audit_tick);
    timer_free(broker->drain_timer);
    secret_cache_set_audit(runtime->secrets, NULL);
    audit_close(runtime->audit);
    secret_cache_free(runtime->secrets);
    proxy_link_free(runtime->proxy);
    reload_free(broker);
    port_close(&broker->shared_port);
    port_close(&broker->probe_port);
    ca_free(broker->ca);
    mem_free(broker->serve_directory);
    mem_free(broker->declared_session);
    mem_free(broker->console_link);
    mem_free(broker);
}

void broker_end_turn(struct broker *broker)
{
    authz_send_leases(broker->authz);
    proxy_link_flush(broker->runtime.proxy);
}
