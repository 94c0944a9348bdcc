#include "sandbox/init/author.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/table.h"
#include "sandbox/init/domain.h"
#include "sandbox/knob.h"
#include "sandbox/note.h"
#include "sandbox/workspace/names.h"

/* How often, in milliseconds, the threads whose calls may be unfinished are looked at. */
#define TICK 2
/* A quarter of what an inotify queue holds by default. */
#define CALLS_PER_SYNC 4096
/* In /proc/PID/stat, counted from the state. */
#define FIELDS_BEFORE_USER_TIME 11

/* A thread whose call was passed on to the kernel. */
struct caller {
    uint32_t tid;
    long long user_time; /* at the first tick after that, or -1 before it */
};

enum operation {
    OPERATION_NONE,
    OPERATION_OPEN,
    OPERATION_RENAME,
    OPERATION_LINK,
};

struct request {
    enum operation operation;
    struct argument {
        int at;
        uint64_t address;
    } target, source;
    int flags;
    mode_t mode;
};

/* A call that init makes for a thread. */
struct proxy_call {
    const struct request *request;
    const struct notify_path *target, *source;
    mode_t umask;
    unsigned effects;
    int fd;
};

static int launcher = -1;
static struct table callers;
static int64_t next_tick;
static unsigned calls;
static bool is_linking;

void author_attach(int socket)
{
    launcher = socket;
}

bool author_is_attached(void)
{
    return launcher >= 0;
}

/* If the launcher is gone, so is the sandbox in a moment. */
static bool report(struct note note)
{
    struct error ignored;
    note.kind = NOTE_WRITES;
    return note_send(launcher, &note, &ignored);
}

static void note_caller(uint32_t tid, bool links)
{
    struct note note = {.option = AUTHOR_SYNC};
    if (++calls % CALLS_PER_SYNC == 0 && report(note))
        (void)!note_receive(launcher, &note);
    if (links && !is_linking)
        report((struct note){.option = AUTHOR_LINKING});
    is_linking |= links;
    if (!callers.count) {
        report((struct note){.option = AUTHOR_BUSY});
        next_tick = clock_steady() + TICK;
    }
    struct caller *caller = NEW(struct caller);
    *caller = (struct caller){tid, -1};
    mem_free(table_put(&callers, TABLE_KEY(tid), caller));
}

/* A call on a file neither sleeps interruptibly before it has had its effect, nor uses user time.
 */
static bool has_finished(struct caller *caller)
{
    AUTO_FREE char *path = mem_format("/proc/%u/task/%u/stat", caller->tid, caller->tid);
    AUTO_FREE char *text = knob_read(path);
    const char *field = strrchr(text, ')');
    if (!field || (field[2] != 'R' && field[2] != 'D'))
        return true;
    for (int i = 0; field && i <= FIELDS_BEFORE_USER_TIME; i++)
        field = strchr(field + 1, ' ');
    long long user_time = field ? strtoll(field, NULL, 10) : 0;
    if (caller->user_time < 0)
        caller->user_time = user_time;
    /* The kernel splits run time between user and system by ratio, so one tick proves little. */
    return user_time > caller->user_time + 2;
}

int author_tick(void)
{
    struct table_cursor cursor = {0};
    if (!callers.count)
        return -1;
    if (clock_steady() < next_tick)
        return TICK;
    for (struct caller *caller; (caller = table_next(&callers, &cursor));) {
        if (has_finished(caller))
            mem_free(table_remove(&callers, TABLE_KEY(caller->tid)));
    }
    next_tick = clock_steady() + TICK;
    if (callers.count)
        return TICK;
    is_linking = false;
    report((struct note){.option = AUTHOR_IDLE});
    return -1;
}

static struct request decode(const struct seccomp_data *call)
{
    const __u64 *a = call->args;
    switch (call->nr) {
#ifdef SYS_open
    case SYS_open:
        return (struct request){OPERATION_OPEN, {AT_FDCWD, a[0]}, {0}, (int)a[1], (mode_t)a[2]};
    case SYS_creat:
        return (struct request){
            OPERATION_OPEN, {AT_FDCWD, a[0]}, {0}, O_CREAT | O_WRONLY | O_TRUNC, (mode_t)a[1]};
    case SYS_rename:
        return (struct request){OPERATION_RENAME, {AT_FDCWD, a[1]}, {AT_FDCWD, a[0]}};
    case SYS_link:
        return (struct request){OPERATION_LINK, {AT_FDCWD, a[1]}, {AT_FDCWD, a[0]}};
#endif
#ifdef SYS_renameat
    case SYS_renameat:
        return (struct request){OPERATION_RENAME, {(int)a[2], a[3]}, {(int)a[0], a[1]}};
#endif
    case SYS_openat:
        return (struct request){OPERATION_OPEN, {(int)a[0], a[1]}, {0}, (int)a[2], (mode_t)a[3]};
    case SYS_renameat2:
        return (struct request){OPERATION_RENAME, {(int)a[2], a[3]}, {(int)a[0], a[1]}, (int)a[4]};
    case SYS_linkat:
        return (struct request){OPERATION_LINK, {(int)a[2], a[3]}, {(int)a[0], a[1]}, (int)a[4]};
    default:
        return (struct request){OPERATION_NONE};
    }
}

