/* AUTH_SIGV4: replaces the signature that a client made with a token by one with the real key. */
#pragma once

#include "ipc/auth.h"
#include "proxy/filter/filter.h"

/*
 * A request filter. If the client sends no hash of the body, it holds the head back until it has
 * hashed the body. If the body's chunks are signed, it signs them again. It borrows both arguments.
 */
struct filter *aws_sign_filter(struct filter *below, const struct auth *auth,
                               const struct head *request);

/* Signs `head`, after `filter` has released it and before any of the body is read. */
bool aws_sign_head(const struct auth *auth, struct filter *filter, struct head *head,
                   struct error *err);
