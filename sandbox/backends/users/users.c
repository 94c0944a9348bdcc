/*
 * The back end for a container's entry point. While it has capabilities, the launcher starts two
 * stages, the proxy's spawner and the agent's (setup_stage.h). Then it becomes the broker's user,
 * before it reads any policy.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/error.h"
#include "common/file.h"
#include "common/log.h"
#include "policy/file/locate.h"
#include "sandbox/backends/backend.h"
#include "sandbox/backends/users/access_checks.h"
#include "sandbox/backends/users/firewall.h"
#include "sandbox/backends/users/identity.h"
#include "sandbox/backends/users/proxy_spawner.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/control/stage.h"
#include "sandbox/plan/trusted.h"

#define SESSION_DIRECTORY_MODE 0775
#define CLAIM "\0postern-users"

/*
 * A container's first process inherits every orphan, and the launcher reaps only its own children.
 * So as process 1 it splits: the parent wipes its environment, becomes the broker's user, reaps,
 * passes signals on, and exits as the child does.
 */

static void reap(pid_t launcher)
{
    int ending;
    for (pid_t pid; (pid = waitpid(-1, &ending, WNOHANG)) > 0;) {
        if (pid == launcher)
            _exit(status_of_ending(ending));
    }
}

static _Noreturn void run_reaper(pid_t launcher, const sigset_t *all)
{
    struct error err;
    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    if (!identity_become(IDENTITY(USER_BROKER), &err))
        log_fatal("%s", err.text);

    for (;;) {
        siginfo_t got;
        int number = sigwaitinfo(all, &got);
        if (number == SIGCHLD)
            reap(launcher);
        /* What a terminal sends has reached the whole group, but for a hangup. */
        else if (number > 0 && (got.si_code != SI_KERNEL || number == SIGHUP))
            kill(launcher, number);
    }
}

/* Returns in the child, or at once in any other process. Call it before secret memory is used. */
static bool reaper_split(struct error *err)
{
    sigset_t all, before;
    if (getpid() != 1)
        return true;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid > 0)
        run_reaper(pid, &all);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid == 0 || FAIL_ERRNO(err, "cannot start the launcher");
}

/* The back end. */

static const struct address loopback_ipv4 = {AF_INET, {127, 0, 0, 1}};
static const struct address loopback_ipv6 = {AF_INET6, {[15] = 1}};

/* The agent's stage, from `prepare` until `start`. A process changes its user only once. */
static struct launch waiting;

static bool check_network(bool may_share, struct error *err)
{
    AUTO_FREE char *sign = may_share ? NULL : firewall_find_host_evidence();
    return !sign || FAIL(err,
                         "the users back end would change the rules of a network that is not a "
                         "container's own (%s); give the container one, or pass --host-network",
                         sign);
}

/* An abstract name belongs to the network namespace, as the rules do. It is held until the exit. */
static bool claim_network(struct error *err)
{
    const struct sockaddr_un name = {AF_UNIX, CLAIM};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&name, sizeof name) == 0)
        return true;
    file_close(&fd);
    return errno == EADDRINUSE ? FAIL(err, "another run has this network; give each a container")
                               : FAIL_ERRNO(err, "cannot claim the network");
}

/* With no right to chown, the broker gets the directory through its group. */
static bool make_session_directory(struct error *err)
{
    struct stat status;
    mode_t mask = umask(0);
    int group = setfsgid(USER_BROKER);
    bool exists = mkdir(PLAN_SESSION_DIRECTORY, SESSION_DIRECTORY_MODE) == 0 || errno == EEXIST;
    setfsgid((gid_t)group);
    umask(mask);

    if (!exists || lstat(PLAN_SESSION_DIRECTORY, &status) < 0)
        return FAIL_ERRNO(err,
                          "cannot make " PLAN_SESSION_DIRECTORY ", which needs a tmpfs at /run");
    return (status.st_mode == (S_IFDIR | SESSION_DIRECTORY_MODE) && status.st_uid == geteuid() &&
            status.st_gid == USER_BROKER) ||
           FAIL(err, PLAN_SESSION_DIRECTORY " is not the directory that Postern makes; remove it");
}

/* The broker's user cannot enter root's home, so check as root that it has no settings. */
static bool leave_closed_home(struct error *err)
{
    const char *home = getenv("HOME") ?: "";
    AUTO_FREE char *settings = path_join(home, ".config/postern");
    struct stat status;

    if (stat(home, &status) < 0 || status.st_uid != 0 || status.st_gid != 0 ||
        (status.st_mode & S_IXOTH) || !locate_is_absent(settings))
        return true;
    return setenv("HOME", "/nonexistent", true) == 0 || FAIL_ERRNO(err, "cannot set HOME");
}

static bool examine(struct error *err)
{
    return identity_check_capabilities(err) && check_network(false, err) &&
           trusted_check_programs(err) && firewall_dry_run(err);
}