/* A git config counts, since the launcher must know whose a credential in it is. */
static bool has_hidden_name(const struct notify_path *path)
{
    char directory[PATH_MAX] = "";
    AUTO_FREE char *link = mem_format("/proc/self/fd/%d", path->directory);
    TRY(readlink(link, directory, sizeof directory - 1) > 0);
    return names_kind_in(directory, path->name) != NAME_ORDINARY ||
           (strstr(directory, "/.git") &&
            (strcmp(path->name, "config") == 0 || strcmp(path->name, "config.worktree") == 0));
}

/* The launcher first deals with all that the host has done so far. */
static bool ask(enum author_report option, const struct notify_path *target)
{
    struct note note = {.option = option, .fd = target->directory};
    error_format(&note.text, "%s", target->name);
    return report(note) && note_receive(launcher, &note) && note.number;
}

bool author_ask_removal(const struct notify_path *path)
{
    return ask(AUTHOR_REMOVE, path);
}

static mode_t umask_of(uint32_t tid)
{
    AUTO_FREE char *path = mem_format("/proc/%u/status", tid);
    AUTO_FREE char *status = knob_read(path);
    const char *field = strstr(status, "\nUmask:");
    return field ? (mode_t)strtoul(field + strlen("\nUmask:"), NULL, 8) : 077;
}

/* O_EXCL is what tells a file that this call made from one that the host made just before. */
static void open_target(void *context)
{
    struct proxy_call *call = context;
    const struct request *request = call->request;
    const struct notify_path *target = call->target;
    /* Init must not wait, as it would for a FIFO or a lease. */
    int flags = request->flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, fd = -1;
    struct stat status;

    if (flags & O_CREAT) {
        mode_t ours = umask(call->umask);
        fd = openat(target->directory, target->name, flags | O_EXCL, request->mode);
        umask(ours);
        call->effects = fd < 0 ? 0 : AUTHOR_CREATED;
    }
    if (fd < 0 && !((flags & O_CREAT) && (flags & O_EXCL)) &&
        fstatat(target->directory, target->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode))
        fd = openat(target->directory, target->name, flags & ~O_CREAT);
    if (fd >= 0 && (flags & O_ACCMODE) != O_RDONLY)
        call->effects |= AUTHOR_OPENED;
    if (fd >= 0)
        fcntl(fd, F_SETFL, request->flags);
    call->fd = fd;
}

static void move_target(void *context)
{
    struct proxy_call *call = context;
    const struct notify_path *from = call->source, *to = call->target;
    if (call->request->operation == OPERATION_LINK) {
        if (linkat(from->directory, from->name, to->directory, to->name, 0) == 0)
            call->effects = AUTHOR_CREATED;
    } else if (renameat2(from->directory, from->name, to->directory, to->name,
                         (unsigned)call->request->flags) == 0) {
        call->effects = AUTHOR_RENAMED;
    }
}

/* Gives whether the call had an effect, or gave a descriptor. */
static bool make_call(const struct seccomp_notif *call, int listener, void (*act)(void *context),
                      struct proxy_call *ours)
{
    /* The thread's id, by which its paths were resolved, may have gone to another. */
    TRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0 &&
        ask(AUTHOR_BEGIN, ours->target));
    domain_run(call->pid, act, ours);
    report((struct note){.option = AUTHOR_DONE, .number = ours->effects});
    return ours->effects || ours->fd >= 0;
}

static bool open_for(const struct seccomp_notif *call, int listener, const struct request *request,
                     const struct notify_path *target)
{
    struct proxy_call ours = {request, target, .umask = umask_of(call->pid), .fd = -1};
    TRY(!(request->flags & (O_PATH | O_DIRECTORY)) &&
        make_call(call, listener, open_target, &ours));
    AUTO_FD int fd = ours.fd;

    struct seccomp_notif_addfd gift = {call->id, .srcfd = (uint32_t)fd,
                                       .newfd_flags = (uint32_t)request->flags & O_CLOEXEC};
    int theirs = ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift);
    struct seccomp_notif_resp answer = {call->id, MAX(theirs, 0), theirs < 0 ? -errno : 0};
    /* So that the caller's close is the last one. */
    file_close(&fd);
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    return true;
}

static bool move_for(const struct seccomp_notif *call, int listener, const struct request *request,
                     const struct notify_path *target)
{
    AUTO(notify_path_free) struct notify_path source = NOTIFY_PATH_EMPTY;
    bool is_link = request->operation == OPERATION_LINK;
    /* A link that is followed could be one of init's own in /proc. */
    TRY(!(request->flags & (is_link ? ~0 : ~RENAME_NOREPLACE)) &&
        notify_resolve(call, request->source.at, request->source.address, &source) &&
        !source.has_slash);
    return make_call(call, listener, move_target,
                     &(struct proxy_call){request, target, &source, .fd = -1});
}

/* A call that fails here is left to the kernel, which then gives the caller the true error. */
bool author_handle(const struct seccomp_notif *call, int listener)
{
    AUTO(notify_path_free) struct notify_path target = NOTIFY_PATH_EMPTY;
    const struct request request = decode(&call->data);

    note_caller(call->pid, request.operation == OPERATION_LINK);
    TRY(request.operation != OPERATION_NONE &&
        notify_resolve(call, request.target.at, request.target.address, &target) &&
        !target.has_slash && has_hidden_name(&target));
    return request.operation == OPERATION_OPEN ? open_for(call, listener, &request, &target)
                                               : move_for(call, listener, &request, &target);
}
