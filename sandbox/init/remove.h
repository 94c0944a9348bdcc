/*
 * The kernel refuses to remove a mount point, which would leave `rm -rf` and `git clean` half done
 * at each private copy of a guarded file (P8). Only the launcher, outside, can remove one.
 */
#pragma once

#include "sandbox/init/call.h"

/* For unlink, unlinkat and rmdir. */
bool remove_handle(const struct seccomp_notif *call, int listener);
