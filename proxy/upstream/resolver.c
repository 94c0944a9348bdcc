#include "proxy/upstream/resolver.h"

#include <ares.h>

#include "common/file.h"
#include "common/table.h"
#include "proxy/upstream/hosts_file.h"

#define QUERY_TIMEOUT_MS 2000
#define QUERY_TRIES 3
#define HOSTS_SIZE_MAX (64 * MIB)

static ares_channel channel;
static struct buf chosen_server;
static struct {
    struct buf servers, order, hosts;
    bool rotates, has_hosts;
} system_settings;
static struct table watched; /* of struct event, by socket */
static struct event *timer;

static void set_timer(void)
{
    struct timeval wait;
    if (channel && ares_timeout(channel, NULL, &wait))
        event_add(timer, &wait);
    else
        event_del(timer);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    (void)context;
    if (channel)
        ares_process_fd(channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                        what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    set_timer();
}

static void on_socket_state(void *context, ares_socket_t fd, int reads, int writes)
{
    (void)context;
    struct event *event = table_remove(&watched, TABLE_KEY(fd));
    if (event)
        event_free(event);
    if (!reads && !writes)
        return;
    short what = (short)(EV_PERSIST | (reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
    event = mem_check(event_new(task_loop(), fd, what, on_event, NULL));
    event_add(event, NULL);
    table_put(&watched, TABLE_KEY(fd), event);
}

/* True if that changed it. */
static bool set_text(struct buf *setting, struct span text)
{
    if (span_equal(buf_span(setting), text))
        return false;
    buf_clear(setting);
    buf_add(setting, text);
    return true;
}

/* Open look-ups start again on a new channel, since the old servers may never answer. */
static void close_channel(void)
{
    if (channel) {
        ares_destroy(TAKE(channel));
        set_timer();
    }
}

void resolver_configure(struct span server)
{
    if (set_text(&chosen_server, server))
        close_channel();
}

void resolver_set_system(const struct message_dns *settings, int hosts)
{
    struct error err;
    buf_free(&system_settings.hosts);
    system_settings.has_hosts = file_read_fd(hosts, HOSTS_SIZE_MAX, &system_settings.hosts, &err);
    file_close(&hosts);

    set_text(&system_settings.order, settings->order);
    bool has_changed = set_text(&system_settings.servers, settings->servers) ||
                       system_settings.rotates != settings->rotates;
    system_settings.rotates = settings->rotates;
    if (has_changed && buf_len(&chosen_server) == 0)
        close_channel();
}

static int open_channel(void)
{
    struct buf *servers = buf_len(&chosen_server) ? &chosen_server : &system_settings.servers;
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
        .timeout = QUERY_TIMEOUT_MS,
        .tries = QUERY_TRIES,
        .ndomains = 0,
        .lookups = (char[]){"b"},
        .sock_state_cb = on_socket_state,
    };
    int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS |
                ARES_OPT_LOOKUPS | ARES_OPT_SOCK_STATE_CB |
                (system_settings.rotates ? ARES_OPT_ROTATE : ARES_OPT_NOROTATE);

    int status = ares_init_options(&channel, &options, given);
    if (status != ARES_SUCCESS)
        return status;
    status = ares_set_servers_ports_csv(channel, buf_text(servers));
    if (status != ARES_SUCCESS)
        ares_destroy(TAKE(channel));
    return status;
}

/* IPv4 comes first, and leaves room for IPv6. */
static void add_address(struct lookup *lookup, const struct address *address)
{
    size_t at = lookup->count;
    while (address->family == AF_INET && at && lookup->addresses[at - 1].family != AF_INET)
        at--;
    if (at >= (address->family == AF_INET ? LOOKUP_ADDRESSES_MAX / 2 : LOOKUP_ADDRESSES_MAX))
        return;
    lookup->count = MIN(lookup->count + 1, LOOKUP_ADDRESSES_MAX);
    memmove(&lookup->addresses[at + 1], &lookup->addresses[at],
            (lookup->count - at - 1) * sizeof *address);
    lookup->addresses[at] = *address;
}

static void search_hosts(struct lookup *lookup, struct span text)
{
    for (struct address address; hosts_next(&text, span_of(lookup->host.name), &address);)
        add_address(lookup, &address);
}

static void finish(struct lookup *lookup)
{
    lookup->is_done = true;
    if (lookup->task)
        task_wake(lookup->task);
    else
        mem_free(lookup);
}

static void go_on(struct lookup *lookup);

static void on_result(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    (void)timeouts;
    struct lookup *lookup = context;

    if (result) {
        struct address address;
        for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next) {
            if (address_from_socket(&address, NULL, node->ai_addr))
                add_address(lookup, &address);
        }
        ares_freeaddrinfo(result);
    }
    lookup->error = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    if (status == ARES_EDESTRUCTION)
        lookup->sources_tried = 0;
    go_on(lookup);
}

static void ask_servers(struct lookup *lookup)
{
    /* Sorting would open a socket to each address before the guard has seen it. */
    static const struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT};
    if (!timer)
        timer = mem_check(evtimer_new(task_loop(), on_event, NULL));
    int status = channel ? ARES_SUCCESS : open_channel();
    if (status == ARES_SUCCESS)
        ares_getaddrinfo(channel, lookup->host.name, NULL, &hints, on_result, lookup);
    else
        on_result(lookup, status, 0, NULL);
    set_timer();
}

/* Tries the sources in the order of nsswitch.conf, until one has an address. */
static void go_on(struct lookup *lookup)
{
    struct span order = buf_span(&system_settings.order);
    /* RFC 6761 6.3. */
    bool is_localhost = strcmp(lookup->host.name, "localhost") == 0;

    while (lookup->task && lookup->count == 0 && lookup->sources_tried < order.len) {
        bool is_file = order.ptr[lookup->sources_tried++] == 'f';
        if (is_file && !system_settings.has_hosts) {
            lookup->error = "/etc/hosts cannot be read, or is larger than 64 MiB";
            break;
        }
        if (is_file) {
            search_hosts(lookup, buf_span(&system_settings.hosts));
        } else if (!is_localhost) {
            ask_servers(lookup);
            return;
        }
    }
    if (lookup->count == 0)
        search_hosts(lookup, SPAN("127.0.0.1 localhost\n::1 localhost"));
    finish(lookup);
}

struct lookup *lookup_start(const struct host *host, struct task *task)
{
    struct lookup *lookup = NEW(struct lookup);
    lookup->task = task;
    lookup->host = *host;
    lookup->error = buf_len(&system_settings.order) ? ares_strerror(ARES_ENOTFOUND)
                                                    : "the system's DNS settings cannot be read";
    if (host->is_address)
        add_address(lookup, &host->address);
    go_on(lookup);
    return lookup;
}

void lookup_free(struct lookup *lookup)
{
    /* c-ares cannot cancel one query, so the result frees what nobody waits for. */
    if (lookup && !lookup->is_done)
        lookup->task = NULL;
    else
        mem_free(lookup);
}
