/*
 * A connected socket, with or without TLS, as two buffers of plain bytes. The owner consumes `in`
 * and adds to `out`; its task is woken when there may be more to read or room to write.
 *
 * The end of the input, a broken input and a broken output are three facts. A peer that answers
 * early and closes breaks the output, and its answer can still be read.
 *
 * Between tasks, its empty buffers may be wiped and freed, and so may those of OpenSSL.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/buf.h"
#include "proxy/io/task.h"

struct transport {
    struct task *task;
    struct buf in, out;
    bool is_from_agent; /* set by the owner: input must then pass barrier_pass */
    bool input_ended, input_broken, output_broken;
    SSL *tls;
    unsigned long tls_error; /* OpenSSL's reason, if TLS broke the input */

    /* Private, but for `fd` and `is_blocked`. */
    int fd;
    struct buf tls_in, tls_out; /* TLS records */
    struct event on_readable, on_writable;
    bool is_readable, is_watched, is_blocked, is_shut, resets_on_close;
    bool uses_large_reads;
    bool has_buffers, was_used;
    TAILQ_ENTRY(transport) in_buffered; /* while it `has_buffers` */
};

/* Takes `fd`, which does not block. */
struct transport *transport_new(int fd, struct task *task);
/* Closes at once, with no TLS close_notify. Takes NULL. */
void transport_free(struct transport *transport);
/* How many are open in this process. */
size_t transport_count(void);

/* For a socket that is still connecting: wakes the task and clears `is_blocked` when that ends. */
void transport_await_connect(struct transport *transport);

/* Takes `tls`. Bytes in `in` become its first input, and bytes in `out` are sent unencrypted. */
void transport_start_tls(struct transport *transport, SSL *tls);
/* True once the handshake is complete. A failure breaks the input. */
bool transport_handshake(struct transport *transport);

/* Tries to add to `in`, which may move it. True if it did, or if the input just ended or broke. */
bool transport_fill(struct transport *transport);
/* Whether the peer has sent anything or closed. It asks the kernel, and waits for no event. */
bool transport_poll_input(struct transport *transport);
/* The reason for `input_broken`, as a literal. */
const char *transport_error_text(const struct transport *transport);

void transport_flush(struct transport *transport);
size_t transport_unsent(const struct transport *transport);
/* Whether the kernel, too, has sent all that it was given. */
bool transport_is_delivered(const struct transport *transport);
/* While this is false, the writer must stop: that is the back-pressure. */
bool transport_has_room(const struct transport *transport);

/* Ends the output cleanly. True once all is sent; until then, call it again when woken. */
bool transport_shut(struct transport *transport);
/*
 * For a peer that would take a plain close as a clean end: makes the close a TCP reset, even if the
 * process is killed. The end of the output by transport_shut undoes it.
 */
void transport_reset_on_close(struct transport *transport);

/* The memory in its buffers. Empty ones do not count, as they are soon given back. */
size_t transport_memory(const struct transport *transport);
