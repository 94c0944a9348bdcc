/*
 * Sends messages to whichever proxy is running. With no proxy they are dropped: the next one is
 * sent the whole state after its HELLO. broker/dispatch.c receives.
 */
#pragma once

#include "ipc/channel.h"

struct proxy_link;

ALLOCATES struct proxy_link *proxy_link_new(void);
void proxy_link_free(struct proxy_link *link);

/* Takes the channel to a new proxy, or NULL, and closes the previous one. */
void proxy_link_replace(struct proxy_link *link, struct channel *channel);
bool proxy_link_is_connected(const struct proxy_link *link);
/* Changes with each proxy. An answer that is sent late must check it, since ids start afresh. */
uint64_t proxy_link_generation(const struct proxy_link *link);

MUST_USE bool proxy_link_accept_hello(struct proxy_link *link, const struct message_hello *hello,
                                      struct error *err);
/* Whether the proxy has sent its HELLO. */
bool proxy_link_is_ready(const struct proxy_link *link);
struct span proxy_link_leaf_key(const struct proxy_link *link);

/* Queues a message until the next flush. */
void proxy_link_send(struct proxy_link *link, const struct message *message);
void proxy_link_flush(struct proxy_link *link);

/* Has the proxy accept on `fd`, unless it is -1. The caller keeps `fd`. */
void proxy_link_listen(struct proxy_link *link, int fd, struct message_listen listen);
/* Sends the system's DNS settings, unless the proxy has the current ones. */
void proxy_link_update_dns(struct proxy_link *link);
