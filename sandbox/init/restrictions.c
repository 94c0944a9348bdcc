#include "sandbox/init/restrictions.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/confine.h"
#include "common/file.h"
#include "common/mem.h"
#include "sandbox/plan/plan.h"

/* The kernel ignores the upper half of an int, so a test for equality must too. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value)
#define HAS_BIT(index, bit) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, bit, bit)

/* What Landlock adds to the mounts, on kernels that offer it. */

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

/*
 * The sandbox's seccomp filter. Agents run anything, so it lists the calls to refuse: ways to reach
 * the caller's terminal or keys, to make namespaces and mounts, and the kernel's rarely needed
 * interfaces.
 */

#ifdef __s390__
#define CLONE_FLAGS_AT 1
#else
#define CLONE_FLAGS_AT 0
#endif

static const char forbidden_calls[] =
    "keyctl add_key request_key bpf userfaultfd perf_event_open "
    "mount umount umount2 pivot_root chroot setns open_tree move_mount fsopen fsconfig fsmount "
    "fspick mount_setattr open_by_handle_at fanotify_init quotactl quotactl_fd "
    "init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff "
    "acct syslog iopl ioperm uselib lookup_dcookie vhangup";

/* Programs fall back when these seem absent. A filter cannot see the arguments of either. */
static const char absent_calls[] = "clone3 io_uring_setup io_uring_enter io_uring_register";

static bool refuse_uses(scmp_filter_ctx filter)
{
    const struct {
        int call;
        struct scmp_arg_cmp test;
    } uses[] = {
        {SCMP_SYS(ioctl), INT_IS(1, TIOCSTI)},
        {SCMP_SYS(ioctl), INT_IS(1, TIOCLINUX)},
        /* It loads line disciplines, which are seldom-used modules. */
        {SCMP_SYS(ioctl), INT_IS(1, TIOCSETD)},
        {SCMP_SYS(unshare), HAS_BIT(0, CLONE_NEWUSER)},
        {SCMP_SYS(clone), HAS_BIT(CLONE_FLAGS_AT, CLONE_NEWUSER)},
    };
    for (size_t i = 0; i < COUNT_OF(uses); i++)
        REQUIRE(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), uses[i].call, 1, uses[i].test) ==
                0);
    /* A lease would let the agent hold up the host's opens. EINVAL is what NFS answers. */
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(fcntl), 1,
                            INT_IS(1, F_SETLEASE)) == 0;
}

/* Some families, such as AF_VSOCK, know nothing of network namespaces. */
static bool refuse_families(scmp_filter_ctx filter, int call)
{
    const uint32_t action = SCMP_ACT_ERRNO(EAFNOSUPPORT);
    for (unsigned family = 0; family < AF_NETLINK; family++) {
        if (family != AF_UNIX && family != AF_INET && family != AF_INET6)
            REQUIRE(seccomp_rule_add(filter, action, call, 1, SCMP_A0(SCMP_CMP_EQ, family)) == 0);
    }
    return seccomp_rule_add(filter, action, call, 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK)) == 0;
}

bool filter_apply(struct error *err)
{
    scmp_filter_ctx filter = mem_check(seccomp_init(SCMP_ACT_ALLOW));
    bool is_loaded =
        seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) == 0 &&
        confine_add_syscalls(filter, SCMP_ACT_ERRNO(EPERM), forbidden_calls) &&
        confine_add_syscalls(filter, SCMP_ACT_ERRNO(ENOSYS), absent_calls) && refuse_uses(filter) &&
        refuse_families(filter, SCMP_SYS(socket)) &&
        refuse_families(filter, SCMP_SYS(socketpair)) && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return is_loaded ||
           FAIL(err, "cannot apply the seccomp filter; the kernel needs CONFIG_SECCOMP_FILTER");
}
