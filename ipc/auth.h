/*
 * How a secret gets into a request. The proxy lists the request's slots, the broker decides which
 * of them get a secret, and the lease says how each secret is applied.
 */
#pragma once

#include "common/secret.h"
#include "policy/place.h"

enum slot_shape {
    SLOT_OTHER,  /* the value holds no token */
    SLOT_TOKEN,  /* a token alone, or in a standard form: `Bearer T`, `Token token="T"` */
    SLOT_BASIC,  /* a token is the user name or the password of Basic authentication */
    SLOT_SIGNED, /* a token is the key id of an AWS signature */
    SLOT_MIXED,  /* a token among other text, which may be someone else's key */
};

/*
 * One header or query parameter of a request. The proxy does not know where credentials go, so it
 * lists them all. The broker sees no value, except for a token and its companion.
 */
struct auth_slot {
    uint8_t kind;     /* enum place_kind */
    uint8_t shape;    /* enum slot_shape */
    struct span name; /* a header's as it was sent; a query parameter's decoded */
    struct span token;
    struct span companion; /* SLOT_BASIC: the other half; SLOT_SIGNED: the signature's scope */
};

enum auth_type {
    AUTH_NONE,
    AUTH_SWAP,   /* put `secret` in place of `token`, in the slot with this `place` and `name` */
    AUTH_HEADER, /* set the header `name` to `secret` */
    AUTH_SIGV4,  /* sign the request again; `secret` is a key for one day, region and service */
    AUTH_PROXY,  /* `secret` is the Proxy-Authorization for a company's proxy */
};

/* One secret and the way to apply it. It holds a reference to each secret, and borrows its spans.
 */
struct auth {
    uint8_t type; /* enum auth_type */
    struct secret *secret;

    uint8_t place; /* enum place_kind */
    struct span name, token;

    struct secret *key_id, *session_token; /* for AUTH_SIGV4; the second may be NULL */

    /*
     * A server may return a URL with the key in it, as for the second step of an upload. There the
     * proxy replaces the scrubbed value number `scrub_id` with `url_token`. 0 means none.
     */
    uint64_t scrub_id;
    struct span url_token;
};

static inline void auth_clear(struct auth *auth)
{
    secret_unref(auth->secret);
    secret_unref(auth->key_id);
    secret_unref(auth->session_token);
    *auth = (struct auth){0};
}
