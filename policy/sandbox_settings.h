/* An agent's `sandbox:` settings, which `postern run` applies. A zeroed struct has the defaults. */
#pragma once

#include "common/error.h"
#include "common/strlist.h"

struct policy;

enum workspace_access {
    WORKSPACE_WRITE,
    WORKSPACE_READ,
    WORKSPACE_NONE,
    WORKSPACE_COPY,
    WORKSPACE_COUNT,
};

extern const char *const workspace_names[WORKSPACE_COUNT];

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

/*
 * Takes a flag's value as the file would take it under `key`, which is one of the names above. It
 * adds to a list and replaces anything else. A relative `read` or `write` starts at the working
 * directory. The error does not name the flag.
 */
MUST_USE bool sandbox_settings_set(struct sandbox_settings *settings, struct policy *policy,
                                   const char *key, const char *value, struct error *err);
void sandbox_settings_free(struct sandbox_settings *settings);
