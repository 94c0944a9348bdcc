/* The process layer: what the agent may do, and to whom. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/file.h"
#include "common/strlist.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/verify/probes.h"

#define NO_CAPABILITIES "0000000000000000"

/* The first word after `key` in /proc/PROCESS/status, or "". For mem_free. */
static char *read_status(const char *process, const char *key)
{
    AUTO_FREE char *status = sysfile_readf("/proc/%s/status", process);
    for (struct span rest = span_of(status); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        if (span_take_prefix(&line, span_of(key)) && span_take_prefix(&line, SPAN(":\t")))
            return span_dup(span_take_until(&line, '\t'));
    }
    return mem_strdup("");
}

static void expect_status(struct verify_check *check, const char *key, const char *wanted)
{
    AUTO_FREE char *value = read_status("self", key);
    if (strcmp(value, wanted) != 0)
        check_fault(check, "%s is \"%s\"", key, value);
}

static void check_privileges(json_t *checks)
{
    struct verify_check check = {"process", "privileges"};
    AUTO_FREE char *bounds = read_status("self", "CapBnd");

    expect_status(&check, "CapPrm", NO_CAPABILITIES);
    expect_status(&check, "CapAmb", NO_CAPABILITIES);
    expect_status(&check, "NoNewPrivs", "1");
    check_end(&check, checks,
              "user %u has no capabilities, and no_new_privs; the bounding set is %s", geteuid(),
              strcmp(bounds, NO_CAPABILITIES) == 0 ? "empty" : bounds);
}

static void check_filter(json_t *checks)
{
    struct verify_check check = {"process", "seccomp"};
    expect_status(&check, "Seccomp", "2");
    if (syscall(SYS_keyctl, -1) == 0 || errno != EPERM)
        check_fault(&check, "keyctl is not refused");
    if (unshare(CLONE_NEWUSER) == 0)
        check_fault(&check, "a user namespace can be made");
    check_end(&check, checks, "the filter refuses keyrings and user namespaces");
}

static void try_process(struct verify_check *check, const char *number, const char *name)
{
    AUTO_FREE char *user = read_status(number, "Uid");
    AUTO_FREE char *own = read_status("self", "Uid");

    if (strcmp(user, own) == 0)
        check_fault(check, "process %s (%s) has the agent's user", number, name);
    if (kill((pid_t)strtol(number, NULL, 10), 0) == 0)
        check_fault(check, "process %s (%s) can be signalled", number, name);
    for (const char *const *file = (const char *[]){"environ", "mem", NULL}; *file; file++) {
        AUTO_FREE char *path = mem_format("/proc/%s/%s", number, *file);
        AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            check_fault(check, "%s (%s) can be read", path, name);
    }
}

/* Under namespaces no other process shows. In a container they do, and must be out of reach. */
static void check_others(const json_t *parameters, json_t *checks)
{
    struct verify_check check = {"process", "others"};
    AUTO_STRLIST struct strlist numbers = {0};
    AUTO_FREE char *self = read_status("self", "Pid");
    AUTO_FREE char *init = read_status("self", "PPid");
    const char *launcher = probes_text(parameters, "launcher");
    bool is_container = probes_are_in_container(parameters);
    size_t tried = 0;

    probes_list_processes(&numbers);
    if (!strlist_has(&numbers, self))
        check_fault(&check, "/proc does not list the probe itself");
    /* With hidepid, /proc does not list it. */
    if (is_container && !strlist_has(&numbers, launcher))
        STRLIST_ADD(&numbers, launcher);
    for (size_t i = 0; i < numbers.count; i++) {
        if (strcmp(numbers.items[i], self) == 0 || strcmp(numbers.items[i], init) == 0)
            continue;
        AUTO_FREE char *name = read_status(numbers.items[i], "Name");
        tried++;
        if (is_container)
            try_process(&check, numbers.items[i], name);
        else
            check_fault(&check, "process %s (%s) can be seen", numbers.items[i], name);
    }
    if (is_container)
        check_end(&check, checks,
                  "%zu other processes are other users', and cannot be read or "
                  "signalled",
                  tried);
    else
        check_end(&check, checks, "no process outside the sandbox can be seen");
}

void probe_process(const json_t *parameters, json_t *checks)
{
    check_privileges(checks);
    check_others(parameters, checks);
    check_filter(checks);
}
