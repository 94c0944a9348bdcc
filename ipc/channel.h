/*
 * Messages over a Unix socket pair, each behind its length. Sending only queues: the owner calls
 * channel_flush once in each turn of its loop, so one write carries all that is pending. Bytes are
 * wiped once they are sent or handled.
 */
#pragma once

#include <event2/event.h>

#include "ipc/message.h"

/* A peer that lets this much pile up unread is treated as dead. */
#define CHANNEL_BACKLOG_MAX (256 * MIB)

struct channel_owner {
    enum process self, peer;
    /* Returns false to end the channel. It must not free the channel. */
    bool (*on_message)(void *context, const struct message *message, struct error *err);
    /* Called once, from the loop; `why` is NULL if the peer just left. It may free the channel. */
    void (*on_close)(void *context, const char *why);
    void *context;
};

struct channel;

/* Takes `fd`. */
struct channel *channel_new(struct event_base *loop, int fd, const struct channel_owner *owner);
void channel_free(struct channel *channel);

/*
 * Whether much is waiting to be sent. The proxy then starts no new work, and the broker reads no
 * more questions. The proxy always reads, so the two cannot wait for each other.
 */
bool channel_is_congested(const struct channel *channel);

/* A failure of either shows as on_close. */
void channel_send(struct channel *channel, const struct message *message);
void channel_flush(struct channel *channel);
