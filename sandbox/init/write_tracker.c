#include "sandbox/init/write_tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/major.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/table.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/init/domain.h"
#include "sandbox/init/writes.h"

/* How often, in milliseconds, the threads whose calls may be unfinished are looked at. */
#define TICK 2
/* A quarter of what an inotify queue holds by default. */
#define CALLS_PER_SYNC 4096
/* In /proc/PID/stat, counted from the state. */
#define FIELDS_BEFORE_USER_TIME 11
#define LINKS_MAX 8
#define NULL_DEVICE makedev(1, 3)
/* In place of an errno: init has changed nothing, and the kernel must make the call. */
#define PASS_ON (-1)

/* A thread whose call was passed on to the kernel. */
struct caller {
    uint32_t tid;
    int call;
    long long user_time; /* at the first tick after that, or -1 before it */
};

enum operation {
    OPERATION_NONE,
    OPERATION_OPEN,
    OPERATION_RENAME,
    OPERATION_LINK,
    OPERATION_SYMLINK,
    OPERATION_MKDIR,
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
    struct request request;
    struct notify_path target, source;
    char text[PATH_MAX]; /* of a symbolic link */
    unsigned effects;
    int fd;     /* the file that was opened, or is to be linked */
    int theirs; /* the caller's number for the file that was opened */
    bool must_truncate;
    int cause; /* 0, an errno or PASS_ON */
};

static int launcher = -1;
static struct writes *writes;
static struct table callers;
static int64_t next_tick;
static unsigned calls;
static bool is_linking;

bool write_tracker_attach(int socket, struct error *err)
{
    struct sandbox_msg msg;
    launcher = socket;
    TRY(sandbox_msg_expect(launcher, SANDBOX_MSG_WRITES, &msg, err));
    AUTO_FD int table = msg.fd;
    return (writes = writes_map(table, err)) != NULL;
}

bool write_tracker_is_attached(void)
{
    return launcher >= 0;
}

/* A failure needs no message: the sandbox ends with the launcher. */
static bool report(struct sandbox_msg msg)
{
    struct error ignored;
    msg.kind = SANDBOX_MSG_WRITES;
    return sandbox_msg_send(launcher, &msg, &ignored);
}

/* Calls that are passed on. */

static void record_caller(const struct seccomp_notif *call, bool links)
{
    const uint32_t tid = call->pid;
    if (links && !is_linking)
        report((struct sandbox_msg){.option = WRITE_REPORT_LINKING});
    is_linking |= links;
    if (!callers.count) {
        report((struct sandbox_msg){.option = WRITE_REPORT_BUSY});
        next_tick = clock_steady() + TICK;
    }
    struct caller *caller = NEW(struct caller);
    *caller = (struct caller){tid, call->data.nr, -1};
    mem_free(table_put(&callers, TABLE_KEY(tid), caller));
}

static void forget_caller(uint32_t tid)
{
    struct caller *caller = table_remove(&callers, TABLE_KEY(tid));
    if (caller && !callers.count) {
        is_linking = false;
        report((struct sandbox_msg){.option = WRITE_REPORT_IDLE});
    }
    mem_free(caller);
}

/*
 * P7: true only with proof. A sleeping thread proves nothing, since an open can wait for a lease or
 * for a FUSE server and have its effect afterwards.
 */
static bool has_finished(struct caller *caller)
{
    AUTO_FREE char *directory = mem_format("/proc/%u", caller->tid);
    if (access(directory, F_OK) < 0 && errno == ENOENT)
        return true;

    /* "running"; or the number of the call that it is blocked in, which is -1 for none. */
    AUTO_FREE char *blocked = sysfile_readf("/proc/%u/task/%u/syscall", caller->tid, caller->tid);
    char *end;
    if (strtol(blocked, &end, 10) != caller->call && end != blocked)
        return true;

    AUTO_FREE char *text = sysfile_readf("/proc/%u/task/%u/stat", caller->tid, caller->tid);
    const char *field = strrchr(text, ')');
    if (field && field[2] == 'Z')
        return true;
    /* Programs that hold keys, such as ssh-agent, make themselves undumpable. */
    struct sandbox_msg msg = {.option = WRITE_REPORT_INSPECT, .number = caller->tid};
    if (!blocked[0] && field && field[2] == 'S' && report(msg) &&
        sandbox_msg_receive(launcher, &msg) && msg.number)
        return true;
    for (int i = 0; field && i <= FIELDS_BEFORE_USER_TIME; i++)
        field = strchr(field + 1, ' ');
    REQUIRE(field);
    long long user_time = strtoll(field, NULL, 10);
    if (caller->user_time < 0)
        caller->user_time = user_time;
    /* The kernel splits run time between user and system by ratio, so one tick proves little. */
    return user_time > caller->user_time + 2;
}

