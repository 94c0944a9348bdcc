#include "common/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include "common/mem.h"

#define V4(bits, ...)                  \
    {                                  \
        {AF_INET, {__VA_ARGS__}}, bits \
    }
#define V6(bits, ...)                   \
    {                                   \
        {AF_INET6, {__VA_ARGS__}}, bits \
    }

static const char loopback[] = "a loopback address";
static const char metadata[] = "a cloud metadata address";
static const char private[] = "a private address";
static const char link_local[] = "a link-local address";
static const char multicast[] = "a multicast address";
static const char reserved[] = "a reserved address";

/* After IANA's special-purpose address registries. The first row that holds an address decides. */
static const struct {
    struct cidr range;
    const char *restriction;
} classes[] = {
    {V4(32, 169, 254, 169, 254), metadata},
    {V4(32, 169, 254, 170, 2), metadata},
    {V4(32, 168, 63, 129, 16), metadata},
    {V4(32, 100, 100, 100, 200), metadata},
    {V4(32, 192, 0, 0, 192), metadata},
    {V4(8, 0), reserved},
    {V4(8, 10), private},
    {V4(10, 100, 64), "a shared (carrier-grade NAT) address"},
    {V4(8, 127), loopback},
    {V4(16, 169, 254), link_local},
    {V4(12, 172, 16), private},
    {V4(24, 192, 0, 0), reserved},
    {V4(24, 192, 0, 2), reserved},
    {V4(24, 192, 88, 99), reserved},
    {V4(16, 192, 168), private},
    {V4(15, 198, 18), reserved},
    {V4(24, 198, 51, 100), reserved},
    {V4(24, 203, 0, 113), reserved},
    {V4(4, 224), multicast},
    {V4(4, 240), reserved},
    {V4(0, 0), NULL},
    {V6(128, [15] = 1), loopback},
    {V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), metadata},
    {V6(7, 0xfc), private},
    {V6(10, 0xfe, 0x80), link_local},
    {V6(10, 0xfe, 0xc0), private},
    {V6(8, 0xff), multicast},
    {V6(23, 0x20, 0x01), reserved},
    {V6(32, 0x20, 0x01, 0x0d, 0xb8), reserved},
    {V6(20, 0x3f, 0xff), reserved},
    {V6(3, 0x20), NULL},
};

static const struct cidr mapped = V6(96, [10] = 0xff, 0xff);
static const struct cidr teredo = V6(32, 0x20, 0x01);

static size_t size_of(const struct address *address)
{
    return address->family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

bool address_parse(struct address *address, struct span text)
{
    char copy[ADDRESS_TEXT_SIZE] = "";
    if (text.len == 0 || text.len >= sizeof copy || span_contains(text, '\0'))
        return false;
    memcpy(copy, text.ptr, text.len);
    *address = (struct address){.family = span_contains(text, ':') ? AF_INET6 : AF_INET};
    /* Unlike inet_aton, this takes no octal, hex or short form. */
    return inet_pton(address->family, copy, address->bytes) == 1;
}

void address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    if (!inet_ntop(address->family, address->bytes, text, ADDRESS_TEXT_SIZE))
        text[0] = '\0';
}

bool address_equal(const struct address *a, const struct address *b)
{
    return a->family == b->family && memcmp(a->bytes, b->bytes, size_of(a)) == 0;
}

bool address_from_socket(struct address *address, uint16_t *port,
                         const struct sockaddr *socket_address)
{
    const struct sockaddr_in *v4 = (const void *)socket_address;
    const struct sockaddr_in6 *v6 = (const void *)socket_address;
    bool is_v4 = socket_address->sa_family == AF_INET;
    if (!is_v4 && socket_address->sa_family != AF_INET6)
        return false;

    *address = (struct address){.family = socket_address->sa_family};
    if (is_v4)
        memcpy(address->bytes, &v4->sin_addr, sizeof v4->sin_addr);
    else
        memcpy(address->bytes, &v6->sin6_addr, sizeof v6->sin6_addr);
    if (port)
        *port = ntohs(is_v4 ? v4->sin_port : v6->sin6_port);
    return true;
}

