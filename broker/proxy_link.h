/*
 * The broker's end of the channel to the proxy. The proxy reads hostile bytes, so it is not
 * trusted: one that breaks the protocol loses its channel, and the supervisor starts another.
 */
#pragma once

#include "common/dns_settings.h"
#include "ipc/channel.h"

struct broker;

struct proxy_link {
    struct channel *channel; /* NULL between proxies */
    bool is_ready;           /* it has said HELLO */
    struct buf leaf_key;

    struct dns_stamp dns; /* of the settings that it has, if `has_dns` */
    bool has_dns, has_dns_failed;
    bool has_checked_dns; /* since the last flush */
};

/* Takes the channel to a new proxy, in place of any other. */
void proxy_link_attach(struct broker *broker, int fd);
/* Closes the channel and every open exchange. */
void proxy_link_detach(struct broker *broker);

/* Queues a message. With no proxy it does nothing: the next one is told all after its HELLO. */
void proxy_link_send(struct proxy_link *link, const struct message *message);
void proxy_link_flush(struct proxy_link *link);

void proxy_link_configure(struct broker *broker);
/* Has the proxy accept on `fd`, unless it is -1, for a session's number or 0. */
void proxy_link_listen(struct proxy_link *link, uint64_t session, int fd);
