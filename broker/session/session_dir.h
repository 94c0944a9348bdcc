/*
 * A session's directory: its socket and its CA bundle, for a container to mount. Whoever can reach
 * the directory can use them, under any uid. The agent may be able to write there, so nothing in it
 * is trusted: files are made afresh through the directory's descriptor, and no link is followed.
 */
#pragma once

#include "common/error.h"
#include "common/session_directory.h"
#include "common/span.h"

struct session_dir {
    char *path; /* with no link in it */
    int fd, socket;
    bool is_default; /* it is in the state directory, and is removed with its session */
};

#define SESSION_DIR_NONE ((struct session_dir){.fd = -1, .socket = -1})

/* Opens the directory at an absolute path, which it makes if need be. Nothing in it changes. */
MUST_USE bool session_dir_open(struct session_dir *dir, const char *path, struct error *err);
/* Whether some session's socket is listening there, of this instance or another. */
bool session_dir_has_listener(const struct session_dir *dir);
/* Writes the bundle, and the Java trust store unless it is empty, and listens on the socket. */
MUST_USE bool session_dir_fill(struct session_dir *dir, struct span bundle, struct span java_store,
                               struct error *err);

/* Removes the files that session_dir_fill made, and a default directory. Nothing else. */
void session_dir_clear(const struct session_dir *dir);
void session_dir_close(struct session_dir *dir);
