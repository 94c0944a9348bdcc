/*
 * Opens connections to upstreams; nothing else in the proxy does. A dial resolves the name once,
 * checks each address, connects to those very addresses in turn, and verifies TLS.
 */
#pragma once

#include "proxy/codec/failure.h"
#include "proxy/upstream/resolver.h"
#include "proxy/upstream/route.h"

/* What all dials share. It borrows the resolver. */
struct dialer;

struct dialer *dialer_new(struct resolver *resolver);
/* Both are PEM: the certificates of network.trust, and the system's roots. */
void dialer_set_trust(struct dialer *dialer, struct span own, struct span roots);

struct dial;

/*
 * Wakes `owner` when it has ended; the owner keeps the time limit. It borrows `connect`, which is
 * the head for a route that is tunnelled.
 */
struct dial *dial_start(struct dialer *dialer, const struct route *route,
                        const struct head *connect, struct task *owner);

/*
 * False until the dial has ended. Then it has either set `*transport`, which the caller takes and
 * must give a task, or set `failure`.
 */
bool dial_collect(struct dial *dial, struct transport **transport, struct failure *failure);

/* Ended or not. Takes NULL. */
void dial_free(struct dial *dial);
