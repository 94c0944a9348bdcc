/*
 * Turns a name into addresses, by /etc/hosts and DNS. No search list applies. The proxy cannot open
 * the system's files, so the broker sends their settings.
 */
#pragma once

#include "common/host.h"
#include "ipc/message.h"
#include "proxy/io/task.h"

#define LOOKUP_ADDRESSES_MAX 16

struct resolver;

struct resolver *resolver_new(void);
/* `server` is ADDRESS:PORT, or empty for the system's. */
void resolver_set_server(struct resolver *resolver, struct span server);
/* Takes `hosts_fd`, which is /etc/hosts. */
void resolver_set_system(struct resolver *resolver, const struct message_dns *settings,
                         int hosts_fd);

struct lookup {
    bool is_done;
    struct address addresses[LOOKUP_ADDRESSES_MAX]; /* IPv4 first */
    size_t count;
    struct error error; /* if there are no addresses */

    /* Private. */
    struct resolver *resolver;
    struct task *task; /* NULL once nobody waits */
    struct host host;
    size_t sources_tried;
};

/* Wakes `task` when it is done. */
struct lookup *lookup_start(struct resolver *resolver, const struct host *host, struct task *task);
/* Done or not. Takes NULL. */
void lookup_free(struct lookup *lookup);