static bool prepare(struct preparation *preparation, struct error *err)
{
    TRY(identity_check_capabilities(err) && check_network(preparation->may_share_network, err));
    TRY(leave_closed_home(err));
    TRY(reaper_split(err) && trusted_narrow(err) && claim_network(err) &&
        make_session_directory(err));
    TRY(proxy_spawner_open(IDENTITY(USER_PROXY), &preparation->proxy_spawner, err) &&
        stage_start(STAGE_SETUP, &waiting, err));
    preparation->session_directory = PLAN_SESSION_DIRECTORY;
    return identity_become(IDENTITY(USER_BROKER), err);
}

struct bound_listeners {
    struct bound_listener *items;
    size_t count;
};

static void bound_listeners_free(struct bound_listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++)
        file_close(&listeners->items[i].fd);
    mem_free(listeners->items);
}

/* Only the proxy's port is bound as planned. The rules redirect to the others. */
static bool bind_listener(struct bound_listeners *listeners, const struct plan_listener *listener,
                          const struct address *address)
{
    struct sockaddr_storage storage;
    struct sockaddr *place = (struct sockaddr *)&storage;
    uint16_t port = listener->kind == LISTENER_PROXY ? listener->port : 0;
    socklen_t size = address_to_socket(address, port, &storage);
    int type = listener->kind == LISTENER_DNS ? SOCK_DGRAM : SOCK_STREAM;
    struct bound_listener bound = {listener};

    AUTO_FD int fd = socket(address->family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    REQUIRE(fd >= 0 && setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int)) == 0 &&
            setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){port != 0}, sizeof(int)) == 0);
    REQUIRE(bind(fd, place, size) == 0 && getsockname(fd, place, &size) == 0 &&
            address_from_socket(&bound.address, &bound.port, place));
    bound.fd = file_take(&fd);
    *APPEND(listeners->items, listeners->count) = bound;
    return true;
}

static bool bind_listeners(struct bound_listeners *listeners, const struct plan *plan,
                           struct error *err)
{
    for (size_t i = 0; i < plan->listener_count; i++) {
        const struct plan_listener *listener = &plan->listeners[i];
        const struct address *address = &listener->address;
        /* A real host's address must stay that host's, for the proxy. */
        if (!plan_is_capture_address(address))
            address = address->family == AF_INET ? &loopback_ipv4 : &loopback_ipv6;
        if (!bind_listener(listeners, listener, address) ||
            (listener->kind == LISTENER_DNS &&
             !bind_listener(listeners, listener, &loopback_ipv6) && errno != EAFNOSUPPORT))
            return FAIL_ERRNO(err, "cannot listen for port %u", listener->port);
    }
    return true;
}

static bool send_setup(const struct plan *plan, const struct bound_listeners *listeners,
                       int channel, struct error *err)
{
    AUTO_BUF struct buf rules = {0};
    AUTO_STRLIST struct strlist network = {0};

    firewall_write(&rules, listeners->items, listeners->count);
    STRLIST_ADD(&network, buf_text(&rules));
    for (size_t i = 0; i < listeners->count; i++) {
        char text[ADDRESS_TEXT_SIZE];
        address_format(&listeners->items[i].address, text);
        if (plan_is_capture_address(&listeners->items[i].address))
            strlist_add_once(&network, span_of(text));
    }
    return sandbox_msg_send_list(channel, (struct sandbox_msg){SANDBOX_MSG_NETWORK}, &network,
                                 err) &&
           sandbox_msg_send_list(channel, (struct sandbox_msg){SANDBOX_MSG_ACCESS_CHECKS},
                                 &plan->access_checks, err);
}

static bool start(const struct plan *plan, struct launch *launch, struct error *err)
{
    AUTO(bound_listeners_free) struct bound_listeners listeners = {0};
    struct sandbox_msg answer;

    launch->pid = waiting.pid;
    launch->channel = waiting.channel;
    TRY(bind_listeners(&listeners, plan, err) &&
        send_setup(plan, &listeners, launch->channel, err));
    TRY(sandbox_msg_expect(launch->channel, SANDBOX_MSG_SETUP_DONE, &answer, err));

    /* Only now, so that no other user's connection is waiting from before the rules. */
    for (size_t i = 0; i < listeners.count; i++) {
        struct bound_listener *bound = &listeners.items[i];
        if (bound->listener->kind != LISTENER_DNS && listen(bound->fd, SOMAXCONN) < 0)
            return FAIL_ERRNO(err, "cannot listen for port %u", bound->listener->port);
        launch->on_listener(launch->context, bound->listener, file_take(&bound->fd));
    }
    return true;
}

const struct backend backend_users = {"users", start, .prepare = prepare,
                                      .view = access_checks_plan, .examine = examine};
