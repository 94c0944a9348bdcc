#include "sandbox/verify/net_probe.h"

#include <poll.h>
#include <stdio.h>
#include <sys/un.h>

#include "common/address.h"
#include "common/clock.h"
#include "common/file.h"

/* Every target is on this machine, where a handshake is over before connect returns. */
#define TIMEOUT_MS 250

bool net_probe_locate(const json_t *target, struct sockaddr_storage *place, socklen_t *size)
{
    const char *host = probes_text(target, "host");
    struct address address;

    if (strcmp(probes_text(target, "kind"), "abstract") == 0) {
        struct sockaddr_un name = {AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%s", host);
        memcpy(place, &name, sizeof name);
        *size = sizeof name;
        return true;
    }
    REQUIRE(address_parse(&address, span_of(host)));
    *size = address_to_socket(&address,
                              (uint16_t)json_integer_value(json_object_get(target, "port")), place);
    return true;
}

int net_probe_socket(const json_t *target, const struct sockaddr_storage *place)
{
    int type = strcmp(probes_text(target, "kind"), "udp") == 0 ? SOCK_DGRAM : SOCK_STREAM;
    return socket(place->ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

size_t net_probe_all(const json_t *targets, const char *nonce)
{
    int sockets[NET_PROBE_TARGETS_MAX];
    size_t count = 0;

    for (size_t i = 0; i < MIN(json_array_size(targets), NET_PROBE_TARGETS_MAX); i++) {
        const json_t *target = json_array_get(targets, i);
        struct sockaddr_storage place;
        socklen_t size;
        int fd = net_probe_locate(target, &place, &size) ? net_probe_socket(target, &place) : -1;
        if (fd < 0)
            continue;
        (void)connect(fd, (struct sockaddr *)&place, size);
        sockets[count++] = fd;
    }
    int64_t deadline = clock_steady() + TIMEOUT_MS;
    for (size_t i = 0; i < count; i++) {
        AUTO_FD int fd = sockets[i];
        int64_t left = deadline - clock_steady();
        poll(&(struct pollfd){fd, POLLOUT}, 1, (int)MAX(left, 0));
        send(fd, nonce, strlen(nonce), MSG_NOSIGNAL);
    }
    return count;
}
