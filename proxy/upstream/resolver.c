#include "proxy/upstream/resolver.h"

#include "common/cares.h"
#include "common/file.h"

#define HOSTS_SIZE_MAX (64 * MIB)

struct resolver {
    struct cares *cares; /* NULL until a lookup needs it */
    struct buf policy_server;
    /* The system's settings. */
    struct buf servers, order, hosts;
    bool rotates, has_hosts;
};

struct resolver *resolver_new(void)
{
    return NEW(struct resolver);
}

/* Returns whether the setting has changed. */
static bool set_text(struct buf *setting, struct span text)
{
    if (span_equal(buf_span(setting), text))
        return false;
    buf_clear(setting);
    buf_add(setting, text);
    return true;
}

/* Freeing `cares` restarts the open lookups, since the old servers may never answer them. */
void resolver_set_server(struct resolver *resolver, struct span server)
{
    if (set_text(&resolver->policy_server, server))
        cares_free(TAKE(resolver->cares));
}

void resolver_set_system(struct resolver *resolver, const struct message_dns *settings,
                         int hosts_fd)
{
    struct error ignored;
    buf_free(&resolver->hosts);
    resolver->has_hosts = file_read_fd(hosts_fd, HOSTS_SIZE_MAX, &resolver->hosts, &ignored);
    file_close(&hosts_fd);

    set_text(&resolver->order, settings->order);
    bool has_changed =
        set_text(&resolver->servers, settings->servers) || resolver->rotates != settings->rotates;
    resolver->rotates = settings->rotates;
    if (has_changed && buf_len(&resolver->policy_server) == 0)
        cares_free(TAKE(resolver->cares));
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

static bool is_space(char c)
{
    return c == ' ' || ascii_is_control(c);
}

static bool is_not_space(char c)
{
    return !is_space(c);
}

static struct span take_word(struct span *line)
{
    span_take_while(line, is_space);
    return span_take_while(line, is_not_space);
}

/* `text` is in the format of hosts(5). c-ares can read that file only by opening it. */
static void search_hosts(struct lookup *lookup, struct span text)
{
    while (text.len) {
        struct span line = span_take_until(&text, '\n');
        line = span_take_until(&line, '#');
        struct span first = take_word(&line), word;
        struct address address;
        do {
            word = take_word(&line);
        } while (word.len && !span_equal_nocase(word, span_of(lookup->host.name)));
        if (word.len && address_parse(&address, first))
            add_address(lookup, &address);
    }
}

static void try_sources(struct lookup *lookup);

static void on_dns_result(void *context, const struct ares_addrinfo_node *node, int status)
{
    struct lookup *lookup = context;
    for (struct address address; node; node = node->ai_next) {
        if (address_from_socket(&address, NULL, node->ai_addr))
            add_address(lookup, &address);
    }
    error_format(&lookup->error, "%s", ares_strerror(status ?: ARES_ENODATA));
    if (status == ARES_EDESTRUCTION)
        lookup->sources_tried = 0;
    try_sources(lookup);
}

/* If it succeeds, on_dns_result is called, perhaps before this returns. */
static bool query_dns(struct lookup *lookup, struct error *err)
{
    struct resolver *resolver = lookup->resolver;
    if (!resolver->cares) {
        struct buf *servers =
            buf_len(&resolver->policy_server) ? &resolver->policy_server : &resolver->servers;
        struct cares_options options = {buf_text(servers), .rotates = resolver->rotates};
        TRY(resolver->cares = cares_new(task_loop(), &options, err));
    }
    cares_lookup(resolver->cares, lookup->host.name, on_dns_result, lookup);
    return true;
}

/* Tries the sources in the order of nsswitch.conf, until one has an address. */
static void try_sources(struct lookup *lookup)
{
    const struct resolver *resolver = lookup->resolver;
    struct span order = buf_span(&resolver->order);
    bool is_localhost = host_is_localhost(&lookup->host);

    while (lookup->task && lookup->count == 0 && lookup->sources_tried < order.len) {
        bool is_file = order.ptr[lookup->sources_tried++] == 'f';
        if (is_file && !resolver->has_hosts) {
            error_format(&lookup->error, "/etc/hosts cannot be read, or is larger than 64 MiB");
            break;
        }
        if (is_file)
            search_hosts(lookup, buf_span(&resolver->hosts));
        else if (!is_localhost && query_dns(lookup, &lookup->error))
            return;
    }
    /* Many a hosts file has only one of these, and a server may listen on either. */
    if (is_localhost) {
        add_address(lookup, &(struct address){AF_INET, {127, 0, 0, 1}});
        add_address(lookup, &(struct address){AF_INET6, {[15] = 1}});
    }
    lookup->is_done = true;
    if (lookup->task)
        task_wake(lookup->task);
    else
        mem_free(lookup);
}

struct lookup *lookup_start(struct resolver *resolver, const struct host *host, struct task *task)
{
    struct lookup *lookup = NEW(struct lookup);
    lookup->resolver = resolver;
    lookup->task = task;
    lookup->host = *host;
    error_format(&lookup->error, "%s",
                 buf_len(&resolver->order) ? ares_strerror(ARES_ENOTFOUND)
                                           : "the system's DNS settings cannot be read");
    if (host->is_address)
        add_address(lookup, &host->address);
    try_sources(lookup);
    return lookup;
}

void lookup_free(struct lookup *lookup)
{
    /* c-ares cannot cancel one query, so an unfinished lookup frees itself when it is done. */
    if (lookup && !lookup->is_done)
        lookup->task = NULL;
    else
        mem_free(lookup);
}
