/*
 * Git's hard links in a private copy. Linking a file copies it up, and without root overlayfs then
 * gives it another inode number. A local `git clone` takes that for an attack and dies (P8). It
 * copies the file instead if the link fails, so init makes such a link fail.
 */
#pragma once

#include "sandbox/init/call.h"

/* The handler of link and linkat for notify.c. It answers the call itself, if at all. */
bool link_handle(const struct seccomp_notif *call, int listener);
