/* The first step of an exchange: checks a request's head against the connection that it came on. */
#pragma once

#include "proxy/codec/request.h"

/*
 * Takes the head of `first`, and determines the one scheme, host and port that the request is for.
 * Afterwards the head has that authority, and no header that was meant for the proxy. If the
 * request cannot go on, `failure` says why.
 */
void request_validate(struct request *request, const struct part *first, struct ingress *ingress,
                      struct failure *failure);

/* The request that stands for a whole tunnel. The caller frees its head. */
void request_for_tunnel(struct request *request, struct ingress *ingress);

/* The AUTHORIZE message, without its id and slots. It borrows from both arguments. */
struct message request_to_message(struct request *request, const struct failure *failure);

/* Whether sending the request twice has the same effect as sending it once (RFC 9110 9.2.2). */
bool request_is_idempotent(const struct request *request);
