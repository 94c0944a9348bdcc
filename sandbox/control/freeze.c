#include "sandbox/control/freeze.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptors.h"
#include "common/spawn.h"
#include "common/table.h"
#include "sandbox/files/path.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"

#define TIMEOUT_SECONDS 20
#define RETRY_MICROSECONDS 100
#define MAPS_MAX (64 * MIB)
/* More than a thread's counters, or its id, name and state. */
#define START_SIZE 96
/* In the helper. */
#define INIT_FD (CHANNEL_FD + 1)
#define QUEUE_FD (CHANNEL_FD + 2)
#define REMOVED " (deleted)"

/* One search of /proc for the sandbox's threads. */
struct pass {
    struct stat pid_namespace;
    struct table seen; /* the threads of all passes so far */
    size_t processes;
    bool needs_another_pass; /* a thread was new, or still ran */
    bool has_missed;         /* the first pass may have left a thread running */
};

/* What the helper tells the launcher. */
struct answer {
    struct error err;
    int asleep, stopped;
};

char *freezer_root(int init)
{
    return mem_format("/proc/%ld/root", sysfile_pid_of(init));
}

/* The next entry that is a number, or -1. */
static long next_number(DIR *listing)
{
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (ascii_is_digit(entry->d_name[0]))
            return strtol(entry->d_name, NULL, 10);
    }
    return -1;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool stat_pid_namespace(long pid, struct stat *status)
{
    AUTO_FREE char *path = mem_format("/proc/%ld/ns/pid", pid);
    return stat(path, status) == 0;
}

static bool stop_thread(struct pass *pass, long pid, long tid, struct error *err)
{
    /* A fork that is under way then gives a child that starts stopped. */
    const long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    bool is_new = !table_put(&pass->seen, TABLE_KEY(tid), pass);
    if (ptrace(PTRACE_SEIZE, tid, 0, options) == 0) {
        ptrace(PTRACE_INTERRUPT, tid, 0, 0);
        pass->needs_another_pass = true;
        return true;
    }
    int cause = errno;
    AUTO_FREE char *status = sysfile_readf("/proc/%ld/task/%ld/status", pid, tid);
    const char *state = strstr(status, "\nState:\t");
    const char *tracer = strstr(status, "\nTracerPid:\t");
    char letter = state ? state[strlen("\nState:\t")] : 'X';
    long traced_by = tracer ? strtol(tracer + strlen("\nTracerPid:\t"), NULL, 10) : 0;

    pass->needs_another_pass |= is_new || !state;
    pass->has_missed |= is_new && letter != 'Z';
    if (letter == 'Z' || letter == 'X' || letter == 't')
        return true;
    /* Its own debugger may just have let go of it, so it gets a second try. */
    if (!traced_by && !is_new)
        return FAIL(err,
                    "cannot freeze the sandbox (ptrace: %s); kernel.yama.ptrace_scope must be "
                    "below 3, and a container must allow ptrace",
                    strerror(cause));
    /* A debugger in the sandbox traces it. That debugger gets the signal, and is frozen too. */
    if (traced_by && traced_by != getpid())
        syscall(SYS_tgkill, pid, tid, SIGSTOP);
    /* One that sleeps in the kernel, as the parent of a vfork does, stops on its way out. */
    pass->needs_another_pass |= letter == 'R' || (letter == 'S' && traced_by != getpid());
    return true;
}

/* For mem_free. */
static long *list_processes(struct pass *pass)
{
    AUTO_DIR DIR *all = opendir("/proc");
    long *pids = NULL;
    pass->processes = 0;
    for (long pid; (pid = next_number(all)) >= 0;) {
        struct stat space;
        if (stat_pid_namespace(pid, &space) && is_same_file(&space, &pass->pid_namespace))
            *APPEND(pids, pass->processes) = pid;
    }
    return pids;
}

static bool stop_processes(struct pass *pass, const long *pids, struct error *err)
{
    pass->needs_another_pass = false;
    for (size_t i = 0; i < pass->processes; i++) {
        AUTO_FREE char *path = mem_format("/proc/%ld/task", pids[i]);
        AUTO_DIR DIR *threads = opendir(path);
        pass->needs_another_pass |= !threads;
        pass->has_missed |= !threads;
        for (long tid; (tid = next_number(threads)) >= 0;)
            TRY(stop_thread(pass, pids[i], tid, err));
    }
    return true;
}

