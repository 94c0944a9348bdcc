#include "sandbox/backends/users/identity.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/confine.h"

static const struct {
    unsigned number;
    const char *name;
} needed[] = {{CAP_SETUID, "SETUID"}, {CAP_SETGID, "SETGID"}, {CAP_NET_ADMIN, "NET_ADMIN"}};

bool identity_check_capabilities(struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    AUTO_BUF struct buf lacking = {0};

    if (syscall(SYS_capget, &header, held) < 0)
        return FAIL_ERRNO(err, "cannot read this process's capabilities");
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        if (!(held[0].effective & CAP_TO_MASK(needed[i].number)))
            buf_printf(&lacking, "%s%s", buf_len(&lacking) ? ", " : "", needed[i].name);
    }
    return !buf_len(&lacking) ||
           FAIL(err,
                "the users back end lacks the capabilities %s; start the container as root, with "
                "--cap-add for each",
                buf_text(&lacking));
}

static void empty_bounding_set(void)
{
    for (unsigned long number = 0; prctl(PR_CAPBSET_DROP, number, 0, 0, 0) == 0;)
        number++;
}

bool identity_drop_privileges(struct error *err)
{
    if (!confine_drop_capabilities() || prctl(PR_SET_DUMPABLE, 0) < 0)
        return FAIL_ERRNO(err, "cannot give up privileges");
    return true;
}

bool identity_keep_user(struct error *err)
{
    const uint32_t changes = CAP_TO_MASK(CAP_SETUID) | CAP_TO_MASK(CAP_SETGID);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capget, &header, held) < 0)
        return FAIL_ERRNO(err, "cannot read this process's capabilities");
    if (!(held[0].permitted & changes))
        return true;
    /* The ambient set follows these. */
    held[0].effective &= ~changes;
    held[0].permitted &= ~changes;
    held[0].inheritable &= ~changes;
    return syscall(SYS_capset, &header, held) == 0 || FAIL_ERRNO(err, "cannot give up privileges");
}

bool identity_become(struct identity who, struct error *err)
{
    empty_bounding_set();
    if (setgroups(0, NULL) < 0 || setresgid(who.group, who.group, who.group) < 0 ||
        setresuid(who.user, who.user, who.user) < 0)
        return FAIL_ERRNO(err,
                          "cannot become user %u, which takes the capabilities SETUID and SETGID, "
                          "and which a container must map",
                          who.user);
    /* Securebits can make capabilities outlast a change of user, which also resets "dumpable". */
    return identity_drop_privileges(err);
}
