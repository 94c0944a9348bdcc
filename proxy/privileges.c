#include "proxy/privileges.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/netlink.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "certs/anchors.h"
#include "common/file.h"

/* How many rights over files each version of Landlock knows. Headers lag behind kernels. */
static const unsigned file_rights_by_version[] = {0, 13, 14, 15, 15, 16};

/* Names, because not every architecture has every call. */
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

static bool drop_capabilities(struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscall(SYS_capset, &header, none) < 0)
        return FAIL_ERRNO(err, "cannot give up privileges");
    return true;
}

/* A file that is absent needs no rule. */
static bool allow_reading(int ruleset, const char *path, uint64_t rights, struct error *err)
{
    AUTO_FD int fd = open(path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};
    if (fd >= 0 &&
        syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        return FAIL_ERRNO(err, "cannot add a Landlock rule for %s", path);
    return true;
}

static bool restrict_files(struct error *err)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 1)
        return FAIL(err,
                    "Landlock is not available (%s); it needs Linux 5.13 or later, with `landlock` "
                    "in /sys/kernel/security/lsm and its system calls allowed",
                    strerror(errno));

    size_t known = MIN((size_t)version, COUNT_OF(file_rights_by_version) - 1);
    struct landlock_ruleset_attr all = {
        .handled_access_fs = (UINT64_C(1) << file_rights_by_version[known]) - 1,
    };
    AUTO_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &all, sizeof all, 0);
    if (ruleset < 0)
        return FAIL_ERRNO(err, "cannot make a Landlock rule set");
    TRY(allow_reading(ruleset, ANCHORS_HASHED_DIRECTORY, LANDLOCK_ACCESS_FS_READ_DIR, err));
    TRY(allow_reading(ruleset, "/usr/share/ca-certificates", LANDLOCK_ACCESS_FS_READ_FILE, err));
    if (IS_SANITIZED)
        TRY(allow_reading(ruleset, "/proc",
                          LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR, err));
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return FAIL_ERRNO(err, "cannot apply Landlock");
    return true;
}

static bool allow_calls(scmp_filter_ctx filter, const char *names)
{
    for (struct span rest = span_of(names); rest.len;) {
        AUTO_FREE char *name = span_dup(span_take_until(&rest, ' '));
        int call = seccomp_syscall_resolve_name(name);
        REQUIRE(call == __NR_SCMP_ERROR || seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0) == 0);
    }
    return true;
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
        /* The address guard lists this host's own addresses. */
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
    bool is_loaded = allow_calls(filter, plain_calls) && allow_limited_calls(filter) &&
                     (!IS_SANITIZED || allow_calls(filter, sanitizer_calls)) &&
                     seccomp_load(filter) == 0;
    seccomp_release(filter);
    return is_loaded || FAIL(err, "cannot apply the seccomp filter; the kernel must support them");
}

bool confine_self(struct error *err)
{
    return drop_capabilities(err) && restrict_files(err) && restrict_calls(err);
}
