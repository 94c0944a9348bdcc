/*
 * Mounts that are made in a running sandbox, from outside it. bwrap's time grows with the square of
 * its mounts, and it cannot mount a link, and has finished before a file is replaced in mid-run.
 */
#pragma once

#include "sandbox/plan/plan.h"

/*
 * Makes each of `mounts`, in order, in the sandbox whose first process is the pidfd `init`. It
 * waits until they are made, and needs Linux 5.12.
 *
 * - Nothing is created: a mount covers what is at its path, and is skipped if that name is gone
 *   from its directory. A file or a link covers anything but a directory.
 * - No link is followed. One at the path is covered itself; one on the way is an error.
 * - A source that equals the path means what the sandbox showed there before this call, with the
 *   mounts below it. Any other source is on the host.
 * - A process that is in a directory, or has it open, does not see a mount that covers it later.
 */
MUST_USE bool late_mount(int init, const struct mount *mounts, size_t count, struct error *err);
/* The same for the plan's late mounts, which the back end has left out. */
MUST_USE bool late_mount_plan(int init, const struct plan *plan, struct error *err);

/* Opens an entry of /proc, such as "root", for the process of the pidfd `init`; or gives -1. */
MUST_USE int late_open_entry(int init, const char *name, struct error *err);
