#include "sandbox/workspace/sibling_files.h"

#include <errno.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "common/spawn.h"
#include "common/state.h"
#include "common/table.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/home/home_files.h"

#define NAMES_SHOWN_MAX 5

/* A directory on the sandbox's own file system, which lasts for as long as `fd` is open. */
struct scratch_directory {
    const char *path;
    int fd;
    struct strlist before; /* its entries when the command started */
    enum {
        KEEP_ALL,
        KEEP_VISIBLE, /* tools fill it with settings and caches */
        KEEP_WORKTREES,
    } rule;
};

/* The parent of the outermost directory that is shown around the workspace. */
static char *find_parent(const struct plan *plan)
{
    char *parent = mem_strdup(plan->directory);
    while (plan_shows(plan, parent) && strcmp(parent, "/") != 0)
        path_step(&parent, SPAN(".."));
    return parent;
}

static const struct mount *scratch_over(const struct plan *plan, const char *path)
{
    const struct mount *mount = plan_mount_over(plan, path);
    return mount && mount->kind == MOUNT_SCRATCH ? mount : NULL;
}

void sibling_files_forbid(struct plan *plan)
{
    AUTO_FREE char *parent = find_parent(plan);
    const struct mount *scratch = scratch_over(plan, parent);
    /* Tools must be able to write to a directory such as ~/.config. */
    if (scratch && strcmp(scratch->path, parent) != 0 && !strstr(parent, "/."))
        plan_mount(plan, MOUNT_HIDDEN, parent, NULL);
}

static bool is_work(const struct scratch_directory *place, const char *name)
{
    AUTO_FREE char *marker = tree_join(name, ".git");
    AUTO_FD int fd = tree_open(place->fd, marker, O_PATH);
    struct stat status;
    bool is_worktree = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);

    REQUIRE(!strlist_has(&place->before, name));
    /* ~/go is Go's module cache. */
    return is_worktree || place->rule == KEEP_ALL ||
           (place->rule == KEEP_VISIBLE && name[0] != '.' && strcmp(name, "go") != 0);
}

/* `report` gets each path that is kept, with a NUL after it. */
static void keep(const struct scratch_directory *place, const char *kept, struct table *copies,
                 struct buf *report)
{
    AUTO_FREE char *directory = mem_format("%s%s", kept, place->path);
    AUTO_STRLIST struct strlist names = {0};
    struct error err;

    fchmod(place->fd, S_IRWXU);
    if (!strlist_read_directory(place->fd, &names))
        log_line("cannot read %s in the sandbox: %s", place->path, strerror(errno));
    for (size_t i = 0; i < names.count; i++) {
        if (!is_work(place, names.items[i]))
            continue;
        AUTO_FREE char *path = tree_join(directory, names.items[i]);
        if (!file_make_directory(directory, STATE_DIRECTORY_MODE, &err) ||
            !tree_copy(place->fd, names.items[i], directory, copies))
            log_line("cannot keep all of %s/%s, which the agent wrote: %s", place->path,
                     names.items[i], strerror(errno));
        if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            buf_printf(report, "%s/%s%c", place->path, names.items[i], '\0');
    }
    tree_remove_empty(directory, kept);
}

static void report_kept(struct span report, const char *kept)
{
    size_t count = 0;
    for (; report.len && count < NAMES_SHOWN_MAX; count++) {
        const char *path = span_take_until(&report, '\0').ptr;
        log_line("%s was written outside the workspace, and is kept as %s%s", path, kept, path);
    }
    if (report.len)
        log_line("more is kept in %s", kept);
}

static bool open_place(struct scratch_directory *place, int root, const struct plan *plan,
                       const struct job *job)
{
    place->fd = tree_open(root, place->path + 1, O_RDONLY | O_DIRECTORY);
    REQUIRE(place->fd >= 0 && strlist_read_directory(place->fd, &place->before));
    for (size_t i = 0; strcmp(place->path, plan->home) == 0 && i < job->files.count; i += 2)
        strlist_take(&place->before, span_dup(span_head(span_of(job->files.items[i]),
                                                        strcspn(job->files.items[i], "/"))));
    /* These are saved anyway. */
    if (plan->home_files && strcmp(place->path, plan->home) == 0)
        strlist_add_all(&place->before, (const char *const *)plan->home_files->keep.files.items);
    return true;
}

