/* gRPC reports errors in a status of its own, under an HTTP status of 200. */
#pragma once

#include "proxy/codec/head.h"

/* Turns an error response into the gRPC error with the same meaning. It has no body. */
void grpc_convert_error(struct head *response, const char *message);

/* Whether a head or trailers hold gRPC's equivalent of a 401. */
bool grpc_is_unauthenticated(const struct head *head);
