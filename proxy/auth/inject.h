/*
 * Puts a lease's secrets into a request. The proxy does not know where credentials go: it lists
 * every header and query parameter as a slot, the broker chooses, and the lease says how to apply
 * each secret.
 *
 * The request's own head never holds a secret. Injection makes a second head, which only the
 * upstream's codec reads.
 */
#pragma once

#include "proxy/codec/request.h"
#include "proxy/filter/filter.h"

/*
 * Adds a struct auth_slot to `slots` for each header and query parameter that has a value. Their
 * spans live as long as the request's head. False if there are more than MESSAGE_SLOTS_MAX.
 */
MUST_USE bool inject_list_slots(const struct request *request, struct buf *slots);

/* The secrets of one lease, still sealed. */
struct injector;

/* Also sets `is_secret` on the fields of `request` whose values injection will replace. */
struct injector *injector_new(const struct message_lease *lease, struct head *request);
/* Takes NULL. */
void injector_free(struct injector *injector);

/*
 * Adds the filters that a signature over the body needs, and returns the new top of the stack. They
 * go above all the others, and must not be read after the injector is freed.
 */
struct filter *injector_add_filters(struct injector *injector, struct filter *below,
                                    const struct head *request);

/* The heads that leave the proxy. They are the only ones that hold secrets. */
struct outbound {
    struct head *request;
    struct head *connect; /* the CONNECT for a company's proxy, or NULL */
};

/* Applies every secret. Call it after the request's filters have released the head. */
MUST_USE bool inject(const struct injector *injector, const struct outbound *out,
                     struct error *err);
