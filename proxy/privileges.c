#include "proxy/privileges.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "certs/anchors.h"
#include "common/confine.h"
#include "common/file.h"

static const char plain_calls[] =
    "read write readv writev close lseek fstat fstat64 newfstatat fstatat64 getdents64 "
    "recvfrom sendto recvmsg sendmsg accept4 connect bind shutdown "
    "getsockname getpeername getsockopt setsockopt "
    "epoll_ctl epoll_wait epoll_pwait epoll_pwait2 "
    "brk munmap mremap madvise futex getrandom getpid gettid getuid geteuid getgid getegid uname "
    "clock_gettime clock_gettime64 gettimeofday time sysinfo sched_yield getrlimit ugetrlimit "
    "rt_sigaction rt_sigprocmask rt_sigreturn restart_syscall exit exit_group";

/* AddressSanitizer reads /proc and traces the process to write its reports. */
static const char sanitizer_calls[] =
    "clone ptrace wait4 prctl getdents readlink getppid sigaltstack open stat ioctl";

/* A path that is absent needs no rule. */
static bool allow_path(int ruleset, const char *path, uint64_t rights, struct error *err)
{
    return landlock_allow_path(ruleset, path, rights) || errno == ENOENT || errno == EACCES ||
           FAIL_ERRNO(err, "cannot add a Landlock rule for %s", path);
}

static bool restrict_files(struct error *err)
{
    int version = landlock_version();
    if (version < 1)
        return FAIL(err,
                    "Landlock is not available (%s); it needs Linux 5.13 or later, with `landlock` "
                    "in /sys/kernel/security/lsm and its system calls allowed",
                    strerror(errno));
    AUTO_FD int ruleset = landlock_create(landlock_all_file_rights(version), 0);
    if (ruleset < 0)
        return FAIL_ERRNO(err, "cannot make a Landlock rule set");

    /*
     * For certs/anchors.c. The hashed directory may also hold an administrator's private keys, so
     * it can only be listed; its links lead to the distribution's roots.
     */
    TRY(allow_path(ruleset, ANCHORS_HASHED_DIRECTORY, LANDLOCK_ACCESS_FS_READ_DIR, err));
    TRY(allow_path(ruleset, "/usr/share/ca-certificates", LANDLOCK_ACCESS_FS_READ_FILE, err));
    if (IS_SANITIZED)
        TRY(allow_path(ruleset, "/proc", LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR,
                       err));
    return landlock_enforce(ruleset) || FAIL_ERRNO(err, "cannot apply Landlock");
}

static bool allow_limited_calls(scmp_filter_ctx filter)
{
    const struct {
        int call;
        unsigned count;
        struct scmp_arg_cmp tests[2];
    } limited[] = {
        {SCMP_SYS(socket), 1, {SCMP_A0(SCMP_CMP_EQ, AF_INET)}},
        {SCMP_SYS(socket), 1, {SCMP_A0(SCMP_CMP_EQ, AF_INET6)}},
        /* The dialer lists this host's own addresses. */
        {SCMP_SYS(socket),
         2,
         {SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_EQ, NETLINK_ROUTE)}},
        {SCMP_SYS(openat),
         1,
         {SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)}},
        {SCMP_SYS(mmap), 1, {SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)}},
        {SCMP_SYS(mprotect), 1, {SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)}},
        /* Not F_SETOWN, which is a way to signal another process. */
        {SCMP_SYS(fcntl), 1, {SCMP_A1(SCMP_CMP_LE, F_SETFL)}},
        {SCMP_SYS(prlimit64), 2, {SCMP_A0(SCMP_CMP_EQ, 0), SCMP_A2(SCMP_CMP_EQ, 0)}},
        /* For abort(). */
        {SCMP_SYS(tgkill), 1, {SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid())}},
    };
    for (size_t i = 0; i < COUNT_OF(limited); i++)
        REQUIRE(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, limited[i].call, limited[i].count,
                                       limited[i].tests) == 0);
    return true;
}

static bool restrict_calls(struct error *err)
{
    scmp_filter_ctx filter = mem_check(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
    bool is_loaded =
        confine_add_syscalls(filter, SCMP_ACT_ALLOW, plain_calls) && allow_limited_calls(filter) &&
        (!IS_SANITIZED || confine_add_syscalls(filter, SCMP_ACT_ALLOW, sanitizer_calls)) &&
        seccomp_load(filter) == 0;
    seccomp_release(filter);
    return is_loaded ||
           FAIL(err, "cannot apply the seccomp filter; the kernel must support seccomp filters");
}

bool privileges_drop(struct error *err)
{
    if (!confine_drop_capabilities())
        return FAIL_ERRNO(err, "cannot give up privileges");
    return restrict_files(err) && restrict_calls(err);
}
