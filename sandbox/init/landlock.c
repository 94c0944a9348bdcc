#include "sandbox/init/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/plan/plan.h"

/* Headers lag behind kernels. */
#define RIGHT_REFER (UINT64_C(1) << 13)
#define RIGHT_TRUNCATE (UINT64_C(1) << 14)
#define RIGHT_RESOLVE_UNIX (UINT64_C(1) << 16)
#define SCOPE_ABSTRACT_SOCKETS UINT64_C(1)
#define SCOPE_SIGNALS UINT64_C(2)
#define VERSION_WITH_TRUNCATE 3
#define VERSION_WITH_SCOPES 6
#define VERSION_WITH_RESOLVE_UNIX 9

#define RIGHTS_TO_WRITE (LANDLOCK_ACCESS_FS_WRITE_FILE | RIGHT_TRUNCATE)

unsigned landlock_controls(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return (version >= VERSION_WITH_TRUNCATE ? CONTROL_BIT(CONTROL_LANDLOCK_FILES) : 0) |
           (version >= VERSION_WITH_SCOPES ? CONTROL_BIT(CONTROL_LANDLOCK_SCOPE) : 0) |
           (version >= VERSION_WITH_RESOLVE_UNIX ? CONTROL_BIT(CONTROL_LANDLOCK_SOCKETS) : 0);
}

static bool allow(int ruleset, int fd, uint64_t rights)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

static bool allow_directory(int ruleset, const char *path, uint64_t rights)
{
    AUTO_FD int fd = open(path, O_PATH | O_CLOEXEC);
    return allow(ruleset, fd, rights);
}

/* So that /dev/stdout works. Pipes and sockets take no rule, and need none. */
static bool allow_stream(int ruleset, int fd)
{
    return fd < 0 || (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ||
           allow(ruleset, fd, RIGHTS_TO_WRITE) || errno == EBADFD;
}

bool landlock_scope(void)
{
    const struct {
        uint64_t files, network, scopes;
    } handled = {RIGHT_REFER, 0, SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS};
    AUTO_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    return ruleset >= 0 && allow_directory(ruleset, "/", RIGHT_REFER) &&
           syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}

bool landlock_apply(unsigned controls, const int streams[3], struct error *err)
{
    if (!(controls & CONTROL_BIT(CONTROL_LANDLOCK_FILES)))
        return true;
    bool has_sockets = controls & CONTROL_BIT(CONTROL_LANDLOCK_SOCKETS);
    /* Any rule set forbids moving files between directories, unless it grants REFER. */
    uint64_t inside = RIGHTS_TO_WRITE | RIGHT_REFER;
    struct landlock_ruleset_attr handled = {
        .handled_access_fs = inside | (has_sockets ? RIGHT_RESOLVE_UNIX : 0),
    };

    AUTO_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool is_applied =
        ruleset >= 0 && allow_directory(ruleset, "/", inside) &&
        (!has_sockets || allow_directory(ruleset, PLAN_SESSION_DIRECTORY, RIGHT_RESOLVE_UNIX)) &&
        allow_stream(ruleset, streams[0]) && allow_stream(ruleset, streams[1]) &&
        allow_stream(ruleset, streams[2]) && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0 &&
        (!(controls & CONTROL_BIT(CONTROL_LANDLOCK_SCOPE)) || landlock_scope());
    return is_applied || FAIL_ERRNO(err, "cannot apply Landlock");
}
