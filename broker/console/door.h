/* Where the console listens, and whom it lets in: by Host, by Origin and by the login token. */
#pragma once

#include <openssl/types.h>

#include "ipc/port.h"

#define DOOR_TOKEN_LENGTH 40

struct door {
    struct port port;
    X509 *cert; /* NULL for plain HTTP */
    char *url;  /* with no last slash */
    char token[DOOR_TOKEN_LENGTH + 1];
};

/* A request's head. A header that is absent is NULL. */
struct door_visit {
    const char *method, *host, *origin, *authorization;
    bool is_public; /* it asks for a file of the page, which holds no data */
};

/* Its texts need no escaping in JSON. */
struct door_refusal {
    unsigned status;
    const char *code, *message;
};

/* Fills a door that has PORT_NONE. `cert` is PEM, or NULL. */
MUST_USE bool console_door_open(struct door *door, const char *address, const char *cert,
                                struct error *err);
void door_close(struct door *door);

/* NULL if the visit may go on. */
const struct door_refusal *door_check(const struct door *door, const struct door_visit *visit);
