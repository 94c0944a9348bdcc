/* An agent's `sandbox:` settings, which `postern run` applies. */
#pragma once

#include "common/strlist.h"

enum workspace_access {
    WORKSPACE_WRITE,
    WORKSPACE_READ,
    WORKSPACE_NONE,
    WORKSPACE_COPY,
    WORKSPACE_COUNT,
};

extern const char *const workspace_names[WORKSPACE_COUNT];

/* A zeroed struct has the defaults. */
struct sandbox_settings {
    enum workspace_access workspace; /* `workspace`: write, copy, read or none */
    struct strlist read, write;      /* absolute paths, which need not exist */
    /* Each of these is an absolute path, or one that starts at the workspace. */
    struct strlist protect;   /* cannot be changed */
    struct strlist hide;      /* reads as empty, like the workspace's .env files */
    struct strlist show;      /* a .env file that reads as it is */
    struct strlist env;       /* the caller's variables that pass; none is a secret's source */
    uint64_t memory, pids;    /* 0 for no limit */
    bool has_persistent_home; /* `home`: private or persistent */
};

void sandbox_settings_free(struct sandbox_settings *settings);
