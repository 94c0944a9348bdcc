#include "sandbox/backends/loopback.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "common/file.h"

#define LOOPBACK_INDEX 1

bool loopback_raise(void)
{
    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    return ioctl(fd, SIOCSIFFLAGS, &request) == 0;
}

bool loopback_add(const struct address *address)
{
    unsigned char size = address->family == AF_INET ? 4 : 16;
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg body;
        struct rtattr attribute;
        uint8_t bytes[sizeof address->bytes];
    } request = {
        {NLMSG_LENGTH(sizeof request.body + RTA_LENGTH(size)), RTM_NEWADDR,
         NLM_F_REQUEST | NLM_F_CREATE | NLM_F_REPLACE | NLM_F_ACK},
        {address->family, size * 8, IFA_F_NODAD, RT_SCOPE_UNIVERSE, LOOPBACK_INDEX},
        {RTA_LENGTH(size), IFA_LOCAL},
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr body;
    } answer;

    memcpy(request.bytes, address->bytes, size);
    AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    REQUIRE(send(fd, &request, request.header.nlmsg_len, 0) >= 0 &&
            recv(fd, &answer, sizeof answer, 0) == sizeof answer);
    errno = -answer.body.error;
    return !errno;
}
