#include "sandbox/backends/bwrap/enter_stage.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/spawn.h"
#include "sandbox/backends/bwrap/cgroup.h"
#include "sandbox/backends/loopback.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/workspace/overlay_setup.h"

#define SOCKETS_FD (CHANNEL_FD + 1)

const char *enter_advice(void)
{
    static const struct {
        const char *path, *value, *advice;
    } causes[] = {
        {"/proc/sys/user/max_user_namespaces", "0",
         "user namespaces are turned off; run `sudo sysctl user.max_user_namespaces=15000`"},
        {"/proc/sys/kernel/unprivileged_userns_clone", "0",
         "user namespaces are for root only; run `sudo sysctl kernel.unprivileged_userns_clone=1`"},
        {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1",
         "AppArmor restricts user namespaces; copy PREFIX/share/postern/apparmor/postern (in the "
         "source, deploy/apparmor/postern) to /etc/apparmor.d/ and run "
         "`sudo apparmor_parser -r /etc/apparmor.d/postern`"},
    };
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        AUTO_FREE char *value = sysfile_read(causes[i].path);
        if (strcmp(value, causes[i].value) == 0)
            return causes[i].advice;
    }
    return "a container or another sandbox forbids user namespaces here; run Postern outside it, "
           "or start the container with --security-opt seccomp=unconfined";
}

/* Root owns the machine's /dev/null and the other devices, and needs no capability to change their
 * modes. */
static bool freeze_devices(struct error *err)
{
    struct statvfs now;
    if (unshare(CLONE_NEWNS) < 0 || statvfs("/dev", &now) < 0)
        return FAIL_ERRNO(err, "cannot make a mount namespace");
    /* These flags are locked, and have the same values in both calls. */
    unsigned long kept = now.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    return mount(NULL, "/dev", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL) == 0 ||
           FAIL_ERRNO(err, "cannot make /dev read-only");
}

static bool make_namespaces(struct error *err)
{
    AUTO_FREE char *users = mem_format("%u %u 1", geteuid(), geteuid());
    AUTO_FREE char *groups = mem_format("%u %u 1", getegid(), getegid());

    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0 ||
        !sysfile_write("/proc/self/setgroups", "deny") ||
        !sysfile_write("/proc/self/uid_map", users) ||
        !sysfile_write("/proc/self/gid_map", groups) || !loopback_raise()) {
        const char *cause = strerror(errno);
        return FAIL(err, "cannot make the sandbox's namespaces (%s): %s", cause, enter_advice());
    }
    /* A convenience, not a control: the agent's own servers may take port 80. */
    sysfile_write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    return geteuid() != 0 || freeze_devices(err);
}

/* Only the listeners' addresses exist. For any other there is no route. */
static bool bind_listener(int channel, const struct sandbox_msg *msg, struct error *err)
{
    const struct address address = msg->address;
    char text[ADDRESS_TEXT_SIZE];
    struct sockaddr_storage place;
    bool is_stream = !msg->option;

    address_format(&address, text);
    socklen_t size = address_to_socket(&address, (uint16_t)msg->number, &place);
    AUTO_FD int fd = socket(
        address.family, (is_stream ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* A new IPv6 address takes a moment to become one that can be bound. */
    if (fd < 0 || setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int)) < 0 ||
        (!address_is_loopback(&address) && !loopback_add(&address)) ||
        bind(fd, (struct sockaddr *)&place, size) < 0 || (is_stream && listen(fd, SOMAXCONN) < 0))
        return FAIL_ERRNO(err, "cannot listen on %s port %u in the sandbox", text,
                          (unsigned)msg->number);
    return SANDBOX_SEND(channel, err, SANDBOX_MSG_BOUND, .fd = fd);
}

static bool make_socket(int channel, const struct sandbox_msg *msg, struct error *err)
{
    AUTO_FD int fd = socket(msg->address.family, (int)msg->option | SOCK_NONBLOCK | SOCK_CLOEXEC,
                            (int)msg->number);
    return fd >= 0 ? SANDBOX_SEND(channel, err, SANDBOX_MSG_BOUND, .fd = fd)
                   : FAIL_ERRNO(err, "cannot make a socket in the sandbox");
}

