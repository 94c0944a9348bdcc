/*
 * The state directory: where it is, what lies in it and which instances are alive.
 *
 *   serve.lock                held by the directory's one `serve`
 *   serve/                    the sessions and the CA that `serve` keeps over a restart
 *   audit/                    the audit log
 *   audit.key, audit.pub      the key that signs it
 *   seals/                    a signed record of each chain's last checkpoint
 *   reserve                   space that is set aside for a start on a full disk
 *   instances/ID/lock         held by the instance's supervisor for as long as it lives
 *   instances/ID/admin.sock   its admin API
 *
 * Paths that these functions return are for mem_free.
 */
#pragma once

#include <sys/types.h>

#include "common/buf.h"
#include "common/strlist.h"

#define STATE_SERVE_LOCK "serve.lock"
#define STATE_SERVE "serve"
#define STATE_AUDIT "audit"
#define STATE_INSTANCES "instances"
#define STATE_INSTANCE_LOCK "lock"
#define STATE_ADMIN_SOCKET "admin.sock"

#define STATE_DIRECTORY_MODE 0700
/* An instance's id is this many lower-case hex digits. */
#define STATE_ID_LENGTH 12

/* The absolute path of `given` (--state; may be NULL), else POSTERN_STATE, else the default. */
MUST_USE char *state_find(const char *given, struct error *err);

/* `path`, from the working directory if it is relative. It need not exist. */
MUST_USE char *state_absolute(const char *path, struct error *err);

/* STATE/NAME */
ALLOCATES char *state_path(const char *state, const char *name);
/* STATE/instances/ID/NAME, or the instance's directory if `name` is NULL. */
ALLOCATES char *state_instance_path(const char *state, const char *id, const char *name);

/*
 * Makes the directory of a new instance. That takes space on most file systems, and only a running
 * instance can prune the audit log, so on a full disk this draws on the reserve.
 */
MUST_USE bool state_make_instance(const char *state, const char *id, struct error *err);

/* False if the disk is nearly full. */
bool state_has_space(const char *state);

bool state_is_id(const char *text);
/* False, too, for text that is no id. */
bool state_is_live(const char *state, const char *id);
/* Adds the live ids, sorted. A state directory that does not exist has no instances. */
MUST_USE bool state_list_live(const char *state, struct strlist *ids, struct error *err);

/* Records: Postern's own files in the state directory, which no agent can write. */

/* Adds the contents of a record. A record that does not exist yet is empty. */
MUST_USE bool state_file_read(const char *path, size_t limit, struct buf *out, struct error *err);
/* Adds the sorted names in a directory of records. One that does not exist yet is empty. */
MUST_USE bool state_file_list(const char *path, struct strlist *names, struct error *err);
MUST_USE bool state_file_append(const char *path, struct span bytes, struct error *err);
/* These wait for an exclusive lock, on PATH.lock or on a directory. Close the result to unlock. */
MUST_USE int state_file_lock(const char *path, struct error *err);
MUST_USE int state_file_lock_directory(const char *path, struct error *err);

/*
 * A non-blocking Unix socket that listens at `path`, of any length, with `mode`; or -1. It replaces
 * a socket that nobody listens on, and nothing else.
 */
MUST_USE int state_listen(const char *path, mode_t mode, struct error *err);
/* A blocking connection to `path`, of any length; or -1, with errno set. */
MUST_USE int state_connect(const char *path, struct error *err);
