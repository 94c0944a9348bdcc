/* What stands around the proxy in the exchange target. Each `_check` also resets its part. */
#pragma once

#include "tests/fuzz/fuzz.h"

/* upstreams.c: a dial gives a socket pair, whose other end the input speaks through. */
void upstreams_open(bool prefer_http2);
/* The socket of the last dial but `age`, or -1. */
int upstreams_socket(size_t age);
void upstreams_close(size_t age);
bool upstreams_listen(void);
/*
 * Closes all, and lets no more be dialled. Each request that one has got must have had a lease, and
 * has secrets only in their places, unless the client may have sent one itself.
 */
void upstreams_check(bool client_knows_secret);

/* spy.c: watches the parts that exchanges write to the client. */
void spy_open(bool expects_no_secret);
/* `wire` is all that the client has got. */
void spy_check(struct span wire);

/* Adds what is waiting in a socket, if it is not -1. True if there was any. */
bool drain_socket(int fd, struct buf *into);
