/* Listening TCP ports: those that the broker hands to the proxy, and the console's. */
#pragma once

#include "common/host.h"

struct port {
    int fd;           /* -1 if there is none */
    char *bound;      /* ADDRESS:PORT as it was bound, with the number that port 0 picked */
    char *for_client; /* the same, with loopback in place of a wildcard address */
};

#define PORT_NONE ((struct port){.fd = -1})

/* Listens on ADDRESS:PORT. After a failure errno is EINVAL if the text is at fault. */
MUST_USE bool port_open(struct port *port, const char *text, struct error *err);
void port_close(struct port *port);