int write_tracker_tick(void)
{
    struct table_cursor cursor = {0};
    if (!callers.count)
        return -1;
    if (clock_steady() < next_tick)
        return TICK;
    for (struct caller *caller; (caller = table_next(&callers, &cursor));) {
        if (has_finished(caller))
            forget_caller(caller->tid);
    }
    next_tick = clock_steady() + TICK;
    return callers.count ? TICK : -1;
}

/* Calls that init makes. */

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
    case SYS_symlink:
        return (struct request){OPERATION_SYMLINK, {AT_FDCWD, a[1]}, {AT_FDCWD, a[0]}};
    case SYS_mkdir:
        return (struct request){OPERATION_MKDIR, {AT_FDCWD, a[0]}, .mode = (mode_t)a[1]};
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
    case SYS_symlinkat:
        return (struct request){OPERATION_SYMLINK, {(int)a[1], a[2]}, {AT_FDCWD, a[0]}};
    case SYS_mkdirat:
        return (struct request){OPERATION_MKDIR, {(int)a[0], a[1]}, .mode = (mode_t)a[2]};
    default:
        return (struct request){OPERATION_NONE};
    }
}

/* A git config counts, since the launcher must know whose a credential in it is. */
static bool has_hidden_name(const struct notify_path *path)
{
    AUTO_FREE char *directory = sysfile_path_of(path->directory);
    REQUIRE(directory[0]);
    return names_kind_in(directory, path->name) != NAME_ORDINARY ||
           (strstr(directory, "/.git") &&
            (strcmp(path->name, "config") == 0 || strcmp(path->name, "config.worktree") == 0));
}

/* The launcher first deals with all that the host has done so far. */
static bool ask(enum write_report option, const struct notify_path *target)
{
    struct sandbox_msg msg = {.option = option, .fd = target->directory};
    struct error ignored;
    return sandbox_msg_set_path(&msg, target->name, &ignored) && report(msg) &&
           sandbox_msg_receive(launcher, &msg) && msg.number;
}

bool write_tracker_ask_removal(const struct notify_path *path)
{
    return ask(WRITE_REPORT_REMOVE, path);
}

/* For a hard link that was there before the run. */
void write_tracker_record_removal(const struct notify_path *path)
{
    const struct writes_file file = writes_file(path->directory, path->name);
    if (file.links > 1)
        writes_mark_alias(writes, file);
}

static bool take_umask(uint32_t tid)
{
    AUTO_FREE char *path = mem_format("/proc/%u/status", tid);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    char status[128] = "";
    const char *field = read(fd, status, sizeof status - 1) > 0 ? strstr(status, "\nUmask:") : NULL;
    REQUIRE(field);
    umask((mode_t)strtoul(field + strlen("\nUmask:"), NULL, 8));
    return true;
}

static void set_result(struct proxy_call *call, int result, unsigned effects)
{
    call->cause = result < 0 ? errno : 0;
    call->effects = result < 0 ? 0 : effects;
}

/* Init must not wait, as it would for a FIFO or a lease. Truncation is left to install_file. */
static int open_flags(const struct request *request)
{
    return (request->flags & ~O_TRUNC) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
}

static bool is_null_device(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == NULL_DEVICE;
}

