/* P3: asks the broker whether a client may connect to a host and port, and in which way. */
#pragma once

#include <openssl/x509.h>

#include "common/host.h"
#include "proxy/codec/failure.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/task.h"

struct connect_request {
    struct pending_rpc rpc;
    struct task *task;
    struct host host;
    uint16_t port;

    bool is_answered;
    struct failure failure;
    uint64_t session;
    bool is_opaque; /* a tcp:// rule applies */
    X509 *leaf;     /* otherwise, for ending the client's TLS */
};

/* Wakes `task` when it is answered. */
struct connect_request *connect_request_start(const struct caller *caller, const struct host *host,
                                              uint16_t port, struct task *task);
/* Takes NULL. */
void connect_request_free(struct connect_request *request);
