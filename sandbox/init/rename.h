/*
 * Renaming a directory in a private copy. Without root, overlayfs answers EXDEV for a directory
 * that a lower layer has a part in, which `git mv` and most languages' libraries take as a failure
 * (P8). So init first rebuilds such a directory in the upper layer, under the same name. It also
 * moves files between an overlay and the live directories that are mounted in it.
 */
#pragma once

#include "sandbox/init/notify.h"

/* The handler of rename, renameat and renameat2 for notify.c. */
bool rename_handle(const struct seccomp_notif *call, int listener);
