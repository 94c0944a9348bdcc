/*
 * Renaming a directory in a private copy. Without root, overlayfs answers EXDEV for a directory
 * that a lower layer has a part in, which `git mv` and most languages' libraries take as a failure
 * (P8). So init first rebuilds such a directory in the upper layer, under the same name.
 */
#pragma once

#include "sandbox/init/call.h"

/* The handler of rename, renameat and renameat2 for notify.c. */
bool rename_handle(const struct seccomp_notif *call, int listener);
/*
 * Their handler where there are live files. A live directory in an overlay, and a guarded
 * directory's private copy, are mounts in what is one tree on the host. So that `git mv` works
 * across their edges (P8), init copies the source and then removes it.
 */
bool rename_handle_across(const struct seccomp_notif *call, int listener);