socklen_t address_to_socket(const struct address *address, uint16_t port,
                            struct sockaddr_storage *socket_address)
{
    *socket_address = (struct sockaddr_storage){.ss_family = address->family};
    if (address->family == AF_INET) {
        struct sockaddr_in *v4 = (void *)socket_address;
        v4->sin_port = htons(port);
        memcpy(&v4->sin_addr, address->bytes, sizeof v4->sin_addr);
        return sizeof *v4;
    }
    struct sockaddr_in6 *v6 = (void *)socket_address;
    v6->sin6_port = htons(port);
    memcpy(&v6->sin6_addr, address->bytes, sizeof v6->sin6_addr);
    return sizeof *v6;
}

static bool range_holds(const struct cidr *range, const struct address *address)
{
    size_t whole = range->bits / 8;
    unsigned rest = range->bits % 8;
    if (range->base.family != address->family ||
        memcmp(range->base.bytes, address->bytes, whole) != 0)
        return false;
    return rest == 0 || (range->base.bytes[whole] ^ address->bytes[whole]) >> (8 - rest) == 0;
}

static struct address ipv4_within(const struct address *address, size_t offset, uint8_t flip)
{
    struct address inner = {.family = AF_INET};
    for (size_t i = 0; i < sizeof(struct in_addr); i++)
        inner.bytes[i] = address->bytes[offset + i] ^ flip;
    return inner;
}

static struct address unmapped(const struct address *address)
{
    return range_holds(&mapped, address) ? ipv4_within(address, 12, 0) : *address;
}

bool address_embedded(struct address *embedded, const struct address *address)
{
    static const struct cidr nat64 = V6(96, 0x00, 0x64, 0xff, 0x9b);
    static const struct cidr six_to_four = V6(16, 0x20, 0x02);

    if (range_holds(&mapped, address) || range_holds(&nat64, address))
        *embedded = ipv4_within(address, 12, 0);
    else if (range_holds(&six_to_four, address))
        *embedded = ipv4_within(address, 2, 0);
    else if (range_holds(&teredo, address))
        *embedded = ipv4_within(address, 12, 0xff); /* the client, inverted (RFC 4380 4) */
    else
        return false;
    return true;
}

static const char *class_of(const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (range_holds(&classes[i].range, address))
            return classes[i].restriction;
    }
    return reserved;
}

bool address_is_loopback(const struct address *address)
{
    struct address plain = unmapped(address);
    return class_of(&plain) == loopback;
}

bool address_list_own(struct address **own, size_t *count)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return false;
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        struct address address;
        if (each->ifa_addr && address_from_socket(&address, NULL, each->ifa_addr))
            *APPEND(*own, *count) = address;
    }
    freeifaddrs(interfaces);
    return true;
}

/* P3: the dialler refuses any address that this gives a class. */
const char *address_restriction(const struct address *address, const struct address *own,
                                size_t own_count)
{
    struct address judged;
    if (!address_embedded(&judged, address))
        judged = *address;

    const char *restriction = class_of(&judged);
    if (!restriction && range_holds(&teredo, address)) {
        /* Packets go to the Teredo server too. */
        struct address server = ipv4_within(address, 4, 0);
        restriction = class_of(&server);
    }
    for (size_t i = 0; i < own_count && !restriction; i++) {
        if (address_equal(&own[i], address) || address_equal(&own[i], &judged))
            restriction = "an address of this host";
    }
    return restriction;
}

bool cidr_parse(struct cidr *cidr, struct span text, struct error *err)
{
    struct span rest = span_trim(text);
    bool has_bits = span_contains(rest, '/');
    if (!address_parse(&cidr->base, span_take_until(&rest, '/')))
        return FAIL(err, "\"%.*s\" is not a range of addresses; write one like 10.0.0.0/8",
                    SPAN_ARGS(text));

    size_t most = size_of(&cidr->base) * 8;
    uint64_t bits = most;
    if (has_bits && !span_to_number(rest, most, &bits))
        return FAIL(err, "the range \"%.*s\" has a bad length; put 0 to %zu after the slash",
                    SPAN_ARGS(text), most);
    cidr->bits = (unsigned)bits;
    return true;
}

bool cidr_contains(const struct cidr *cidr, const struct address *address)
{
    struct address plain = unmapped(address);
    return range_holds(cidr, address) || range_holds(cidr, &plain);
}
