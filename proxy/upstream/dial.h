/*
 * The one dialler. It resolves a name once, checks each address, connects to those very addresses
 * in turn, and verifies TLS. Nothing else in the proxy opens a connection to an upstream.
 */
#pragma once

#include "proxy/codec/failure.h"
#include "proxy/io/transport.h"
#include "proxy/upstream/route.h"

struct dial;

/* Wakes `owner`, who keeps the time limit, when it has ended. See via_ask for `authorization`. */
struct dial *dial_start(const struct route *route, struct span authorization, struct task *owner);

/*
 * False while it goes on. Then it has either set `*transport`, which the caller takes and must give
 * a task, or set `failure`.
 */
bool dial_collect(struct dial *dial, struct transport **transport, struct failure *failure);

/* Ended or not. Takes NULL. */
void dial_free(struct dial *dial);
