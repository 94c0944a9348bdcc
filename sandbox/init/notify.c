#include "sandbox/init/notify.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/openat2.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/domain.h"
#include "sandbox/init/file_calls.h"
#include "sandbox/init/write_tracker.h"
#include "sandbox/plan/plan.h"

/* Headers lag behind kernels. Linux 6.6 can switch straight to the listener and back. */
#define NOTIFY_SET_FLAGS SECCOMP_IOW(4, uint64_t)
#define NOTIFY_SYNC_WAKE_UP 1UL

#define CALLS_MAX 20
#define ADOPT_TIMEOUT_SECONDS 10
#define SLICE_NANOSECONDS 100000

static bool has_copy(const struct notifier *notifier)
{
    return notifier->controls & CONTROL_BIT(CONTROL_COPY);
}

static bool has_live_files(const struct notifier *notifier)
{
    (void)notifier;
    return write_tracker_is_attached();
}

static bool has_any_files(const struct notifier *notifier)
{
    return has_copy(notifier) || has_live_files(notifier);
}

static const struct handler {
    bool (*is_wanted)(const struct notifier *notifier);
    const char *calls[CALLS_MAX]; /* names, because not every architecture has every call */
    /* True if it has made or answered the call. Otherwise the kernel makes the call. */
    bool (*handle)(const struct seccomp_notif *call, int listener);
} handlers[] = {
    {has_copy, {"rename", "renameat", "renameat2"}, rename_handle},
    {has_copy, {"link", "linkat"}, link_handle},
    /* It must see every call before a file of the host's can change. */
    {has_live_files,
     {"open", "openat", "openat2", "creat", "truncate", "truncate64", "rename", "renameat",
      "renameat2", "link", "linkat", "symlink", "symlinkat", "mkdir", "mkdirat", "mknod",
      "mknodat"},
     write_tracker_handle},
    {has_live_files, {"rename", "renameat", "renameat2"}, rename_handle_across},
    {has_live_files, {"unlink", "unlinkat", "rmdir"}, remove_handle},
    {has_any_files, {"landlock_restrict_self"}, domain_handle},
};

/* The numbers of those calls, since looking up a name takes longer than most calls do. */
static int numbers[COUNT_OF(handlers)][CALLS_MAX];

/* An open that only reads is left alone. */
static bool add_rule(scmp_filter_ctx filter, int call)
{
    static const scmp_datum_t writing[] = {O_WRONLY, O_RDWR, O_CREAT, O_TRUNC};
    unsigned flags_at = call == SCMP_SYS(openat) ? 2 : 1;
    if (call != SCMP_SYS(open) && call != SCMP_SYS(openat))
        return seccomp_rule_add(filter, SCMP_ACT_NOTIFY, call, 0) == 0;
    for (size_t i = 0; i < COUNT_OF(writing); i++)
        REQUIRE(seccomp_rule_add(filter, SCMP_ACT_NOTIFY, call, 1,
                                 SCMP_CMP(flags_at, SCMP_CMP_MASKED_EQ, writing[i], writing[i])) ==
                0);
    return true;
}

