/* postern-proxy: parses all traffic, decides nothing (P5), and lives as long as its channel. */
#include <jansson.h>
#include <malloc.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>

#include "common/log.h"
#include "common/process.h"
#include "proxy/io/barrier.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/quota.h"
#include "proxy/listen/listener.h"
#include "proxy/listen/probes.h"
#include "proxy/listen/registry.h"
#include "proxy/listen/tls_server.h"
#include "proxy/privileges.h"
#include "proxy/scrub/scrub_set.h"

/* Buffers come and go with each request; the heap should not shrink and grow with them. */
#define HEAP_SLACK (16 * MIB)

struct proxy {
    struct resolver *resolver;
    struct dialer *dialer;
    struct table mcp_streams;
    struct exchange_context exchanges;
};

static bool handle_command(void *context, const struct message *command, struct error *err)
{
    struct proxy *proxy = context;
    struct pool *pool = proxy->exchanges.pool;
    struct scrub_set *scrub_set = proxy->exchanges.scrub_set;

    switch (command->type) {
    case MESSAGE_CONFIGURE:
        current_limits_set(&command->configure.limits);
        resolver_set_server(proxy->resolver, command->configure.resolver);
        dialer_set_trust(proxy->dialer, command->configure.trust, command->configure.roots);
        pool_retire_all(pool);
        return true;
    case MESSAGE_DNS:
        resolver_set_system(proxy->resolver, &command->dns, command->fd);
        pool_retire_all(pool);
        return true;
    case MESSAGE_LISTEN:
        if (command->listen.kind == LISTENER_BARRIER) {
            barrier_set_socket(command->fd);
            return true;
        }
        return listener_open(&proxy->exchanges, command->fd, &command->listen, err);
    case MESSAGE_END:
        listener_close_session(command->end.session);
        registry_end_session(command->end.session);
        pool_retire_session(pool, command->end.session);
        return true;
    case MESSAGE_SCRUB_ADD:
        return scrub_set_add(scrub_set, command->scrub.id, command->scrub.value,
                             command->scrub.hosts, err);
    case MESSAGE_SCRUB_REMOVE:
        scrub_set_remove(scrub_set, command->scrub.id);
        return true;
    case MESSAGE_HEARTBEAT:
        probes_set_status(&command->heartbeat);
        rpc_send(&(struct message){MESSAGE_HEARTBEAT_ACK});
        return true;
    case MESSAGE_DRAIN:
        listener_close_agents();
        registry_drain();
        return true;
    default:
        return FAIL(err, "a message of type %d has no id, or is not for the proxy", command->type);
    }
}

static void serve(void)
{
    bool has_sent_drained = false;
    while (rpc_is_connected()) {
        if (!has_sent_drained && registry_is_draining() && registry_is_empty()) {
            rpc_send(&(struct message){MESSAGE_DRAINED});
            has_sent_drained = true;
        }
        rpc_flush();
        task_turn(rpc_has_room);
    }
}

static bool always(void)
{
    return true;
}

/* An exit would close each socket cleanly, and to some clients that is the end of a message. */
static void abort_connections(void)
{
    listener_close_agents();
    registry_drain();
    registry_end_all();
    while (!registry_is_empty())
        task_turn(always);
}

int main(void)
{
    static struct proxy proxy;
    AUTO_BUF struct buf leaf_key = {0};
    struct stat channel;
    struct error err;

    fatal_init("postern-proxy", 1);
    process_harden();
    if (fstat(CHANNEL_FD, &channel) < 0 || !S_ISSOCK(channel.st_mode))
        log_fatal("this program is started by `postern serve`, not by hand");
    /* A service manager may signal every process, and only the broker says when the proxy stops. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    process_allow_descriptors();
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
    mallopt(M_MMAP_THRESHOLD, MIB);

    /* These open files, which the proxy cannot do once it has dropped its privileges. */
    json_object_seed(0);
    tzset();
    OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
    tls_server_init(&leaf_key);

    proxy.resolver = resolver_new();
    proxy.dialer = dialer_new(proxy.resolver);
    proxy.exchanges.pool = pool_new(proxy.dialer);
    proxy.exchanges.scrub_set = scrub_set_new();
    proxy.exchanges.mcp_streams = &proxy.mcp_streams;
    rpc_start(CHANNEL_FD, handle_command, &proxy);
    /* P5: no byte from anyone has been read yet. */
    if (!privileges_drop(&err))
        log_fatal("%s", err.text);

    rpc_send(&(struct message){
        .type = MESSAGE_HELLO,
        .hello = {buf_span(&leaf_key), SPAN(PRIVILEGES_CONTROLS)},
    });
    serve();
    abort_connections();
    return 0;
}