static void add_place(struct scratch_directory **places, size_t *count, const struct plan *plan,
                      const char *path, bool is_parent)
{
    const struct mount *scratch = scratch_over(plan, path);
    for (size_t i = 0; i < *count; i++)
        scratch = strcmp((*places)[i].path, path) == 0 ? NULL : scratch;
    if (!scratch)
        return;
    bool is_shared =
        strcmp(scratch->path, path) == 0 || strstr(path, "/.") || strcmp(basename(path), "go") == 0;
    *APPEND(*places, *count) =
        (struct scratch_directory){mem_strdup(path), .rule = !is_shared  ? KEEP_ALL
                                                             : is_parent ? KEEP_VISIBLE
                                                                         : KEEP_WORKTREES};
}

static bool has_kept_files(const struct plan *plan)
{
    return plan->home_files && plan->home_files->kept && plan->home_files->keep.files.count;
}

/* Runs in a forked child. Standard input is init's pidfd, and output a pipe to the launcher. */
static _Noreturn void keep_after_exit(const struct plan *plan, const struct job *job)
{
    struct scratch_directory *places = NULL;
    size_t count = 0;
    char *path = find_parent(plan);
    for (bool is_parent = true; strcmp(path, "/") != 0; is_parent = false, path = path_parent(path))
        add_place(&places, &count, plan, path, is_parent);
    add_place(&places, &count, plan, plan->home, false);
    add_place(&places, &count, plan, "/tmp", false);
    if (!plan_shows(plan, plan->directory))
        count = 0;

    struct error err;
    int root = late_open_entry(STDIN_FILENO, "root", &err);
    for (size_t i = 0; i < count; i++) {
        if (root < 0 || !open_place(&places[i], root, plan, job))
            _exit(1);
    }
    /* The store's lock is held until the exit, even if the launcher is killed. */
    int home = has_kept_files(plan) ? tree_open(root, plan->home + 1, O_PATH | O_DIRECTORY) : -1;
    if (has_kept_files(plan) && (home < 0 || keep_share(plan->home_files->keep.store) < 0))
        _exit(1);
    file_close(&root);
    if (write(STDOUT_FILENO, "", 1) != 1)
        _exit(1);

    AUTO_BUF struct buf report = {0};
    struct table copies = {0};
    struct strlist problems = {0};
    if (home >= 0)
        home_files_save_until_end(plan, home, STDIN_FILENO, &problems);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, -1));
    for (size_t i = 0; i < count; i++)
        keep(&places[i], plan->kept, &copies, &report);
    /* Wait until the launcher has given the terminal back and closed its end of the pipe. */
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDOUT_FILENO}, 1, -1));
    report_kept(buf_span(&report), plan->kept);
    for (size_t i = 0; i < problems.count; i++)
        log_line("%s", problems.items[i]);
    _exit(0);
}

bool sibling_files_watch(struct sibling_files *siblings, const struct plan *plan,
                         const struct job *job, int init, struct error *err)
{
    if (!plan->kept || !(plan_shows(plan, plan->directory) || has_kept_files(plan)))
        return true;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make a pipe");

    pid_t pid = child_fork();
    if (pid == 0) {
        setsid();
        dup2(init, STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        spawn_close_from(STDERR_FILENO + 1);
        keep_after_exit(plan, job);
    }
    close(ends[1]);
    *siblings = (struct sibling_files){MAX(pid, 0), ends[0]};

    char ready;
    return TEMP_FAILURE_RETRY(read(ends[0], &ready, 1)) == 1 ||
           FAIL(err, "cannot watch the directories above the workspace");
}

void sibling_files_finish(struct sibling_files *siblings, bool is_dead)
{
    if (!siblings->pipe)
        return;
    file_close(&siblings->pipe);
    if (siblings->pid && is_dead)
        TEMP_FAILURE_RETRY(waitpid(siblings->pid, NULL, 0));
}