/* Since Linux 6.12 a thread with a short time slice runs sooner after it wakes. */
static void ask_for_short_slice(void)
{
    const struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {sizeof attributes, SCHED_OTHER, .nice = getpriority(PRIO_PROCESS, 0),
                    .runtime = SLICE_NANOSECONDS};
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/*
 * P8: until a call has been received, a signal whose handler lacks SA_RESTART fails it with EINTR.
 * So this thread does nothing else, and is ready while init works on another call.
 */
static void *receive_calls(void *context)
{
    struct notifier *notifier = context;
    ask_for_short_slice();
    TEMP_FAILURE_RETRY(sem_wait(&notifier->has_listener));
    for (;;) {
        struct seccomp_notif call = {0};
        struct pollfd listener = {notifier->listener, POLLIN};
        /* Before Linux 6.11 a receive goes on waiting when no process is left. */
        if (notifier->may_end && poll(&listener, 1, -1) == 1 && (listener.revents & POLLHUP))
            break;
        /* It fails if the caller has been killed or interrupted, and once no process is left. */
        if (ioctl(notifier->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
            TEMP_FAILURE_RETRY(write(notifier->received[1], &call, sizeof call));
        else if (poll(&listener, 1, 0) == 1 && (listener.revents & POLLHUP))
            break;
    }
    if (notifier->may_end)
        close(notifier->received[1]);
    return NULL;
}

static bool start_receiver(struct notifier *notifier, struct error *err)
{
    pthread_t thread;
    if (sem_init(&notifier->has_listener, 0, 0) < 0 || pipe2(notifier->received, O_CLOEXEC) < 0 ||
        (errno = pthread_create(&thread, NULL, receive_calls, notifier))) {
        file_close(&notifier->received[0]);
        file_close(&notifier->received[1]);
        return FAIL_ERRNO(err, "cannot start the thread that receives the command's calls");
    }
    pthread_detach(thread);
    return true;
}

bool notifier_prepare(struct notifier *notifier, struct error *err)
{
    notifier->pair[0] = notifier->pair[1] = notifier->listener = -1;
    notifier->received[0] = notifier->received[1] = -1;
    /* Even if no call is handled, and before the command: the limit on processes allows for it. */
    TRY(notifier->may_end || start_receiver(notifier, err));
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (handlers[i].is_wanted(notifier))
            return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, notifier->pair) == 0 ||
                   FAIL_ERRNO(err, "cannot make a channel for the seccomp listener");
    }
    return true;
}

static bool add_rules(const struct notifier *notifier, scmp_filter_ctx filter)
{
    for (const struct handler *row = handlers; row < handlers + COUNT_OF(handlers); row++) {
        for (size_t i = 0; row->is_wanted(notifier) && i < CALLS_MAX && row->calls[i]; i++) {
            int call = seccomp_syscall_resolve_name(row->calls[i]);
            REQUIRE(call < 0 || add_rule(filter, call));
        }
    }
    return true;
}

static bool compile(const struct notifier *notifier, struct buf *code, struct error *err)
{
    AUTO_FD int file = file_in_memory(SPAN(""), err);
    TRY(file >= 0);
    scmp_filter_ctx filter = mem_check(seccomp_init(SCMP_ACT_ALLOW));
    bool is_made = add_rules(notifier, filter) && seccomp_export_bpf(filter, file) == 0;
    seccomp_release(filter);
    if (!is_made || lseek(file, 0, SEEK_SET) < 0)
        return FAIL(err, "cannot make the filter for the seccomp listener");
    return file_read_fd(file, BPF_MAXINSNS * sizeof(struct sock_filter), code, err);
}

/* Not seccomp_load, which in libseccomp 2.5 lacks the flag that keeps signals from a call. */
static int load(struct buf *code)
{
    const struct sock_fprog program = {(unsigned short)(buf_len(code) / sizeof *program.filter),
                                       (void *)buf_bytes(code)};
    const unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                            flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    call_may_repeat = listener < 0 && errno == EINVAL; /* before Linux 5.19 */
    if (call_may_repeat)
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    return (int)listener;
}

static bool install(const struct notifier *notifier, struct error *err)
{
    AUTO_BUF struct buf code = {0};
    TRY(compile(notifier, &code, err));
    AUTO_FD int listener = load(&code);
    if (listener < 0)
        return FAIL(err,
                    "cannot make a seccomp listener (%s); a container that has one of its own "
                    "allows no second, so run Postern outside it",
                    strerror(errno));
    return SANDBOX_SEND(notifier->pair[1], err, SANDBOX_MSG_READY, call_may_repeat, .fd = listener);
}

void notifier_install(const struct notifier *notifier)
{
    struct sandbox_msg failure = {SANDBOX_MSG_FAILED};
    struct error ignored;
    if (notifier->pair[1] >= 0 && !install(notifier, &failure.error))
        _exit(sandbox_msg_send(notifier->pair[1], &failure, &ignored) ? 1 : 2);
}

bool notifier_adopt(struct notifier *notifier, struct error *err)
{
    AUTO_FD int channel = file_take(&notifier->pair[0]);
    struct sandbox_msg msg;
    file_close(&notifier->pair[1]);
    if (channel < 0)
        return true;
    /* An agent that already runs could stop the child. */
    if (notifier->may_end)
        setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ADOPT_TIMEOUT_SECONDS},
                   sizeof(struct timeval));
    TRY(sandbox_msg_expect(channel, SANDBOX_MSG_READY, &msg, err));
    notifier->listener = msg.fd;
    TRY(!notifier->may_end || start_receiver(notifier, err));
    call_may_repeat = msg.option;
    for (size_t row = 0; row < COUNT_OF(handlers); row++) {
        for (size_t i = 0; i < CALLS_MAX && handlers[row].calls[i]; i++)
            numbers[row][i] = seccomp_syscall_resolve_name(handlers[row].calls[i]);
    }
    ioctl(notifier->listener, NOTIFY_SET_FLAGS, NOTIFY_SYNC_WAKE_UP);
    sem_post(&notifier->has_listener);
    return true;
}

static bool handles(const struct handler *handler, int call)
{
    for (size_t i = 0; i < CALLS_MAX && handler->calls[i]; i++) {
        if (numbers[handler - handlers][i] == call)
            return true;
    }
    return false;
}

void notifier_close(struct notifier *notifier)
{
    file_close(&notifier->pair[0]);
    file_close(&notifier->pair[1]);
    file_close(&notifier->listener);
    file_close(&notifier->received[0]);
}

bool notifier_serve(const struct notifier *notifier)
{
    struct seccomp_notif call = {0};
    bool is_done = false;

    REQUIRE(TEMP_FAILURE_RETRY(read(notifier->received[0], &call, sizeof call)) == sizeof call);
    for (size_t i = 0; i < COUNT_OF(handlers) && !is_done; i++) {
        is_done = handlers[i].is_wanted(notifier) && handles(&handlers[i], call.data.nr) &&
                  handlers[i].handle(&call, notifier->listener);
    }
    struct seccomp_notif_resp answer = {call.id,
                                        .flags = is_done ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    /* It fails if the caller has been killed or answered, and then nobody waits. */
    ioctl(notifier->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    return true;
}
