#include "common/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/file.h"

bool confine_drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_capset, &header, none) == 0;
}

int landlock_version(void)
{
    return (int)syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

uint64_t landlock_all_file_rights(int version)
{
    static const unsigned count_by_version[] = {0, 13, 14, 15, 15, 16};
    size_t known = MIN((size_t)version, COUNT_OF(count_by_version) - 1);
    return (UINT64_C(1) << count_by_version[known]) - 1;
}

int landlock_create(uint64_t file_rights, uint64_t scopes)
{
    /* struct landlock_ruleset_attr of Linux 6.12. Older kernels ignore zeros at its end. */
    const uint64_t attributes[] = {file_rights, 0, scopes};
    return (int)syscall(SYS_landlock_create_ruleset, attributes, sizeof attributes, 0);
}

bool landlock_allow_fd(int ruleset, int fd, uint64_t rights)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};
    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

bool landlock_allow_path(int ruleset, const char *path, uint64_t rights)
{
    AUTO_FD int fd = open(path, O_PATH | O_CLOEXEC);
    return fd >= 0 && landlock_allow_fd(ruleset, fd, rights);
}

bool landlock_enforce(int ruleset)
{
    return syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}

bool confine_add_syscalls(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    for (struct span rest = span_of(names); rest.len;) {
        AUTO_FREE char *name = span_dup(span_take_until(&rest, ' '));
        int call = seccomp_syscall_resolve_name(name);
        errno = call == __NR_SCMP_ERROR ? 0 : -seccomp_rule_add(filter, action, call, 0);
        REQUIRE(errno == 0);
    }
    return true;
}
