/*
 * The broker's own calls: to token endpoints, Vault and the like. They run in its loop and need no
 * agent's rule. They obey `network.pin`, `trust`, `resolver` and `via`, ignore proxy variables and
 * ~/.netrc, verify TLS and follow no redirect. Connections are kept for the next call. libcurl is
 * loaded at the first call, so an instance that makes none does not pay for it.
 */
#pragma once

#include <event2/event.h>

#include "common/clock.h"
#include "common/secret.h"
#include "policy/policy.h"

#define HTTP_DEFAULT_TIME_LIMIT (20 * CLOCK_SECOND)
#define HTTP_DEFAULT_SIZE_LIMIT MIB
#define HTTP_HEADERS_MAX 8

struct http;
struct http_call;

/* Nothing in it is needed once http_start returns. */
struct http_request {
    const char *method; /* NULL for GET, or for POST if there is a body */
    const char *url;
    const char *headers[HTTP_HEADERS_MAX]; /* "Name: value"; a NULL is skipped */
    const struct secret *secret_header;    /* one more, or NULL */
    struct span body;
    const struct secret *secret_body; /* in place of `body`, or NULL */
    /* Nothing secret goes either way, so plain HTTP may go beyond loopback and names pinned to it.
     */
    bool is_public;
    int64_t time_limit; /* for the whole call; 0 for the default */
    size_t size_limit;  /* of the response's body; 0 for the default */
};

/* It lasts until the callback returns, and is then wiped. */
struct http_response {
    const struct error *failure; /* why there is no response, naming the host; or NULL */
    unsigned status;
    struct span
        body; /* if the request `is_public`; never for an error or a log; a NUL follows it */
    const struct secret *secret_body; /* if it is not */
    int64_t retry_after;              /* from Retry-After, in milliseconds, or 0 */
};

/* Called once, from the loop, never from within http_start. It may start and cancel other calls. */
typedef void http_done_fn(void *context, const struct http_response *response);

/* It opens and loads nothing. */
struct http *http_new(struct event_base *loop);
/* Cancels the calls that are left. Takes NULL. Not from within a callback. */
void http_free(struct http *http);

/* Adds the certificates of `network.trust` to `trust`, and the system's to `roots`, as PEM. */
MUST_USE bool http_read_trust(const struct policy *policy, struct buf *trust, struct buf *roots,
                              struct error *err);
/*
 * Comes before the first call, and again at each reload; running calls go on as they began. It
 * borrows `policy` until the next time, and copies `trust` and `roots`, which are PEM.
 */
void http_configure(struct http *http, const struct policy *policy, struct span trust,
                    struct span roots);
/*
 * Says how to borrow the password of `network.via`, which is asked for as each call starts. While
 * `get` gives NULL, calls that need the password fail.
 */
void http_set_via_password(struct http *http, struct secret *(*get)(void *context), void *context);

/* Every failure, a bad URL too, arrives through `done`. The call is gone once that is called. */
struct http_call *http_start(struct http *http, const struct http_request *request,
                             http_done_fn *done, void *context);
/* `done` is not called. Takes NULL. */
void http_cancel(struct http_call *call);
