/*
 * A program in the sandbox may confine itself further with Landlock, as agents do for their tool
 * calls. A call that init makes for such a program must follow those rules too.
 */
#pragma once

#include <sys/types.h>

#include "sandbox/init/call.h"

/* The children of init that are no orphans: the command as number 0, and then the shells. */
#define DOMAIN_CHILDREN_MAX 33
/* `pid` is 0 once the child has ended. */
void domain_set_child(size_t index, pid_t pid);
/* For landlock_restrict_self, in notify.c's table. It only records the rule set. */
bool domain_handle(const struct seccomp_notif *call, int listener);
/* Whether any process has confined itself. */
bool domain_has_any(void);
/*
 * Calls `act` under the rules of the thread `tid` and its ancestors, or not at all if those are not
 * known. It may run in another thread, so errno does not carry over.
 */
void domain_run(uint32_t tid, void (*act)(void *context), void *context);
