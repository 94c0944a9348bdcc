/*
 * Receives the proxy's messages, and hands each to its layer. The proxy reads hostile bytes, so it
 * is not trusted: one that breaks the protocol loses its channel, and the supervisor starts
 * another.
 */
#pragma once

#include "broker/internal.h"

/* Takes the channel to a new proxy, in place of any other. */
void dispatch_attach(struct broker *broker, int fd);
