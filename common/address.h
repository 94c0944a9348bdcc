/* IP addresses, and which of them are not on the public internet. Nothing here opens a socket. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "common/error.h"
#include "common/span.h"

struct address {
    sa_family_t family; /* AF_INET or AF_INET6 */
    uint8_t bytes[16];  /* in network order; those that IPv4 does not use are zero */
};

#define ADDRESS_TEXT_SIZE INET6_ADDRSTRLEN

/* Takes four plain decimal numbers, or IPv6 without brackets or a zone. */
MUST_USE bool address_parse(struct address *address, struct span text);
void address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE]);
bool address_equal(const struct address *a, const struct address *b);

/* False for other families. `port` may be NULL. */
MUST_USE bool address_from_socket(struct address *address, uint16_t *port,
                                  const struct sockaddr *socket_address);
socklen_t address_to_socket(const struct address *address, uint16_t port,
                            struct sockaddr_storage *socket_address);

/* In 127/8, mapped into IPv6 or not, or ::1. */
bool address_is_loopback(const struct address *address);

/* The IPv4 address that an IPv6 one leads to (mapped, NAT64, 6to4, Teredo), if there is one. */
MUST_USE bool address_embedded(struct address *embedded, const struct address *address);

/* Appends this host's addresses to an array, or sets errno. */
MUST_USE bool address_list_own(struct address **own, size_t *count);
/*
 * NULL for a public address. Otherwise its class, as words to follow "it is": "a loopback
 * address", "a cloud metadata address". `own` lists this host's addresses. An IPv6 address that
 * embeds an IPv4 one (mapped, NAT64, 6to4, Teredo) is judged as that one.
 */
const char *address_restriction(const struct address *address, const struct address *own,
                                size_t own_count);

/* A range such as 10.0.0.0/8; one address alone is a range too. */
struct cidr {
    struct address base;
    unsigned bits;
};

MUST_USE bool cidr_parse(struct cidr *cidr, struct span text, struct error *err);
/* An IPv4 range also holds its addresses when they are mapped into IPv6. */
bool cidr_contains(const struct cidr *cidr, const struct address *address);
