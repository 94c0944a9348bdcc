/* Reads the server's name from a TLS ClientHello, where the proxy is not (yet) the TLS server. */
#pragma once

#include "common/host.h"

/* A hello that is not whole within this many bytes is malformed. */
#define HELLO_MAX (64 * KIB)

enum hello {
    HELLO_INCOMPLETE,
    HELLO_NOT_TLS,
    HELLO_MALFORMED,
    HELLO_NAMELESS,
    HELLO_NAMED,
};

/* `bytes` are the first of a connection. `host` is set only for HELLO_NAMED. */
enum hello hello_read(struct span bytes, struct host *host);
