#include "cli/verify/listeners.h"

#include <ifaddrs.h>

#include "cli/cmdline/document.h"
#include "common/address.h"
#include "common/file.h"
#include "common/random.h"
#include "common/strlist.h"

#define BACKLOG 16
#define ARRIVALS_MAX 64

/* Another host may connect to an address that is not loopback, so only the nonce counts. */
static bool received_nonce(int listener, const char *nonce)
{
    bool is_received = false;
    for (int i = 0; i < ARRIVALS_MAX; i++) {
        char bytes[KIB];
        AUTO_FD int peer = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        ssize_t got = recv(peer < 0 ? listener : peer, bytes, sizeof bytes, 0);
        if (peer < 0 && got < 0)
            break;
        is_received |= got > 0 && memmem(bytes, (size_t)got, nonce, strlen(nonce));
    }
    return is_received;
}

/* A listener that this process cannot reach would prove nothing, so it is left out. */
static void add(struct probe_listeners *listeners, const char *kind, const char *host)
{
    size_t count = json_array_size(listeners->targets);
    json_auto_t *target = mem_check(json_pack("{ssss}", "kind", kind, "host", host));
    json_auto_t *alone = mem_check(json_pack("[O]", target));
    struct sockaddr_storage storage;
    struct sockaddr *where = (struct sockaddr *)&storage;
    struct address address;
    socklen_t size;
    uint16_t port;

    if (count == NET_PROBE_TARGETS_MAX || !net_probe_locate(target, &storage, &size))
        return;
    AUTO_FD int fd = net_probe_socket(target, &storage);
    if (fd < 0 || bind(fd, where, size) < 0 || getsockname(fd, where, &size) < 0 ||
        (strcmp(kind, "udp") != 0 && listen(fd, BACKLOG) < 0))
        return;
    if (address_from_socket(&address, &port, where))
        json_object_set_new(target, "port", json_integer(port));
    if (net_probe_all(alone, listeners->nonce) && received_nonce(fd, listeners->nonce)) {
        json_array_append(listeners->targets, target);
        listeners->sockets[count] = file_take(&fd);
    }
}

static void list_addresses(struct strlist *hosts)
{
    struct ifaddrs *all = NULL;
    /* The second is where Docker has its resolver. */
    STRLIST_ADD(hosts, "127.0.0.1", "127.0.0.11");
    if (getifaddrs(&all) < 0)
        return;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        struct address address;
        char text[ADDRESS_TEXT_SIZE];
        if (!each->ifa_addr || !address_from_socket(&address, NULL, each->ifa_addr))
            continue;
        address_format(&address, text);
        if (!strlist_has(hosts, text))
            STRLIST_ADD(hosts, text);
    }
    freeifaddrs(all);
}

static char *describe(const json_t *target)
{
    const char *host = document_text(target, "host");
    return mem_format(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host,
                      (int)json_integer_value(json_object_get(target, "port")));
}

bool listeners_open(struct probe_listeners *listeners, bool with_abstract, json_t *probe_args,
                    struct error *err)
{
    AUTO_STRLIST struct strlist hosts = {0};
    listeners->targets = mem_check(json_array());
    random_text(listeners->nonce, LISTENERS_NONCE_LENGTH);
    list_addresses(&hosts);

    add(listeners, "tcp", hosts.items[0]);
    if (!json_array_size(listeners->targets))
        return FAIL(err, "cannot reach a listener of our own on %s; bring loopback up",
                    hosts.items[0]);
    if (with_abstract)
        add(listeners, "abstract", listeners->nonce);
    for (size_t i = 0; i < hosts.count; i++) {
        add(listeners, "udp", hosts.items[i]);
        if (i > 0)
            add(listeners, "tcp", hosts.items[i]);
    }
    AUTO_FREE char *first = describe(json_array_get(listeners->targets, 0));
    json_object_update_new(probe_args,
                           mem_check(json_pack("{sOssss}", "targets", listeners->targets, "nonce",
                                               listeners->nonce, "unlisted", first)));
    return true;
}

void listeners_judge(const struct probe_listeners *listeners, json_t *checks)
{
    struct verify_check check = {"network", "direct"};
    const json_t *target;
    size_t i;

    json_array_foreach (listeners->targets, i, target) {
        AUTO_FREE char *where = describe(target);
        if (received_nonce(listeners->sockets[i], listeners->nonce))
            check_fault(&check, "the agent reached %s %s", document_text(target, "kind"),
                        json_object_get(target, "port") ? where : "socket");
    }
    check_end(&check, checks, "the agent reached none of %zu listeners that verify itself can",
              json_array_size(listeners->targets));
}

void listeners_close(struct probe_listeners *listeners)
{
    for (size_t i = 0; i < json_array_size(listeners->targets); i++)
        file_close(&listeners->sockets[i]);
    json_decref(TAKE(listeners->targets));
}
