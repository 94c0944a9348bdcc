/*
 * One sandbox, from the launcher's side, in its owner's loop. It is built from a plan, says when it
 * is ready, runs one job with this process's standard streams, and says how that ended. Nothing in
 * it outlives the job, or this process.
 */
#pragma once

#include <event2/event.h>

#include "sandbox/backends/backend.h"
#include "sandbox/control/exit_status.h"

struct sandbox_owner {
    /* As in `struct launch`. It is called before sandbox_start returns. */
    void (*on_listener)(void *context, const struct plan_listener *listener, int fd);
    /* Every control that the plan requests is applied. */
    void (*on_ready)(void *context, unsigned applied);
    /* Called once. `why` is NULL if the command ran. It must not free the sandbox. */
    void (*on_end)(void *context, int status, const char *why);
    void *context;
};

struct sandbox;

/* `plan` must outlive the sandbox. NULL on failure. */
MUST_USE struct sandbox *sandbox_start(struct event_base *loop, const struct backend *backend,
                                       const struct plan *plan, const struct sandbox_owner *owner,
                                       struct error *err);
/* After on_ready, a pidfd of its first process, as late_mount takes. It is borrowed. */
int sandbox_init(const struct sandbox *sandbox);
/* After on_ready, the channel for stage_listen and stage_socket; -1 if the back end has none. */
int sandbox_sockets(const struct sandbox *sandbox);
/* Once, after on_ready. It makes the plan's late mounts first. */
MUST_USE bool sandbox_run(struct sandbox *sandbox, const struct job *job, struct error *err);
/* Passes on a signal that this process got, after sandbox_run. */
void sandbox_signal(struct sandbox *sandbox, int number);
/* While the sandbox is frozen the user has the keys back, so that Ctrl-C reaches this process. */
void sandbox_lend_terminal(struct sandbox *sandbox, bool lends);
/* Its terminal, which is borrowed; NULL if it has none, or has ended. */
struct terminal *sandbox_terminal(const struct sandbox *sandbox);
/* Before sandbox_run: gives the command a copy of `fd` in place of our descriptor `stream`. */
MUST_USE bool sandbox_set_stream(struct sandbox *sandbox, int stream, int fd, struct error *err);
/* The same on any channel to init. A terminal is left out if init has made one in its place. */
MUST_USE bool sandbox_send_stream(int channel, int stream, int source, bool has_terminal,
                                  struct error *err);
/* After sandbox_run: gives init a copy of `channel`, for init/shell.h. */
MUST_USE bool sandbox_add_shell(struct sandbox *sandbox, int channel, struct error *err);
/* Sends init the socket for init/write_tracker.h, before sandbox_run. */
MUST_USE bool sandbox_report_writes(struct sandbox *sandbox, int socket, struct error *err);
/* Kills whatever still runs, waits for it, and gives the terminal back. Takes NULL. */
void sandbox_free(struct sandbox *sandbox);
