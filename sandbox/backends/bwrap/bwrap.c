/* The back end for a developer's machine: bubblewrap, behind the stage in enter_stage.c. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/backends/backend.h"
#include "sandbox/backends/bwrap/cgroup.h"
#include "sandbox/backends/bwrap/enter_stage.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/control/stage.h"
#include "sandbox/files/tree.h"
#include "sandbox/plan/plan.h"
#include "sandbox/plan/trusted.h"
#include "sandbox/workspace/overlay_setup.h"

/* A plan as bwrap's options. Only those of bwrap 0.8 are used. */

/* Where bwrap finds its options, and from where on it finds the texts of files. */
#define ARGUMENTS_FD 10
#define ARGUMENTS_TEXTS_FD 11

static void add_mount(const struct mount *mount, const char *blank, struct strlist *options,
                      struct strlist *texts)
{
    AUTO_FREE char *next_text = mem_format("%zu", ARGUMENTS_TEXTS_FD + texts->count);

    switch (mount->kind) {
    case MOUNT_READ:
        STRLIST_ADD(options, "--ro-bind", mount->source, mount->path);
        break;
    case MOUNT_WRITE:
    case MOUNT_COPY:
        STRLIST_ADD(options, "--bind", mount->source, mount->path);
        break;
    case MOUNT_SCRATCH:
        STRLIST_ADD(options, "--perms",
                    span_ends_with(span_of(mount->path), SPAN("/tmp")) ? "1777" : "0755");
        STRLIST_ADD(options, "--tmpfs", mount->path);
        break;
    case MOUNT_HIDDEN:
        STRLIST_ADD(options, "--tmpfs", mount->path);
        break;
    case MOUNT_LINK:
        STRLIST_ADD(options, "--symlink", mount->source, mount->path);
        break;
    case MOUNT_MASK:
        break;
    case MOUNT_TEXT:
        /* There may be more empty files than a process may have descriptors. */
        if (!mount->source[0]) {
            STRLIST_ADD(options, "--ro-bind", blank, mount->path);
            break;
        }
        STRLIST_ADD(options, "--perms", "0644", "--ro-bind-data", next_text, mount->path);
        STRLIST_ADD(texts, mount->source);
        break;
    }
}

/* Many files in /proc check only for user 0, and not for a capability. */
static void cover_proc(const char *blank, struct strlist *options)
{
    STRLIST_ADD(options, "--ro-bind", "/proc/sys", "/proc/sys");
    /* It names the keys in the caller's keyrings. */
    if (access("/proc/keys", F_OK) == 0)
        STRLIST_ADD(options, "--ro-bind", blank, "/proc/keys");

    AUTO_DIR DIR *proc = geteuid() == 0 ? opendir("/proc") : NULL;
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        const char *name = entry->d_name;
        struct stat status;
        if (name[0] == '.' || ascii_is_digit(name[0]) || entry->d_type == DT_LNK ||
            strcmp(name, "sys") == 0 || fstatat(dirfd(proc), name, &status, 0) < 0)
            continue;
        AUTO_FREE char *path = path_join("/proc", name);
        if (S_ISDIR(status.st_mode) || (status.st_mode & S_IWUSR))
            STRLIST_ADD(options, "--ro-bind", path, path);
        else if (!(status.st_mode & S_IROTH))
            STRLIST_ADD(options, "--ro-bind", blank, path);
    }
}

/* `texts` gets what those descriptors must hold, in order. */
static void arguments_for_bwrap(const struct plan *plan, struct strlist *options,
                                struct strlist *texts)
{
    STRLIST_ADD(options, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts",
                "--unshare-cgroup", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent",
                "--as-pid-1", "--hostname", PLAN_HOST_NAME, "--proc", "/proc", "--dev", "/dev");
    cover_proc(plan->blank, options);
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (!plan_is_late(plan, &plan->mounts[i]))
            add_mount(&plan->mounts[i], plan->blank, options, texts);
    }

    /* Last, because mounts under them need their mount points made first. */
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (plan->mounts[i].kind == MOUNT_HIDDEN && !plan_is_late(plan, &plan->mounts[i]))
            STRLIST_ADD(options, "--remount-ro", plan->mounts[i].path);
    }
    STRLIST_ADD(options, "--remount-ro", "/", "--chdir", plan->directory);
}

/*
 * Chooses how a plan's limits are applied: by a scope of systemd's if there is a manager, else by
 * cgroups of our own, else, for processes, by RLIMIT_NPROC.
 */

struct limit_method {
    uint64_t by_cgroup[CONTROL_COUNT]; /* 0 for none */
    bool by_manager, pids_by_rlimit;
};

/* The first stage, bwrap and the two threads of init are in the cgroup too. */
#define OWN_PROCESSES 4

/* Fills a zeroed `how`. The cgroups that it makes are listed in `launch`. */
static bool limits_prepare(const struct plan *plan, struct launch *launch, struct limit_method *how,
                           struct error *err)
{
    how->by_cgroup[CONTROL_MEMORY] = plan->memory;
    how->by_cgroup[CONTROL_PIDS] = plan->pids ? plan->pids + OWN_PROCESSES : 0;
    how->by_manager = (plan->memory || plan->pids) && cgroup_has_manager();
    if (how->by_manager)
        return true;

    if (plan->memory && !cgroup_make(CONTROL_MEMORY, plan->memory, &launch->cgroups, err)) {
        const struct error cause = *err;
        return FAIL(err,
                    "cannot limit memory: %s; that takes cgroup v2 and a systemd login session, or "
                    "root; or drop the limit",
                    cause.text);
    }
    how->pids_by_rlimit = plan->pids && !cgroup_make(CONTROL_PIDS, how->by_cgroup[CONTROL_PIDS],
                                                     &launch->cgroups, err);
    if (how->pids_by_rlimit)
        how->by_cgroup[CONTROL_PIDS] = 0;
    return true;
}

