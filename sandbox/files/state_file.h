/* Postern's own records in the state directory, which no agent can write. */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"

/* Adds the contents of a record. A record that does not exist yet is empty. */
MUST_USE bool state_file_read(const char *path, size_t limit, struct buf *out, struct error *err);
/* Adds the sorted names in a directory of records. One that does not exist yet is empty. */
MUST_USE bool state_file_list(const char *path, struct strlist *names, struct error *err);
MUST_USE bool state_file_append(const char *path, struct span bytes, struct error *err);
/* These wait for an exclusive lock, on PATH.lock or on a directory. Close the result to unlock. */
MUST_USE int state_file_lock(const char *path, struct error *err);
MUST_USE int state_file_lock_directory(const char *path, struct error *err);
