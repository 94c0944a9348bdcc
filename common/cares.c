#include "common/cares.h"

#include "common/fd_watch.h"
#include "common/timer.h"

#define TRY_TIMEOUT (2 * CLOCK_SECOND)
#define TRIES 3

struct cares {
    ares_channel channel;
    struct fd_watch watch;
    struct event *timer;
};

struct cares_query {
    cares_done_fn *done;
    void *context;
};

static void set_timer(struct cares *cares)
{
    struct timeval wait;
    if (ares_timeout(cares->channel, NULL, &wait))
        event_add(cares->timer, &wait);
    else
        event_del(cares->timer);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct cares *cares = context;
    ares_process_fd(cares->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    set_timer(cares);
}

static void on_socket_state(void *watch, ares_socket_t fd, int reads, int writes)
{
    fd_watch_set(watch, fd, reads, writes);
}

struct cares *cares_new(struct event_base *loop, const struct cares_options *options,
                        struct error *err)
{
    struct cares *cares = NEW(struct cares);
    cares->watch = (struct fd_watch){loop, on_event, cares};
    cares->timer = mem_check(evtimer_new(loop, on_event, cares));

    struct ares_options settings = {
        .timeout = TRY_TIMEOUT,
        .tries = TRIES,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = &cares->watch,
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
        .lookups = (char[]){"b"},
    };
    int given = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
    if (!options->uses_system)
        given |= ARES_OPT_FLAGS | ARES_OPT_DOMAINS | ARES_OPT_LOOKUPS |
                 (options->rotates ? ARES_OPT_ROTATE : ARES_OPT_NOROTATE);

    int status = ares_init_options(&cares->channel, &settings, given);
    if (status == ARES_SUCCESS && options->servers)
        status = ares_set_servers_ports_csv(cares->channel, options->servers);
    if (status == ARES_SUCCESS)
        return cares;
    error_format(err, "%s", ares_strerror(status));
    cares_free(cares);
    return NULL;
}

void cares_free(struct cares *cares)
{
    if (!cares)
        return;
    if (cares->channel)
        ares_destroy(cares->channel);
    fd_watch_free(&cares->watch);
    timer_free(cares->timer);
    mem_free(cares);
}

static void on_result(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    (void)timeouts;
    AUTO_FREE struct cares_query *query = context;
    const struct ares_addrinfo_node *nodes = result ? result->nodes : NULL;

    query->done(query->context, nodes, nodes ? ARES_SUCCESS : status ?: ARES_ENODATA);
    if (result)
        ares_freeaddrinfo(result);
}

void cares_lookup(struct cares *cares, const char *name, cares_done_fn *done, void *context)
{
    /* P3: to sort the addresses, c-ares would open a socket to each before any has been checked. */
    static const struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT};
    struct cares_query *query = NEW(struct cares_query);

    *query = (struct cares_query){done, context};
    ares_getaddrinfo(cares->channel, name, NULL, &hints, on_result, query);
    set_timer(cares);
}
