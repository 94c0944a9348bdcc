/* Where the console listens, and whom it lets in: by Host, by Origin and by the login token. */
#pragma once

#include <openssl/types.h>

#include "ipc/port.h"

#define CONSOLE_TOKEN_LENGTH 40

struct console_auth {
    struct port port;
    X509 *cert; /* NULL for plain HTTP */
    char *url;  /* with no trailing slash */
    char token[CONSOLE_TOKEN_LENGTH + 1];
};

/* A request's head. A header that is absent is NULL. */
struct console_request {
    const char *method, *host, *origin, *authorization;
    bool is_public; /* it asks for a file of the page, which holds no data */
};

struct console_refusal {
    unsigned status;
    const char *code, *message;
};

/*
 * Listens, for as long as the process lives. `cert` is PEM, or NULL for plain HTTP, which is
 * allowed only on loopback. With NULL for `token`, it makes a new one.
 */
MUST_USE bool console_auth_open(struct console_auth *auth, const char *address, const char *cert,
                                const char *token, struct error *err);

/* NULL if the request may go on. */
const struct console_refusal *console_auth_check(const struct console_auth *auth,
                                                 const struct console_request *request);
