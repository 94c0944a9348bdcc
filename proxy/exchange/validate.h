/* A request head, checked against the way that it came in. */
#pragma once

#include "proxy/codec/request.h"

/*
 * Takes the head of `first`, and settles the one scheme, host and port that the request is for.
 * Afterwards the head has that authority, and no header that was meant for the proxy. If the
 * request cannot go on, `problem` says why.
 */
void request_read(struct request *request, const struct part *first, struct entry *entry,
                  struct failure *problem);

/* The request that a tunnel as a whole stands for. The caller frees its head. */
void request_for_tunnel(struct request *request, struct entry *entry);

/* The question for the broker, without its id and claims. */
struct message request_question(struct request *request, const struct failure *problem);

/* Whether sending it twice does no more than sending it once (RFC 9110 9.2.2). */
bool request_is_idempotent(const struct request *request);