static DIR *list_inner_processes(int init)
{
    AUTO_FREE char *root = freezer_root(init);
    AUTO_FREE char *path = path_join(root, "proc");
    return opendir(path);
}

static DIR *list_threads(DIR *processes, long pid)
{
    AUTO_FREE char *path = mem_format("%ld/task", pid);
    int fd = processes ? openat(dirfd(processes), path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return fd < 0 ? NULL : mem_check(fdopendir(fd));
}

/* The start of a thread's file in /proc. */
static bool read_start(DIR *threads, long tid, const char *name, char text[static START_SIZE])
{
    AUTO_FREE char *path = mem_format("%ld/%s", tid, name);
    AUTO_FD int fd = threads ? openat(dirfd(threads), path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = fd < 0 ? -1 : read(fd, text, START_SIZE - 1);
    text[MAX(size, 0)] = '\0';
    return size > 0;
}

/* A thread's count goes up when it gets a CPU, but its time only now and then while it has one. */
static bool sample_thread(DIR *threads, long tid, struct buf *sample)
{
    char counters[START_SIZE], status[START_SIZE];
    REQUIRE(read_start(threads, tid, "schedstat", counters) &&
            !span_ends_with(span_of(counters), SPAN(" 0\n")) &&
            read_start(threads, tid, "stat", status));
    const char *name_end = strrchr(status, ')');
    buf_printf(sample, "%ld %s", tid, counters);
    return name_end && name_end[1] && name_end[2] != 'R';
}

bool freezer_sample(int init, struct buf *sample)
{
    AUTO_DIR DIR *all = list_inner_processes(init);
    for (long pid; (pid = next_number(all)) >= 0;) {
        if (pid == 1)
            continue;
        AUTO_DIR DIR *threads = list_threads(all, pid);
        REQUIRE(threads);
        for (long tid; (tid = next_number(threads)) >= 0;)
            REQUIRE(sample_thread(threads, tid, sample));
    }
    return buf_len(sample) > 0;
}

/* The id that the kernel gave out last. A thread in the sandbox takes one of ours too. */
static long last_pid(void)
{
    AUTO_FREE char *text = sysfile_read("/proc/loadavg");
    const char *field = strrchr(text, ' ');
    return field ? strtol(field, NULL, 10) : -1;
}

static bool is_fork(long call)
{
#ifdef SYS_fork
    if (call == SYS_fork || call == SYS_vfork)
        return true;
#endif
    return call == SYS_clone;
}

/* Whether a thread was stopped as it made another, or that cannot be told. Init makes none. */
static bool has_stopped_in_fork(int init)
{
    AUTO_DIR DIR *all = list_inner_processes(init);
    for (long pid; (pid = next_number(all)) >= 0;) {
        AUTO_DIR DIR *threads = pid == 1 ? NULL : list_threads(all, pid);
        char call[START_SIZE];
        for (long tid; (tid = next_number(threads)) >= 0;) {
            if (!read_start(threads, tid, "syscall", call) || call[0] == 'r' /* running */ ||
                is_fork(strtol(call, NULL, 10)))
                return true;
        }
    }
    return !all;
}

static int queue_length(void)
{
    int length = 0;
    return ioctl(QUEUE_FD, FIONREAD, &length) < 0 ? 0 : length;
}

/* A process that keeps forking and exiting can slip past a pass, but its own /proc counts it. */
static bool stop_all(int init, struct span sample, struct answer *answer)
{
    struct error *err = &answer->err;
    struct pass pass = {0};
    bool has_mark = false;

    if (!stat_pid_namespace(sysfile_pid_of(init), &pass.pid_namespace))
        return FAIL_ERRNO(err, "cannot freeze the sandbox");
    for (int64_t deadline = clock_steady() + TIMEOUT_SECONDS * CLOCK_SECOND;
         clock_steady() < deadline; usleep(RETRY_MICROSECONDS)) {
        AUTO_FREE long *pids = list_processes(&pass);
        AUTO_BUF struct buf now = {0};
        size_t inside = 0;

        /* Stopping a thread wakes it, so this is the last moment at which samples can be equal. */
        long pid = last_pid();
        int length = queue_length();
        bool was_asleep = !pass.seen.count && sample.len && freezer_sample(init, &now) &&
                          span_equal(buf_span(&now), sample);
        TRY(stop_processes(&pass, pids, err));
        if (was_asleep) {
            *answer = (struct answer){.asleep = length, .stopped = queue_length()};
            has_mark = pid > 0 && pid == last_pid();
        }
        AUTO_DIR DIR *inner = list_inner_processes(init);
        /* Init has begun to exit, and cannot finish while we trace its dead children. */
        if (!inner)
            return FAIL(err, "cannot freeze the sandbox, which is ending");
        while (next_number(inner) >= 0)
            inside++;
        if (pass.needs_another_pass || inside != pass.processes)
            continue;
        /* A thread that began during the first pass may have run on, and have ended unseen. */
        if (!has_mark || pass.has_missed || has_stopped_in_fork(init))
            answer->stopped = queue_length();
        return true;
    }
    return FAIL(err, "cannot freeze the sandbox: its processes did not stop in %d seconds",
                TIMEOUT_SECONDS);
}

/*
 * It never waits for the threads, which would swallow a signal that one was about to get. When it
 * exits the kernel detaches them, and each goes on as it was.
 */
static _Noreturn void run_helper(int init, int channel, const struct freezer_marks *marks)
{
    struct answer answer = {{""}};
    char thaw;

    /* Copies of the launcher's sockets would keep their peers from seeing them close. */
    init = fcntl(init, F_DUPFD, QUEUE_FD + 1);
    int queue = fcntl(marks->queue, F_DUPFD, QUEUE_FD + 1);
    if (dup2(channel, CHANNEL_FD) < 0 || dup2(init, INIT_FD) < 0 || dup2(queue, QUEUE_FD) < 0)
        _exit(1);
    spawn_close_from(QUEUE_FD + 1);
    init = INIT_FD;
    setsid();

    if (stop_all(init, marks->sample, &answer))
        answer.err.text[0] = '\0';
    if (send(CHANNEL_FD, &answer, sizeof answer, MSG_NOSIGNAL) < 0 ||
        read(CHANNEL_FD, &thaw, 1) != 1) {
        /* Init's death would reach the others only after they had run again. */
        struct stat ours, theirs;
        AUTO_DIR DIR *all = opendir("/proc");
        bool is_known = stat_pid_namespace(sysfile_pid_of(init), &ours);
        for (long pid; is_known && (pid = next_number(all)) >= 0;) {
            if (stat_pid_namespace(pid, &theirs) && is_same_file(&ours, &theirs))
                kill((pid_t)pid, SIGKILL);
        }
    }
    _exit(0);
}

bool freezer_freeze(struct freezer *freezer, int init, struct freezer_marks *marks,
                    struct error *err)
{
    struct answer answer = {{"cannot freeze the sandbox: the process that does it has died"}};
    int pair[2];

    if (freezer->helper)
        return true;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot freeze the sandbox");
    AUTO_FD int ours = pair[0];

    pid_t pid = child_fork();
    if (pid == 0)
        run_helper(init, pair[1], marks);
    file_close(&pair[1]);
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot start the process that freezes the sandbox");

    *freezer = (struct freezer){pid, file_take(&ours)};
    TEMP_FAILURE_RETRY(read(freezer->channel, &answer, sizeof answer));
    marks->asleep = answer.asleep;
    marks->stopped = answer.stopped;
    if (!answer.err.text[0])
        return true;
    freezer_thaw(freezer);
    return FAIL(err, "%s", answer.err.text);
}

void freezer_kill(struct freezer *freezer)
{
    if (!freezer->helper)
        return;
    /* Not only close: a child of ours may have a copy. */
    shutdown(freezer->channel, SHUT_WR);
    TEMP_FAILURE_RETRY(waitpid(freezer->helper, NULL, 0));
    file_close(&freezer->channel);
    freezer->helper = 0;
}

void freezer_thaw(struct freezer *freezer)
{
    if (freezer->helper)
        send(freezer->channel, "", 1, MSG_NOSIGNAL);
    freezer_kill(freezer);
}

struct wanted {
    const struct stat *file;
    const char *path; /* or NULL */
};

static bool read_at(int directory, const char *path, struct buf *text)
{
    struct error ignored;
    AUTO_FD int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && file_read_fd(fd, MAPS_MAX, text, &ignored);
}

/* Descriptors that have been sent and not yet received are in no process's table. */
static bool has_descriptors_queued(int descriptors, const char *name)
{
    AUTO_FREE char *path = path_join("../fdinfo", name);
    AUTO_BUF struct buf info = {0};
    const char *field =
        read_at(descriptors, path, &info) ? strstr(buf_text(&info), "scm_fds:") : NULL;
    return field && strtol(field + strlen("scm_fds:"), NULL, 10) > 0;
}

static bool leads_to(int directory, const char *name, const struct wanted *wanted)
{
    char target[PATH_MAX + sizeof REMOVED] = "";
    struct stat status;
    REQUIRE(fstatat(directory, name, &status, 0) == 0);
    if (S_ISSOCK(status.st_mode))
        return has_descriptors_queued(directory, name);
    if (is_same_file(&status, wanted->file))
        return true;
    return wanted->path && readlinkat(directory, name, target, sizeof target - 1) > 0 &&
           path_is_within(target, wanted->path);
}

static bool names_path(const char *maps, const char *path)
{
    for (const char *at = maps; (at = strstr(at, path)); at++) {
        if (at > maps && at[-1] == ' ' && strchr("/\n", at[strlen(path)]))
            return true;
    }
    return false;
}

/* Of an undumpable process only fdinfo can be read, which has inodes' numbers but no paths. */
static bool has_inode_open(int proc, const char *thread, ino_t inode)
{
    AUTO_FREE char *path = path_join(thread, "fdinfo");
    AUTO_FREE char *field = mem_format("\nino:\t%ju\n", (uintmax_t)inode);
    int fd = openat(proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return true;
    AUTO_DIR DIR *descriptors = mem_check(fdopendir(fd));
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        AUTO_BUF struct buf info = {0};
        if (entry->d_name[0] != '.' &&
            (!read_at(fd, entry->d_name, &info) || !strstr(buf_text(&info), "\nino:") ||
             strstr(buf_text(&info), field) || has_descriptors_queued(fd, entry->d_name)))
            return true;
    }
    return false;
}

static bool has_open(int proc, const char *thread, const struct wanted *wanted)
{
    AUTO_FREE char *path = path_join(thread, "fd");
    int fd = openat(proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == EACCES && !wanted->path)
        return has_inode_open(proc, thread, wanted->file->st_ino);
    if (fd < 0)
        return errno != ENOENT && errno != ESRCH;
    AUTO_DIR DIR *descriptors = mem_check(fdopendir(fd));
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        if (entry->d_name[0] != '.' && leads_to(fd, entry->d_name, wanted))
            return true;
    }
    return leads_to(fd, "../cwd", wanted);
}

/* By the inode's number alone, since btrfs and overlayfs give another device here than in stat. */
static bool has_mapped(int proc, const char *thread, const struct wanted *wanted)
{
    AUTO_FREE char *path = path_join(thread, "maps");
    AUTO_FREE char *field = mem_format(" %ju ", (uintmax_t)wanted->file->st_ino);
    AUTO_BUF struct buf maps = {0};
    return !read_at(proc, path, &maps) ||
           (wanted->file->st_ino && strstr(buf_text(&maps), field)) ||
           (wanted->path && names_path(buf_text(&maps), wanted->path));
}

static bool is_zombie(int proc, const char *thread)
{
    char name;
    AUTO_FREE char *path = path_join(thread, "exe");
    return readlinkat(proc, path, &name, 1) < 0 && errno == ENOENT;
}

bool freezer_finds_open(int init, const struct stat *file, const char *path)
{
    const struct wanted wanted = {file, path};
    AUTO_DIR DIR *all = list_inner_processes(init);
    for (long pid; (pid = next_number(all)) >= 0;) {
        /* Init is ours, and lets nobody look at its descriptors. */
        AUTO_DIR DIR *threads = pid == 1 ? NULL : list_threads(all, pid);
        const int fd = threads ? dirfd(threads) : -1;
        bool has_read_maps = false;
        /* Threads share their memory, but each may have descriptors of its own. */
        for (long tid; (tid = next_number(threads)) >= 0;) {
            AUTO_FREE char *thread = mem_format("%ld", tid);
            if (is_zombie(fd, thread))
                continue;
            if (has_open(fd, thread, &wanted) ||
                (!has_read_maps && has_mapped(fd, thread, &wanted)))
                return true;
            has_read_maps = true;
        }
    }
    return !all;
}

bool freezer_finds_removed(int init, const char *path)
{
    AUTO_FREE char *name = mem_format("%s" REMOVED, path);
    return freezer_finds_open(init, &(struct stat){0}, name);
}
