#include "sandbox/init/domain.h"

#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/confine.h"
#include "common/file.h"
#include "sandbox/files/sysfile.h"

/* Of processes that live. Each takes two descriptors. */
#define RULESETS_MAX 256
#define ANCESTORS_MAX 1024

static struct ruleset {
    long pid;
    int process, fd;
    bool applies; /* to the call that is being made */
} rulesets[RULESETS_MAX];
static size_t count;
static pid_t children[DOMAIN_CHILDREN_MAX];
static bool has_any, has_unknown;

struct task {
    void (*act)(void *context);
    void *context;
};

static void drop_ended(void)
{
    for (size_t i = count; i--;) {
        if (poll(&(struct pollfd){rulesets[i].process, POLLIN}, 1, 0) != 1)
            continue;
        file_close(&rulesets[i].process);
        file_close(&rulesets[i].fd);
        rulesets[i] = rulesets[--count];
    }
}

bool domain_handle(const struct seccomp_notif *call, int listener)
{
    (void)listener;
    const int theirs = (int)call->data.args[0];
    REQUIRE(theirs >= 0);
    const long pid = sysfile_status_number(call->pid, "\nTgid:");
    AUTO_FD int process = (int)syscall(SYS_pidfd_open, pid, 0);
    AUTO_FD int fd = (int)syscall(SYS_pidfd_getfd, process, theirs, 0);

    drop_ended();
    has_any = true;
    if (fd < 0 || count == RULESETS_MAX)
        has_unknown = true;
    else
        rulesets[count++] = (struct ruleset){pid, file_take(&process), file_take(&fd)};
    return false;
}

void domain_set_child(size_t index, pid_t pid)
{
    children[index] = pid;
}

static bool is_child(long pid)
{
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        if (children[i] == pid)
            return true;
    }
    return false;
}

bool domain_has_any(void)
{
    return has_any;
}

/* False for an orphan, whose ancestors are not known. */
static bool choose_rulesets(long pid)
{
    for (size_t i = 0; i < count; i++)
        rulesets[i].applies = false;
    for (int depth = 0; pid > 1 && depth < ANCESTORS_MAX; depth++) {
        for (size_t i = 0; i < count; i++)
            rulesets[i].applies |= rulesets[i].pid == pid;
        long parent = sysfile_status_number(pid, "\nPPid:");
        if (parent == 1)
            return is_child(pid);
        pid = parent;
    }
    return false;
}

/* Landlock binds a thread, so the rules end with this one. */
static void *run_confined(void *argument)
{
    const struct task *task = argument;
    for (size_t i = 0; i < count; i++) {
        if (rulesets[i].applies && !landlock_enforce(rulesets[i].fd))
            return NULL;
    }
    task->act(task->context);
    return NULL;
}

void domain_run(uint32_t tid, void (*act)(void *context), void *context)
{
    struct task task = {act, context};
    pthread_t thread;

    if (!has_any) {
        act(context);
        return;
    }
    drop_ended();
    if (!has_unknown && choose_rulesets(sysfile_status_number(tid, "\nTgid:")) &&
        pthread_create(&thread, NULL, run_confined, &task) == 0)
        pthread_join(thread, NULL);
}
