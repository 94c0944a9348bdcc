/* Sends a nonce to listeners that `postern verify` has started. They tell whether it came. */
#pragma once

#include <jansson.h>
#include <sys/socket.h>

#include "common/base.h"

#define NET_PROBE_TARGETS_MAX 128

/* The string at `key` of a target or of the probes' parameters, or "". */
static inline const char *probes_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

/* A target is {"kind": "tcp", "udp" or "abstract", "host": an address or a name, "port"}. */
MUST_USE bool net_probe_locate(const json_t *target, struct sockaddr_storage *place,
                               socklen_t *size);
/* A socket that suits the target and does not block, or -1. */
MUST_USE int net_probe_socket(const json_t *target, const struct sockaddr_storage *place);

/* Tries all at once, for a moment. Gives the number that it could try. */
size_t net_probe_all(const json_t *targets, const char *nonce);