/* This process is in the sandbox's network, but out of the agent's reach. It waits for bwrap. */
static void serve_sockets(pid_t bwrap)
{
    AUTO_FD int ended = (int)syscall(SYS_pidfd_open, bwrap, 0);
    struct pollfd watched[] = {{ended, POLLIN}, {SOCKETS_FD, POLLIN}};
    struct sandbox_msg msg, failure = {SANDBOX_MSG_FAILED};

    while (ended >= 0 && TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), -1)) > 0 &&
           !watched[0].revents && sandbox_msg_receive(SOCKETS_FD, &msg)) {
        bool is_made = msg.kind == SANDBOX_MSG_BIND
                           ? bind_listener(SOCKETS_FD, &msg, &failure.error)
                           : make_socket(SOCKETS_FD, &msg, &failure.error);
        if (!is_made && !sandbox_msg_send(SOCKETS_FD, &failure, &msg.error))
            break;
    }
    close(SOCKETS_FD);
}

static void end_group(int number)
{
    (void)number;
    kill(0, SIGKILL);
}

/*
 * If bwrap dies while it sets up, its child waits for ever. So this process keeps running, and ends
 * its whole group when either the launcher or bwrap ends.
 */
static bool supervise_bwrap(int packed, unsigned applied, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    pid_t bwrap;
    int status;

    TRY(strlist_unpack(&words, packed, err) && words.count);
    if (signal(SIGTERM, end_group) == SIG_ERR || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
        return FAIL_ERRNO(err, "cannot watch the launcher");
    TRY(SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_APPLIED, .number = applied));
    errno = posix_spawn(&bwrap, words.items[0], NULL, NULL, words.items, (char *[]){NULL});
    if (errno)
        return FAIL_ERRNO(err, "cannot run %s", words.items[0]);

    spawn_close_from(SOCKETS_FD + 1);
    serve_sockets(bwrap);
    /* The launcher quotes this only if init has not answered, and bwrap has said nothing. */
    if (waitpid(bwrap, &status, 0) > 0 && WIFEXITED(status) &&
        WEXITSTATUS(status) < STATUS_SIGNALLED)
        dprintf(STDERR_FILENO, "%s ended with status %d and no message\n", words.items[0],
                WEXITSTATUS(status));
    end_group(0);
    return false;
}

static bool handle_message(const struct sandbox_msg *msg, unsigned *applied, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    AUTO_FD int fd = msg->fd;
    switch (msg->kind) {
    case SANDBOX_MSG_BIND:
        return bind_listener(CHANNEL_FD, msg, err);
    case SANDBOX_MSG_SERVE:
        if (fd == SOCKETS_FD)
            return file_take(&fd) >= 0;
        return dup3(fd, SOCKETS_FD, O_CLOEXEC) >= 0 || FAIL_ERRNO(err, "cannot keep a descriptor");
    case SANDBOX_MSG_KEEP:
        return dup2(fd, (int)msg->number) >= 0 || FAIL_ERRNO(err, "cannot keep a descriptor");
    case SANDBOX_MSG_LIMIT:
        *applied |= CONTROL_BIT(msg->option);
        return cgroup_check(msg->option, msg->number, err);
    case SANDBOX_MSG_OVERLAY:
        *applied |= CONTROL_BIT(CONTROL_COPY);
        TRY(strlist_unpack(&words, fd, err) && overlay_mount(&words, err));
        return msg->option != OVERLAY_PROBE || SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_READY);
    case SANDBOX_MSG_ENTER:
        return supervise_bwrap(fd, *applied, err);
    default:
        return FAIL(err, "internal error: the first stage got a message of kind %d", msg->kind);
    }
}

bool enter_main(struct error *err)
{
    unsigned applied = CONTROL_BIT(CONTROL_NETWORK);
    TRY(make_namespaces(err));
    for (struct sandbox_msg msg; sandbox_msg_receive(CHANNEL_FD, &msg);)
        TRY(handle_message(&msg, &applied, err));
    return false;
}
