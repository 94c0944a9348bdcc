/*
 * Turns a name into addresses, by /etc/hosts and c-ares. The name is asked as it is: no search list
 * applies. The proxy opens no file, so the system's settings come from the broker.
 */
#pragma once

#include "common/host.h"
#include "ipc/message.h"
#include "proxy/io/task.h"

#define LOOKUP_ADDRESSES_MAX 16

/* `server` is ADDRESS:PORT, or empty for the system's. */
void resolver_configure(struct span server);
/* Takes the descriptor `hosts`. */
void resolver_set_system(const struct message_dns *settings, int hosts);

struct lookup {
    bool is_done;
    const char *error;                              /* why there are no addresses */
    struct address addresses[LOOKUP_ADDRESSES_MAX]; /* IPv4 first */
    size_t count;

    struct task *task; /* NULL once nobody waits */
    struct host host;
    size_t sources_tried;
};

/* Wakes `task` when it is done. */
struct lookup *lookup_start(const struct host *host, struct task *task);
/* Done or not. Takes NULL. */
void lookup_free(struct lookup *lookup);