/* Adds systemd-run, which moves itself into a new scope and then becomes the words that follow. */
static bool limits_add_manager(const struct plan *plan, const struct limit_method *how,
                               struct strlist *words, struct strlist *environment,
                               struct error *err)
{
    AUTO_FREE char *program = trusted_find_program(plan, "systemd-run");
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    if (!program)
        return FAIL(err, "the limits need systemd-run, which is in no directory of root's on PATH; "
                         "add it, or drop them");

    STRLIST_ADD(words, program, "--scope", "--quiet", "--collect");
    if (geteuid() != 0 && runtime) {
        STRLIST_ADD(words, "--user");
        strlist_take(environment, mem_format("XDG_RUNTIME_DIR=%s", runtime));
    }
    for (enum control control = 0; control < CONTROL_COUNT; control++) {
        if (how->by_cgroup[control])
            cgroup_add_properties(words, control, how->by_cgroup[control]);
    }
    return true;
}

/* The start of the sandbox. */

static bool start_stage(const struct plan *plan, const struct limit_method *how,
                        struct launch *launch, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    AUTO_STRLIST struct strlist environment = {0};

    TRY(!how->by_manager || limits_add_manager(plan, how, &words, &environment, err));
    return stage_start_within(STAGE_ENTER, &words, environment.items, launch, err) &&
           cgroup_join(&launch->cgroups, launch->pid, err);
}

static bool open_network(const struct plan *plan, struct launch *launch, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel to the sandbox's network");
    AUTO_FD int theirs = pair[1];
    launch->sockets = pair[0];
    TRY(SANDBOX_SEND(launch->channel, err, SANDBOX_MSG_SERVE, .fd = theirs));

    for (size_t i = 0; i < plan->listener_count; i++) {
        int fd = stage_listen(launch->channel, &plan->listeners[i], err);
        TRY(fd >= 0);
        launch->on_listener(launch->context, &plan->listeners[i], fd);
    }
    return true;
}

static bool send_overlays(const struct plan *plan, int channel, struct error *err)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        AUTO_STRLIST struct strlist words = {0};
        if (plan->mounts[i].kind != MOUNT_COPY)
            continue;
        overlay_describe(plan, &plan->mounts[i], &words);
        TRY(sandbox_msg_send_list(channel, (struct sandbox_msg){SANDBOX_MSG_OVERLAY}, &words, err));
    }
    return true;
}

static bool send_setup(const struct plan *plan, const struct limit_method *how, const char *bwrap,
                       int channel, struct error *err)
{
    AUTO_STRLIST struct strlist options = {0};
    AUTO_STRLIST struct strlist texts = {0};
    AUTO_STRLIST struct strlist command = {0};
    AUTO_FREE char *options_fd = mem_format("%d", ARGUMENTS_FD);

    for (enum control control = 0; control < CONTROL_COUNT; control++) {
        const struct sandbox_msg limit = {SANDBOX_MSG_LIMIT, control, how->by_cgroup[control]};
        TRY(!limit.number || sandbox_msg_send(channel, &limit, err));
    }
    TRY(send_overlays(plan, channel, err));
    arguments_for_bwrap(plan, &options, &texts);
    TRY(sandbox_msg_send_list(
        channel, (struct sandbox_msg){SANDBOX_MSG_KEEP, .number = ARGUMENTS_FD}, &options, err));
    for (size_t i = 0; i < texts.count; i++) {
        AUTO_FD int text = file_in_memory(span_of(texts.items[i]), err);
        const struct sandbox_msg keep = {SANDBOX_MSG_KEEP, .number = ARGUMENTS_TEXTS_FD + i,
                                         .fd = text};
        TRY(text >= 0 && sandbox_msg_send(channel, &keep, err));
    }
    STRLIST_ADD(&command, bwrap, "--args", options_fd);
    STRLIST_ADD(&command, PLAN_PROGRAM, STAGE_INIT);
    TRY(sandbox_msg_send_list(channel, (struct sandbox_msg){SANDBOX_MSG_ENTER}, &command, err));
    return !how->pids_by_rlimit ||
           SANDBOX_SEND(channel, err, SANDBOX_MSG_LIMIT, CONTROL_PIDS, plan->pids);
}

static bool start(const struct plan *plan, struct launch *launch, struct error *err)
{
    struct limit_method how = {0};
    AUTO_FREE char *bwrap = trusted_find_program(plan, "bwrap");
    if (!bwrap)
        return FAIL(
            err,
            "bwrap is not on PATH, in a directory that is root's and that no agent could write; "
            "install bubblewrap 0.8 or later, such as with `sudo apt install bubblewrap`");

    TRY(limits_prepare(plan, launch, &how, err) && start_stage(plan, &how, launch, err));
    return open_network(plan, launch, err) && send_setup(plan, &how, bwrap, launch->channel, err);
}

static const char *advise(const char *message)
{
    if (strstr(message, "Unknown option"))
        return "install bubblewrap 0.8 or later";
    if (strstr(message, "mount proc") || strstr(message, "max_user_namespaces"))
        return "a container hides parts of /proc, so no new one can be mounted; run Postern "
               "outside it, or start it with --security-opt systempaths=unconfined (Docker) or "
               "unmask=ALL (podman)";
    if (strstr(message, "namespace") || strstr(message, "uid map"))
        return enter_advice();
    if (strstr(message, "Failed to connect to"))
        return "the limits need systemd's user manager; log in with a full session, or drop them";
    return NULL;
}

const struct backend backend_bwrap = {"bwrap", start, advise, .view = view_build};
