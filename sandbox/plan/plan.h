/*
 * The description of a sandbox, as plain data. A back end decides how to build it. The plan
 * is needed to build the sandbox, and the job only once it is ready, so the two are apart.
 */
#pragma once

#include "common/address.h"
#include "common/buf.h"
#include "common/descriptors.h"
#include "common/strlist.h"
#include "sandbox/files/path.h"
#include "sandbox/plan/mountpoints.h"

/* Paths and addresses as seen from inside. */
#define PLAN_SESSION_DIRECTORY "/run/postern"
#define PLAN_PROGRAM_DIRECTORY "/run/postern-bin"
#define PLAN_PROGRAM PLAN_PROGRAM_DIRECTORY "/postern"
#define PLAN_HOST_NAME "postern"
#define PLAN_LOOPBACK "127.0.0.1"

enum mount_kind {
    MOUNT_READ,    /* `source` on the host, read-only */
    MOUNT_WRITE,   /* `source` on the host */
    MOUNT_SCRATCH, /* an empty directory that ends with the sandbox */
    MOUNT_HIDDEN,  /* an empty, read-only directory */
    MOUNT_TEXT,    /* a read-only file that holds `source` */
    MOUNT_LINK,    /* a symbolic link to `source` */
    MOUNT_COPY, /* a private copy of the host's directory, which the back end mounts at `source` */
    MOUNT_MASK, /* as TEXT or HIDDEN, but an ordinary entry of a copy: see overlay.h */
};

struct mount {
    enum mount_kind kind;
    char *path; /* absolute, with no link in it */
    char *source;
    bool is_late; /* made in the running sandbox: see late_mount.h */
    size_t size;  /* of `source`, if plan_set_text gave it */
};

struct plan_listener {
    enum listener_kind kind;
    struct address address;
    uint16_t port;
    char *host; /* the one name that leads here; else "" or LISTENER_ANY_NAME */
};

static inline bool plan_listener_has_name(const struct plan_listener *listener)
{
    return listener->host[0] && strcmp(listener->host, LISTENER_ANY_NAME) != 0;
}

/* A sandbox runs nothing unless the controls that were applied are just those requested. */
enum control {
    CONTROL_NETWORK,
    CONTROL_PROCESSES,
    CONTROL_FILES,
    CONTROL_USERS,
    CONTROL_NO_CAPABILITIES,
    CONTROL_NO_NEW_PRIVS,
    CONTROL_SECCOMP,
    /* A file that is a standard stream can be reopened for writing only if it was open so. */
    CONTROL_LANDLOCK_FILES,
    /* Of the Unix sockets whose server is outside, only the session's can be reached. */
    CONTROL_LANDLOCK_SOCKETS,
    /* No process outside can be signalled, and no abstract socket of one can be reached. */
    CONTROL_LANDLOCK_SCOPE,
    CONTROL_TERMINAL,
    CONTROL_MEMORY,
    CONTROL_PIDS,
    CONTROL_COPY,
    CONTROL_COUNT,
};

#define CONTROL_BIT(control) (1U << (control))
extern const char *const control_names[CONTROL_COUNT];

struct plan {
    struct mount *mounts; /* sorted by path, and no two have one path */
    size_t mount_count;
    struct plan_listener *listeners;
    size_t listener_count;
    char *home, *directory; /* the second is where the command starts */
    uint64_t memory, pids;  /* 0 for no limit */
    bool has_terminal;
    int streams[3];                    /* borrowed, for the command; 0 for the launcher's own */
    bool has_own_users;                /* in place of namespaces and mounts */
    struct strlist access_checks;      /* then, pairs of a kind and a path: see access_checks.h */
    char *kept;                        /* where work beside the workspace is kept; or NULL */
    char *blank;                       /* an empty file on the host, to stand for others */
    struct mountpoints mountpoints;    /* plan_free removes them from the host */
    struct home_files *home_files;     /* the view's; NULL if init is to write the job's files */
    const struct guard_record *guards; /* the view's, for cleanup.h; or NULL */
};

struct job {
    unsigned time_limit; /* in seconds, after which init kills every process; 0 for none */
    struct strlist command, environment;
    struct strlist files; /* in pairs: a path under the home directory, and the contents */
};

/* The Landlock controls that this kernel offers, as bits. */
unsigned plan_landlock_controls(void);
/* The controls that the plan requests, as bits. */
unsigned plan_controls(const struct plan *plan);

/* Adds a mount, in place of any at `path`. `source` may be NULL if the kind has none. */
void plan_mount(struct plan *plan, enum mount_kind kind, const char *path, const char *source);
/* Adds a late mount, which covers an existing path. This is possible until the job runs. */
void plan_mount_late(struct plan *plan, enum mount_kind kind, const char *path, const char *source);
/* Gives the late TEXT or the MASK at `path` contents that may hold a NUL. */
void plan_set_text(struct plan *plan, const char *path, struct span text);
/* The contents of a TEXT or MASK. */
struct span plan_text(const struct mount *mount);
/* The index of the first mount whose path does not sort before `path`. */
size_t plan_find_place(const struct plan *plan, const char *path);
/* Removes the mount at exactly `path`, if there is one. */
void plan_unmount(struct plan *plan, const char *path);
/* Whether `mount` is late, or lies under one that is and would be covered by it. */
bool plan_is_late(const struct plan *plan, const struct mount *mount);
/* The innermost mount at or above `path`, or NULL. The next plan_mount may move it. */
const struct mount *plan_mount_over(const struct plan *plan, const char *path);
/* Whether the host's `path` can be seen, or changed, at the same path inside. */
bool plan_shows(const struct plan *plan, const char *path);
bool plan_lets_write(const struct plan *plan, const char *path);
/* With --read or --write, a path under the sandbox's home may be the user's, hidden or not. */
bool plan_shows_in_home(const struct plan *plan, const char *relative);

/* The addresses that the sandbox's DNS gives for names. */
struct address plan_capture_address(size_t number);
bool plan_is_capture_address(const struct address *address);

/* Adds a listener, unless there is one of its protocol at that address and port. */
void plan_listen(struct plan *plan, enum listener_kind kind, const struct address *address,
                 uint16_t port, const char *host);

/* Adds NAME=VALUE, unless the variable is set already or `value` is NULL. */
void environment_add(struct strlist *environment, const char *name, const char *value);

void plan_free(struct plan *plan);
void job_free(struct job *job);
