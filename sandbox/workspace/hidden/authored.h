/*
 * What agents themselves wrote in files with hidden names. A tracked .env with such content has
 * nothing to hide, so a later run can go on with the edit, and commit it (P8).
 *
 * STATE/authored/1/ has an empty file for each path and content, named by a SHA-256 of both.
 */
#pragma once

#include "sandbox/workspace/watch/watcher_state.h"

/* At the end of a run, before its watcher ends. What cannot be recorded is hidden next time. */
void authored_record(const struct strlist *shown, struct watcher *watcher, const struct plan *plan);
/* Whether an agent wrote what the regular file at the real `path` has, in that very place. */
bool authored_has(const char *path);
