/* An agent's `sandbox:` settings, which `postern run` applies. A zeroed struct has the defaults. */
#pragma once

#include "common/error.h"
#include "policy/texts.h"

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
    struct texts read, write;        /* absolute paths, which need not exist */
    /* Each of these is an absolute path, or one that starts at the workspace. */
    struct texts protect;     /* cannot be changed */
    struct texts hide;        /* reads as empty, like the workspace's .env files */
    struct texts show;        /* a .env file that reads as it is */
    struct texts env;         /* the caller's variables that pass; none is a secret's source */
    uint64_t memory, pids;    /* 0 for no limit */
    bool has_persistent_home; /* `home`: private or persistent */
};

/*
 * Takes a flag's value as the file would take it under `key`, which is one of the names above. It
 * adds to a list and replaces anything else. A relative `read` or `write` starts at the working
 * folder. The error does not name the flag.
 */
MUST_USE bool sandbox_settings_set(struct sandbox_settings *settings, struct policy *policy,
                                   const char *key, const char *value, struct error *err);
void sandbox_settings_free(struct sandbox_settings *settings);
