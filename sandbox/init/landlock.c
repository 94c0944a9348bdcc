#include "sandbox/init/landlock.h"

#include <errno.h>
#include <fcntl.h>

#include "common/confine.h"
#include "common/file.h"
#include "sandbox/plan/plan.h"

#define RIGHTS_TO_WRITE (LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_RIGHT_TRUNCATE)

/* So that /dev/stdout works. Pipes and sockets take no rule, and need none. */
static bool allow_stream(int ruleset, int fd)
{
    return fd < 0 || (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ||
           landlock_allow_fd(ruleset, fd, RIGHTS_TO_WRITE) || errno == EBADFD;
}

bool landlock_scope(void)
{
    AUTO_FD int ruleset =
        landlock_create(LANDLOCK_RIGHT_REFER, LANDLOCK_SCOPES_SOCKETS_AND_SIGNALS);
    return ruleset >= 0 && landlock_allow_path(ruleset, "/", LANDLOCK_RIGHT_REFER) &&
           landlock_enforce(ruleset);
}

bool landlock_apply(unsigned controls, const int streams[3], struct error *err)
{
    if (!(controls & CONTROL_BIT(CONTROL_LANDLOCK_FILES)))
        return true;
    bool has_sockets = controls & CONTROL_BIT(CONTROL_LANDLOCK_SOCKETS);
    /* Any rule set forbids moving files between directories, unless it grants REFER. */
    uint64_t inside = RIGHTS_TO_WRITE | LANDLOCK_RIGHT_REFER;

    AUTO_FD int ruleset =
        landlock_create(inside | (has_sockets ? LANDLOCK_RIGHT_RESOLVE_UNIX : 0), 0);
    bool is_applied = ruleset >= 0 && landlock_allow_path(ruleset, "/", inside) &&
                      (!has_sockets || landlock_allow_path(ruleset, PLAN_SESSION_DIRECTORY,
                                                           LANDLOCK_RIGHT_RESOLVE_UNIX)) &&
                      allow_stream(ruleset, streams[0]) && allow_stream(ruleset, streams[1]) &&
                      allow_stream(ruleset, streams[2]) && landlock_enforce(ruleset) &&
                      (!(controls & CONTROL_BIT(CONTROL_LANDLOCK_SCOPE)) || landlock_scope());
    return is_applied || FAIL_ERRNO(err, "cannot apply Landlock");
}
