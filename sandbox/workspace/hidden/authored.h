/*
 * Records the contents that agents wrote to files with hidden names. A tracked .env with such
 * contents has nothing to hide, so a later run can continue the edit, and commit it (P8).
 *
 * STATE/authored/1/ has an empty file for each path and content, named by a SHA-256 of both.
 */
#pragma once

#include "sandbox/workspace/watch/watcher_state.h"

/* Call it at the end of a run, before the watcher ends. An unrecorded file is hidden next time. */
void authored_record(const struct strlist *shown, struct watcher *watcher, const struct plan *plan);
/* Whether an agent wrote the present contents of the regular file at the real `path`, there. */
bool authored_has(const char *path);
