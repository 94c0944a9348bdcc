/* The files that the policy and the flags of a run ask to show, protect and hide. */
#pragma once

#include "common/strlist.h"

enum view_access {
    VIEW_WRITE,
    VIEW_READ,
    VIEW_NONE,
    VIEW_COPY, /* mounted as VIEW_READ; overlay_begin then puts a private copy there */
};

/* Paths are absolute. */
struct view_spec {
    enum view_access workspace; /* the working directory */
    struct strlist read, write;
    struct strlist protect;   /* read-only even in a writable directory */
    struct strlist hide;      /* shown as empty, if they would be shown at all */
    struct strlist sources;   /* the paths of `hide` that secrets are read from */
    struct strlist arguments; /* the paths that arguments of `command:` sources name */
    struct strlist show;      /* .env files that are not to be hidden */
    const char *policy;       /* the policy's file, or NULL */
    const char *state;        /* the state directory: hidden, and no other path may lie in it */
    const char *session;      /* the directory to mount at PLAN_SESSION_DIRECTORY */
    const char *home; /* a directory that keeps the agent's home, or NULL for a scratch one */
    const struct policy *rules; /* says what is kept and imported; or NULL */
    const char *command;        /* the program as typed, or NULL */
};
