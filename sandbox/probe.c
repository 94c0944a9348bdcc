#include "sandbox/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "common/file.h"
#include "common/state.h"

/* Tunnel drivers put a device in every namespace, but down. */
static bool has_only_loopback(void)
{
    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq found[8];
    struct ifconf list = {sizeof found, .ifc_req = found};

    REQUIRE(ioctl(fd, SIOCGIFCONF, &list) == 0);
    for (size_t i = 0; i < (size_t)list.ifc_len / sizeof found[0]; i++)
        REQUIRE(strcmp(found[i].ifr_name, "lo") == 0);
    return true;
}

static bool is_read_only(const char *path)
{
    struct statvfs status;
    return statvfs(path, &status) == 0 && (status.f_flag & ST_RDONLY);
}

static bool probe_sandbox(void)
{
    return getppid() == 1 && has_only_loopback() && is_read_only("/etc") &&
           is_read_only("/proc/sys") && unshare(CLONE_NEWUSER) < 0 && unshare(CLONE_NEWNS) < 0 &&
           syscall(SYS_keyctl, -1) < 0 && errno == EPERM;
}

static bool probe_terminal(void)
{
    AUTO_FD int terminal = open("/dev/tty", O_RDWR);
    return isatty(terminal) && tcgetsid(terminal) == 1 && ioctl(terminal, TIOCSTI, "x") < 0;
}

static bool probe_host_sockets(void)
{
    struct error ignored;
    return state_connect(PROBE_SOCKET, &ignored) < 0 && errno == EACCES;
}

static bool probe_memory(void)
{
    int ending;
    pid_t pid = fork();
    if (pid == 0) {
        char *bytes = mmap(NULL, 2 * PROBE_MEMORY, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (bytes != MAP_FAILED)
            explicit_bzero(bytes, 2 * PROBE_MEMORY);
        _exit(0);
    }
    return waitpid(pid, &ending, 0) == pid && WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL;
}

/* Children that have not been reaped still count. */
static bool probe_pids(void)
{
    for (int made = 0; made < PROBE_PIDS; made++) {
        pid_t pid = fork();
        if (pid == 0)
            _exit(0);
        if (pid < 0)
            return made > 0 && errno == EAGAIN;
    }
    return false;
}

static bool probe_copy(void)
{
    return rename(PROBE_DIRECTORY, "renamed") == 0 && rmdir("renamed") == 0;
}

static const struct probe {
    const char *name;
    bool (*holds)(void);
    const char *message;
} probes[] = {
    {"sandbox", probe_sandbox, "the command is not confined; check that bwrap is the real one"},
    {"terminal", probe_terminal, "the command has no safe terminal; check that devpts is mounted"},
    {"host_sockets", probe_host_sockets, "a socket of the host's answered; update the kernel"},
    {"memory", probe_memory, "a process outgrew the limit; turn on swap accounting"},
    {"pids", probe_pids, "the count is not the sandbox's own; use Linux 5.14 or later"},
    {"copy", probe_copy, "a directory cannot be renamed; set kernel.yama.ptrace_scope to 1 or 0"},
    {NULL, NULL, "there is no such probe"},
};

static const struct probe *find(const char *name)
{
    const struct probe *probe = probes;
    while (probe->name && strcmp(probe->name, name) != 0)
        probe++;
    return probe;
}

bool probe_run(const char *name)
{
    return find(name)->holds && find(name)->holds();
}

const char *probe_failure_text(const char *name)
{
    return find(name)->message;
}
