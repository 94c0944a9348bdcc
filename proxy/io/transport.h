/*
 * A connected socket, with or without TLS, as two buffers of plain bytes. The owner consumes `in`
 * and adds to `out`; its task is woken when there may be more to read or room to write.
 *
 * The end of the input, a broken input and a broken output are three facts. A peer that answers
 * early and closes breaks the output, and its answer can still be read.
 *
 * Between tasks its empty buffers may be wiped and freed, OpenSSL's too: see sweep.h.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/buf.h"
#include "proxy/io/idle_buffers.h"
#include "proxy/io/task.h"

struct transport {
    struct task *task;
    struct buf in, out;
    bool is_agents; /* the owner sets it: what is read must pass barrier.h */
    bool input_ended, input_broken, output_broken;
    SSL *tls;
    unsigned long tls_error; /* OpenSSL's reason, if TLS broke the input */

    int fd;
    struct buf sealed_in, sealed_out; /* TLS records */
    struct event on_readable, on_writable;
    bool is_readable, is_watched, is_blocked, is_shut, resets_on_close;
    bool reads_much;
    struct sweepable sweepable;
};

/* Takes `fd`, which does not block. */
struct transport *transport_new(int fd, struct task *task);
/* Closes at once, with no TLS farewell. Takes NULL. */
void transport_free(struct transport *transport);
/* How many are open in this process. */
size_t transport_count(void);

/* For a socket that is still connecting: wakes the task and clears `is_blocked` when that ends. */
void transport_await_connect(struct transport *transport);

/* Takes `tls`. Bytes now in `in` are its first input; those in `out` still go out as they are. */
void transport_start_tls(struct transport *transport, SSL *tls);
/* True once the handshake is complete. A failure breaks the input. */
bool transport_handshake(struct transport *transport);

/* Tries to add to `in`, which may move it. True if it did, or if the input just ended or broke. */
bool transport_fill(struct transport *transport);
/* Whether the peer has closed or spoken, asking the kernel rather than waiting for an event. */
bool transport_has_news(struct transport *transport);

void transport_flush(struct transport *transport);
size_t transport_unsent(const struct transport *transport);
/* Whether the kernel, too, has sent all that it was given. */
bool transport_is_delivered(const struct transport *transport);
/* When this is false, whatever feeds the transport stops reading. */
bool transport_has_room(const struct transport *transport);

/* Ends the output cleanly. True once all is sent; until then, call it again when woken. */
bool transport_shut(struct transport *transport);
/*
 * For a peer that would take a plain close as a clean end: makes the close a TCP reset, even if the
 * process is killed. The end of the output by transport_shut undoes it.
 */
void transport_reset_on_close(struct transport *transport);

/* The memory in its buffers. Empty ones do not count, as they are soon given back. */
size_t transport_held(const struct transport *transport);
