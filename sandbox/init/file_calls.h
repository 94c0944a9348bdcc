/* Handlers, for notify.c, of file calls that Postern's mounts would otherwise make fail (P8). */
#pragma once

#include "sandbox/init/call.h"

/* For rename, renameat and renameat2. */
bool rename_handle(const struct seccomp_notif *call, int listener);
/*
 * Their handler where there are live files. A live directory in an overlay, and a guarded
 * directory's private copy, are mounts in what is one tree on the host. So that `git mv` works
 * across their edges (P8), init copies the source and then removes it.
 */
bool rename_handle_across(const struct seccomp_notif *call, int listener);
/* For link and linkat. It answers the call itself, if at all. */
bool link_handle(const struct seccomp_notif *call, int listener);
/* For unlink, unlinkat and rmdir. */
bool remove_handle(const struct seccomp_notif *call, int listener);
