/*
 * A session's directory: its socket and its CA bundle, for a container to mount. Whoever can reach
 * the directory can use them, under any uid. The agent may be able to write there, so nothing in it
 * is trusted: files are made afresh through the directory's descriptor, and no link is followed.
 */
#pragma once

#include "common/error.h"
#include "common/session_directory.h"
#include "common/span.h"

struct directory {
    char *path; /* with no link in it */
    int fd, socket;
};

#define DIRECTORY_NONE ((struct directory){.fd = -1, .socket = -1})

/* Opens the directory at an absolute path, which it makes if need be. Nothing in it changes. */
MUST_USE bool directory_open(struct directory *directory, const char *path, struct error *err);
/* Whether some session's socket is listening there, of this instance or another. */
bool directory_is_taken(const struct directory *directory);
/* Writes the bundle, and the same for Java unless that is empty, and listens on the socket. */
MUST_USE bool directory_fill(struct directory *directory, struct span bundle,
                             struct span java_store, struct error *err);

/* Removes what directory_fill made, and nothing else. */
void directory_empty(const struct directory *directory);
void directory_close(struct directory *directory);
