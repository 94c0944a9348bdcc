/* Starts sessions, new or restored. A new one that fails to start leaves nothing behind. */
#pragma once

#include "broker/session/session.h"
#include "certs/ca.h"

/* It borrows everything. */
struct session_setup {
    struct runtime *runtime;
    struct sessions *sessions;
    struct storage *storage;
    const struct ca *ca;
    const struct buf *roots; /* the system's, as PEM */
    const char *directory;   /* a session that names no directory gets one in here */
    const char *proxy;       /* ADDRESS:PORT of the proxy, as an agent sees it */
    bool is_sandboxed;       /* the agent is in a run's sandbox, and needs no password there */
};

/* Opens `path`, or the session's default directory if that is NULL. */
MUST_USE bool session_open_dir(const struct session_setup *setup, struct session *session,
                               const char *path, struct error *err);

/*
 * Fills the directory, makes the password and placeholders, saves and records the session, and
 * moves it into the table. Returns its description with "env", "files" and "placeholder_ids",
 * which is the only copy of the password; or NULL, and then the caller keeps the session.
 */
MUST_USE json_t *session_start(const struct session_setup *setup, struct session **session,
                               struct error *err);

/* Starts the sessions in storage. One that cannot be is logged, and its record is left alone. */
MUST_USE bool sessions_restore(struct session_setup *setup, struct error *err);
