#include "broker/httpclient/query.h"

#include <ares.h>

#include "common/address.h"
#include "common/fd_watch.h"
#include "common/timer.h"

#define TRY_MS 2000
#define TRIES 3
#define ADDRESSES_MAX 16

struct query {
    ares_channel channel;
    struct fd_watch watch;
    struct event *timer;
    query_done_fn *done;
    void *context;

    const char *failure; /* set once it is done, for the case that there are no addresses */
    struct buf addresses;
};

static void set_timer(struct query *query)
{
    struct timeval wait = {0};
    if (!query->failure)
        ares_timeout(query->channel, NULL, &wait);
    event_add(query->timer, &wait);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct query *query = context;
    if (query->failure) {
        query->done(query->context, buf_len(&query->addresses) ? buf_text(&query->addresses) : NULL,
                    query->failure);
        return;
    }
    ares_process_fd(query->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    set_timer(query);
}

static void on_socket_state(void *context, ares_socket_t fd, int reads, int writes)
{
    fd_watch_set(context, fd, reads, writes);
}

static void on_result(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    (void)timeouts;
    struct query *query = context;
    const struct ares_addrinfo_node *node = result ? result->nodes : NULL;

    for (size_t i = 0; node && i < ADDRESSES_MAX; node = node->ai_next, i++) {
        struct address address;
        char text[ADDRESS_TEXT_SIZE];
        if (!address_from_socket(&address, NULL, node->ai_addr))
            continue;
        address_format(&address, text);
        if (buf_len(&query->addresses))
            buf_add_byte(&query->addresses, ',');
        buf_printf(&query->addresses, address.family == AF_INET6 ? "[%s]" : "%s", text);
    }
    if (result)
        ares_freeaddrinfo(result);
    query->failure = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
}

struct query *query_start(struct event_base *loop, const char *server, const char *name,
                          query_done_fn *done, void *context)
{
    struct query *query = NEW(struct query);
    query->watch = (struct fd_watch){loop, on_event, query};
    query->timer = mem_check(evtimer_new(loop, on_event, query));
    query->done = done;
    query->context = context;

    /* The operator wrote the name, so the search list applies, as `vault` in a cluster needs. */
    struct ares_options options = {.timeout = TRY_MS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = &query->watch};
    int status = ares_init_options(&query->channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS && server)
        status = ares_set_servers_ports_csv(query->channel, server);
    if (status == ARES_SUCCESS)
        ares_getaddrinfo(query->channel, name, NULL,
                         &(struct ares_addrinfo_hints){.ai_flags = ARES_AI_NOSORT}, on_result,
                         query);
    else
        on_result(query, status, 0, NULL);
    set_timer(query);
    return query;
}

void query_free(struct query *query)
{
    if (!query)
        return;
    if (query->channel)
        ares_destroy(query->channel);
    fd_watch_free(&query->watch);
    timer_free(query->timer);
    buf_free(&query->addresses);
    mem_free(query);
}