/* O_EXCL is what tells a file that this call made from one that the host made just before. */
static void open_target(struct proxy_call *call)
{
    const struct request *request = &call->request;
    const struct notify_path *target = &call->target;
    const int flags = open_flags(request), mode = flags & O_ACCMODE;
    /* Not O_NOFOLLOW, which the caller would see in F_GETFL. */
    struct open_how how = {(unsigned)(flags & ~O_CREAT), .resolve = RESOLVE_NO_SYMLINKS};
    struct stat status;

    if (flags & O_CREAT) {
        call->fd = openat(target->directory, target->name, flags | O_EXCL, request->mode);
        set_result(call, call->fd, WRITE_CREATED);
    }
    if (!(flags & O_CREAT) || (call->cause == EEXIST && !(flags & O_EXCL))) {
        call->cause = PASS_ON;
        if (fstatat(target->directory, target->name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !(S_ISREG(status.st_mode) || is_null_device(&status)))
            return;
        call->must_truncate = (request->flags & O_TRUNC) && S_ISREG(status.st_mode);
        if (call->must_truncate && mode != O_WRONLY && mode != O_RDWR)
            return;
        /* Under its other name the file may be a guarded one, and raise no event there. */
        if (status.st_nlink > 1)
            write_tracker_record_removal(target);
        call->fd = (int)syscall(SYS_openat2, target->directory, target->name, &how, sizeof how);
        call->cause = call->fd < 0 ? PASS_ON : 0;
    }
    if (call->fd >= 0 && mode != O_RDONLY)
        call->effects |= WRITE_OPENED;
    if (call->fd >= 0)
        fcntl(call->fd, F_SETFL, request->flags);
}

/* A pipe, socket, terminal or /dev/null: no host file, and init opens it as the caller would. */
static bool is_stream(int fd, int flags)
{
    struct stat status;
    struct statfs system;
    REQUIRE(fstat(fd, &status) == 0 && fstatfs(fd, &system) == 0);
    /* To open a terminal for reading can make it the controlling one. */
    if (S_ISCHR(status.st_mode) && major(status.st_rdev) == UNIX98_PTY_SLAVE_MAJOR)
        return (flags & O_ACCMODE) == O_WRONLY || (flags & O_NOCTTY);
    return system.f_type == PIPEFS_MAGIC || system.f_type == SOCKFS_MAGIC ||
           is_null_device(&status);
}

/* An open, not a dup, so that the kernel checks the file's mode and the Landlock rules. */
static bool reopen_stream(const struct seccomp_notif *call, int listener, struct proxy_call *ours)
{
    const struct request *request = &ours->request;
    REQUIRE(request->operation == OPERATION_OPEN &&
            !(request->flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_EXCL)) && !domain_has_any() &&
            is_stream(ours->target.directory, request->flags) &&
            ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0);
    AUTO_FREE char *link = mem_format("/proc/self/fd/%d", ours->target.directory);
    ours->fd = open(link, open_flags(request) & ~O_CREAT);
    REQUIRE(ours->fd >= 0 || errno == EACCES || errno == ENXIO);
    set_result(ours, ours->fd, 0);
    if (ours->fd >= 0)
        fcntl(ours->fd, F_SETFL, request->flags);
    return true;
}

/*
 * P8: an open that fails, as with EMFILE, or that a signal restarts, must have done nothing. So the
 * file is truncated only once the caller has its descriptor.
 */
static void install_file(const struct seccomp_notif *call, int listener, struct proxy_call *ours)
{
    if (ours->cause || ours->request.operation != OPERATION_OPEN)
        return;
    struct seccomp_notif_addfd added = {call->id, .srcfd = (uint32_t)ours->fd,
                                        .newfd_flags = (uint32_t)ours->request.flags & O_CLOEXEC};
    ours->theirs = (int)TEMP_FAILURE_RETRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &added));
    if (ours->theirs < 0 || (ours->must_truncate && TEMP_FAILURE_RETRY(ftruncate(ours->fd, 0)) < 0))
        ours->cause = errno;
}

static void act(void *context)
{
    struct proxy_call *call = context;
    const struct notify_path *from = &call->source, *to = &call->target;
    const struct request *request = &call->request;

    if (request->operation == OPERATION_OPEN) {
        open_target(call);
    } else if (request->operation == OPERATION_MKDIR) {
        set_result(call, mkdirat(to->directory, to->name, request->mode), 0);
    } else if (request->operation == OPERATION_SYMLINK) {
        set_result(call, symlinkat(call->text, to->directory, to->name), WRITE_CREATED);
    } else if (request->operation == OPERATION_LINK) {
        AUTO_FD int file = file_take(&call->fd);
        AUTO_FREE char *link = mem_format("/proc/self/fd/%d", file);
        set_result(call, linkat(AT_FDCWD, link, to->directory, to->name, AT_SYMLINK_FOLLOW),
                   WRITE_CREATED);
    } else {
        write_tracker_record_removal(to);
        set_result(call,
                   renameat2(from->directory, from->name, to->directory, to->name,
                             (unsigned)request->flags),
                   WRITE_RENAMED);
        /* file_calls.c handles that. */
        call->cause = call->cause == EXDEV ? PASS_ON : call->cause;
    }
}

