/* postern-proxy: parses all traffic, decides nothing, and lives as long as its channel. */
#include <malloc.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>

#include "common/log.h"
#include "common/process.h"
#include "proxy/io/barrier.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/current_limits.h"
#include "proxy/listen/leaf_cache.h"
#include "proxy/listen/listener.h"
#include "proxy/listen/probes.h"
#include "proxy/listen/registry.h"
#include "proxy/privileges.h"
#include "proxy/scrub/scrub_set.h"
#include "proxy/upstream/pool.h"
#include "proxy/upstream/resolver.h"
#include "proxy/upstream/tls_client.h"

/* Buffers come and go with each request; the heap should not shrink and grow with them. */
#define HEAP_SLACK (16 * MIB)

static bool obey(const struct message *order, struct error *err)
{
    switch (order->type) {
    case MESSAGE_CONFIGURE:
        current_limits_set(&order->configure.limits);
        resolver_configure(order->configure.resolver);
        trust_configure(order->configure.trust, order->configure.roots);
        pool_retire_all();
        return true;
    case MESSAGE_DNS:
        resolver_set_system(&order->dns, order->fd);
        pool_retire_all();
        return true;
    case MESSAGE_LISTEN:
        if (order->listen.kind == LISTENER_BARRIER) {
            barrier_set(order->fd);
            return true;
        }
        return door_open(order->fd, &order->listen, err);
    case MESSAGE_END:
        door_close_session(order->end.session);
        roll_dismiss(order->end.session);
        pool_retire_session(order->end.session);
        return true;
    case MESSAGE_SCRUB_ADD:
        if (secret_length(order->scrub.value) < SECRET_LENGTH_MIN)
            return FAIL(err, "a secret is too short to scrub");
        return scrub_set_add(order->scrub.id, secret_reveal(order->scrub.value),
                             order->scrub.hosts) ||
               FAIL(err, "the hosts of a secret cannot be read");
    case MESSAGE_SCRUB_REMOVE:
        scrub_set_remove(order->scrub.id);
        return true;
    case MESSAGE_HEARTBEAT:
        probes_note(&order->heartbeat);
        rpc_send(&(struct message){MESSAGE_HEARTBEAT_ACK});
        return true;
    case MESSAGE_DRAIN:
        door_close_agents();
        roll_drain();
        return true;
    default:
        return FAIL(err, "a message of type %d answers no question", order->type);
    }
}

static void serve(void)
{
    bool said_drained = false;
    while (rpc_is_connected()) {
        if (!said_drained && roll_is_draining() && roll_is_empty()) {
            rpc_send(&(struct message){MESSAGE_DRAINED});
            said_drained = true;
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
static void cut_connections(void)
{
    door_close_agents();
    roll_drain();
    roll_dismiss_all();
    while (!roll_is_empty())
        task_turn(always);
}

int main(void)
{
    AUTO_BUF struct buf leaf_key = {0};
    struct stat channel;
    struct error err;

    log_init("postern-proxy", 1);
    process_harden();
    if (fstat(CHANNEL_FD, &channel) < 0 || !S_ISSOCK(channel.st_mode))
        log_fatal("this program is started by `postern serve`, not by hand");
    /* A service manager may signal every process, and it is for the broker to say when we stop. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    process_allow_descriptors();
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
    mallopt(M_MMAP_THRESHOLD, MIB);

    /* Whatever must open a file does so now. */
    tzset();
    OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
    leaves_init(&leaf_key);
    rpc_start(CHANNEL_FD, obey);
    if (!confine_self(&err))
        log_fatal("%s", err.text);

    rpc_send(&(struct message){
        .type = MESSAGE_HELLO,
        .hello = {buf_span(&leaf_key), SPAN(CONFINE_CONTROLS)},
    });
    serve();
    cut_connections();
    return 0;
}
