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

enum home_mode {
    HOME_KEEPS, /* what `keep` names lasts */
    HOME_PRIVATE,
    HOME_PERSISTENT,
};

/* An entry of `import`. */
struct import_setting {
    struct strlist paths; /* under the home directory */
    struct strlist only;  /* patterns for a file's keys, or for the names in a directory; or none */
    struct strlist warn;  /* keys whose absence from the sandbox the user is told of */
    char *variable;       /* if it is set, it names the directory that holds each; or NULL */
    bool is_from_service;
};

/* A zeroed struct has the defaults. */
struct sandbox_settings {
    enum workspace_access workspace; /* `workspace`: write, copy, read or none */
    struct strlist read, write;      /* absolute paths, which need not exist */
    /* Each of these is an absolute path, or one that starts at the workspace. */
    struct strlist protect; /* cannot be changed */
    struct strlist hide;    /* reads as empty, like the workspace's .env files */
    struct strlist show;    /* a .env file that reads as it is */
    struct strlist env;     /* the caller's variables that pass; none is a secret's source */
    uint64_t memory, pids;  /* 0 for no limit */
    enum home_mode home;
    /* Paths under the home directory. One that is known to be a directory ends with a slash. */
    struct strlist keep;
    struct strlist service_keep; /* the presets', which a sandbox can do without */
    struct import_setting *imports;
    size_t import_count;
};

void sandbox_settings_free(struct sandbox_settings *settings);