/* A link that is passed on makes later changes suspect, so init answers a certain error itself. */
static bool fail_link(struct proxy_call *ours)
{
    if (ours->request.operation == OPERATION_LINK && (errno == ENOENT || errno == ENOTDIR))
        ours->cause = errno;
    return false;
}

/* In /proc, init would reach its own files. */
static bool is_usable(const struct notify_path *path, enum operation operation)
{
    struct statfs system;
    return (!path->has_slash || operation == OPERATION_MKDIR) &&
           fstatfs(path->directory, &system) == 0 && system.f_type != PROC_SUPER_MAGIC;
}

static bool resolve(const struct seccomp_notif *call, struct argument argument,
                    struct notify_path *path, struct proxy_call *ours)
{
    return (notify_resolve(call, argument.at, argument.address, path) || fail_link(ours)) &&
           is_usable(path, ours->request.operation);
}

/* A file is the agent's own only if each name on the way to it is a hidden one. */
static bool follow_target(const struct seccomp_notif *call, struct proxy_call *ours,
                          bool *is_hidden)
{
    if (ours->request.operation != OPERATION_OPEN || (ours->request.flags & (O_NOFOLLOW | O_EXCL)))
        return true;
    for (int links = 0;
         links < LINKS_MAX && ours->target.name[0] && notify_follow(call, &ours->target); links++) {
        REQUIRE(is_usable(&ours->target, OPERATION_OPEN));
        *is_hidden = *is_hidden && has_hidden_name(&ours->target);
    }
    return ours->target.directory >= 0;
}

/* The file is held open, so that the one which is marked is the one which is linked. */
static bool prepare_link(const struct seccomp_notif *call, struct proxy_call *ours)
{
    struct notify_path *source = &ours->source;
    const int flags = ours->request.flags;
    struct open_how how = {O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_FOLLOW ? 0 : O_NOFOLLOW),
                           .resolve = RESOLVE_NO_MAGICLINKS};

    REQUIRE(!(flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) &&
            resolve(call, ours->request.source, source, ours));
    ours->fd = !source->name[0] && flags
                   ? fcntl(source->directory, F_DUPFD_CLOEXEC, 0)
                   : (int)syscall(SYS_openat2, source->directory, source->name, &how, sizeof how);
    REQUIRE(ours->fd >= 0 || fail_link(ours));

    const struct writes_file file = writes_file(ours->fd, "");
    bool has_name = source->name[0] && writes_file(source->directory, source->name).key == file.key;
    writes_mark_alias(writes, file);
    writes_mark(writes, WRITES_LINKED, has_name ? writes_directory(source->directory) : 0,
                has_name ? source->name : WRITES_ANY);
    return true;
}

