/* The one session of a `postern run`, and the listeners that its sandbox has made for it. */
#pragma once

#include "broker/sandbox_check.h"
#include "broker/session/session.h"

struct run_listener {
    int fd;
    uint8_t kind;
    char *host;
};

struct broker_run {
    uint64_t session; /* its number; the operator may end it like any other */
    json_t *ready;    /* for the supervisor, until it has been sent */
    struct run_listener *listeners;
    size_t listener_count;
    struct sandbox_check *sandbox; /* NULL until the launcher has described it */

    /* Only the launcher can freeze the sandbox. */
    bool wants_freeze, has_asked_to_freeze, is_frozen;
    char *freeze_error; /* why the last try failed, or NULL */
};

MUST_USE bool run_open(struct broker *broker, struct error *err);
/* Ends the session. Under `serve` it does nothing. */
void run_close(struct broker *broker);

/* NULL under `serve`, or once it has ended. */
struct session *run_session(const struct broker *broker);

/* Whether the run can go over to the policy `next`. The error says what to do if not. */
MUST_USE bool run_can_follow(struct broker *broker, struct policy *next, struct error *err);

/* Takes a FROZEN document. A sandbox that the launcher froze of its own accord is paused too. */
void run_note_frozen(struct broker *broker, struct span text);
/* A NEWS document if the launcher is to freeze, thaw or end the sandbox; else NULL. */
json_t *run_take_news(struct broker *broker);

/* Takes `fd`, and keeps it for every proxy to come. */
void run_adopt(struct broker *broker, int fd, const struct message_listen *listen);
/* Tells a new proxy of those listeners. */
void run_announce(const struct session *session);
/* Closes them, so that clients of a session that has ended are turned away and do not wait. */
void run_drop_listeners(struct broker_run *run);
