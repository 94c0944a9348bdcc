/* Makes a lease: the route of one allowed request, its secrets, and what the proxy must check. */
#pragma once

#include "broker/authz/inflight.h"

/* The password that the request needs for a company's proxy, or NULL. */
struct cached_secret *lease_via_secret(const struct runtime *runtime,
                                       const struct access_request *request);

/* For a request whose record has been written. If it fails, no secret has been sent. */
MUST_USE bool lease_send(const struct runtime *runtime, struct inflight *inflight,
                         struct decision *decision);