/* A directory takes along files that have no event, so the launcher must suspect them all. */
static bool prepare_rename(const struct seccomp_notif *call, struct proxy_call *ours)
{
    struct notify_path *source = &ours->source;
    struct stat status;

    REQUIRE(!(ours->request.flags & ~RENAME_NOREPLACE) &&
            resolve(call, ours->request.source, source, ours) &&
            fstatat(source->directory, source->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            !S_ISDIR(status.st_mode));
    writes_mark(writes, WRITES_CHANGED, writes_directory(source->directory), source->name);
    return true;
}

static bool prepare(const struct seccomp_notif *call, struct proxy_call *ours)
{
    const struct request *request = &ours->request;
    switch (request->operation) {
    case OPERATION_OPEN:
        return !(request->flags & (O_PATH | O_DIRECTORY)) &&
               (!(request->flags & O_CREAT) || take_umask(call->pid));
    case OPERATION_MKDIR:
        return take_umask(call->pid);
    case OPERATION_SYMLINK:
        return notify_read(call, request->source.address, ours->text);
    case OPERATION_LINK:
        return prepare_link(call, ours);
    default:
        return prepare_rename(call, ours);
    }
}

/* Leaves the result in `ours`. Gives whether init has tried the call. */
static bool make_call(const struct seccomp_notif *call, int listener, struct proxy_call *ours)
{
    const enum operation operation = ours->request.operation;
    const struct notify_path *target = &ours->target;

    REQUIRE(operation != OPERATION_NONE &&
            resolve(call, ours->request.target, &ours->target, ours));
    bool is_hidden = operation != OPERATION_MKDIR && has_hidden_name(target);
    REQUIRE(!target->name[0] || follow_target(call, ours, &is_hidden));
    if (!target->name[0]) {
        REQUIRE(target->is_descriptor && reopen_stream(call, listener, ours));
        install_file(call, listener, ours);
        return true;
    }
    is_hidden |= operation != OPERATION_MKDIR && writes_is_target(writes, target->name) &&
                 !has_hidden_name(target);
    /* Init can only approximate a caller's own Landlock rules, so it avoids such calls. */
    REQUIRE(is_hidden || operation == OPERATION_LINK || (!domain_has_any() && !call_may_repeat));
    /* The thread's id, by which its paths were resolved, may have gone to another. */
    REQUIRE(prepare(call, ours) && ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0);
    writes_mark(writes, WRITES_CHANGED, writes_directory(target->directory), target->name);
    REQUIRE(!writes_was_frozen(writes));

    bool is_announced = is_hidden && ask(WRITE_REPORT_BEGIN, target);
    domain_run(call->pid, act, ours);
    install_file(call, listener, ours);
    if (is_announced)
        report((struct sandbox_msg){.option = WRITE_REPORT_DONE, .number = ours->effects});
    /* It may have made a link, whose target the launcher must mark before the next call. */
    struct sandbox_msg sync = {.option = WRITE_REPORT_SYNC};
    if (is_announced && operation != OPERATION_OPEN && ours->effects && report(sync))
        (void)!sandbox_msg_receive(launcher, &sync);
    if (ours->cause == EACCES && operation != OPERATION_LINK && domain_has_any())
        ours->cause = PASS_ON;
    return true;
}

static void answer(const struct seccomp_notif *call, int listener, struct proxy_call *ours)
{
    const struct notify_path *target = &ours->target;
    struct seccomp_notif_resp result = {call->id, ours->cause ? 0 : ours->theirs, -ours->cause};
    /* P8: the kernel would have failed first, and the caller may try again with O_EXCL. */
    if (ours->theirs < 0 && (ours->effects & WRITE_CREATED) &&
        writes_file(ours->fd, "").key == writes_file(target->directory, target->name).key)
        unlinkat(target->directory, target->name, 0);
    /* So that the caller's close is the last one. */
    file_close(&ours->fd);
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &result);
}

static void proxy_call_free(struct proxy_call *call)
{
    notify_path_free(&call->target);
    notify_path_free(&call->source);
    file_close(&call->fd);
}

/* False if a freeze came before init could make the call, whose paths must be resolved again. */
static bool try_call(const struct seccomp_notif *call, int listener, bool *is_answered)
{
    AUTO(proxy_call_free)
    struct proxy_call ours = {decode(&call->data), NOTIFY_PATH_EMPTY, NOTIFY_PATH_EMPTY, .fd = -1,
                              .cause = PASS_ON};
    const mode_t mask = umask(0);

    writes_begin(writes);
    bool is_stale = !make_call(call, listener, &ours) && writes_was_frozen(writes);
    umask(mask);
    *is_answered = !is_stale && ours.cause != PASS_ON;
    if (*is_answered)
        answer(call, listener, &ours);
    writes_end(writes);
    return !is_stale;
}

bool write_tracker_handle(const struct seccomp_notif *call, int listener)
{
    struct sandbox_msg msg = {.option = WRITE_REPORT_SYNC};
    bool is_answered;

    if (++calls % CALLS_PER_SYNC == 0 && report(msg))
        (void)!sandbox_msg_receive(launcher, &msg);
    while (!try_call(call, listener, &is_answered))
        continue;
    /* A thread that makes a call has left its last one. */
    if (is_answered)
        forget_caller(call->pid);
    else
        record_caller(call, decode(&call->data).operation == OPERATION_LINK);
    return is_answered;
}
