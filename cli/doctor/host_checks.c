#include "cli/doctor/host_checks.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run/capture.h"
#include "common/secret.h"
#include "common/spawn.h"
#include "common/state.h"
#include "sandbox/control/stage.h"
#include "sandbox/files/tree.h"
#include "sandbox/launcher.h"
#include "sandbox/probe.h"
#include "sandbox/setup/view.h"
#include "sandbox/util/sysfile.h"
#include "sandbox/workspace/overlay_setup.h"

#define PROXY_TIMEOUT_MS 20000
#define SECRET_MEMORY_WANTED (32 * KIB)

enum outcome trial_secret_memory(struct error *why)
{
    AUTO_SECURE void *block = secure_alloc(SECRET_MEMORY_WANTED, why);
    return block ? OUTCOME_OK : OUTCOME_FAILED;
}

/* The proxy says its first word only once it is confined. */
static bool hear_proxy(struct error *why)
{
    AUTO_FREE char *broker = spawn_locate("postern-broker", why);
    AUTO_FREE char *proxy = spawn_locate("postern-proxy", why);
    AUTO_FD int errors = file_in_memory(SPAN(""), why);
    int pair[2];
    char byte;

    REQUIRE(broker && proxy && errors >= 0);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(why, "cannot make a channel");
    AUTO_FD int ours = pair[0];
    pid_t pid = spawn_process(
        &(struct spawn_options){.path = proxy,
                                .fds = {[STDERR_FILENO] = errors, [CHANNEL_FD] = pair[1]},
                                .death_signal = SIGKILL},
        why);
    close(pair[1]);
    REQUIRE(pid > 0);
    bool has_spoken =
        poll(&(struct pollfd){ours, POLLIN}, 1, PROXY_TIMEOUT_MS) == 1 && read(ours, &byte, 1) == 1;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);

    *why = (struct error){""};
    if (pread(errors, why->text, sizeof why->text - 1, 0) <= 0)
        error_format(why, "postern-proxy does not start; install it again");
    why->text[strcspn(why->text, "\n")] = '\0';
    return has_spoken;
}

enum outcome trial_proxy(struct error *why)
{
    return hear_proxy(why) ? OUTCOME_OK : OUTCOME_FAILED;
}

/* A sandbox that runs one probe. */
struct rig {
    const char *probe;
    struct plan plan;
    struct view view;
    struct event_base *loop;
    struct sandbox *sandbox;
    struct error *why;
    char *directory, *socket_path;
    int socket, status;
    const char *store; /* if set, a directory for a workspace and a copy of it */
    struct copy *copy;
};

#define RIG(name) ((struct rig){name, .view = VIEW_EMPTY, .socket = -1, .status = -1})

static void on_listener(void *context, const struct plan_listener *listener, int fd)
{
    (void)context, (void)listener;
    close(fd);
}

static void on_end(void *context, int status, const char *why)
{
    struct rig *rig = context;
    rig->status = status;
    if (why)
        error_format(rig->why, "%s", why);
    else
        error_format(rig->why, "it was applied, but does not hold (status %d): %s", status,
                     probe_complaint(rig->probe));
    event_base_loopbreak(rig->loop);
}

static void on_ready(void *context, unsigned applied)
{
    (void)applied;
    AUTO(job_free) struct job job = {0};
    struct rig *rig = context;
    STRLIST_ADD(&job.command, PLAN_PROGRAM, STAGE_PROBE, rig->probe);
    if (!sandbox_run(rig->sandbox, &job, rig->why))
        event_base_loopbreak(rig->loop);
}

static bool add_copy(struct rig *rig, struct error *why)
{
    AUTO_FREE char *state = path_join(rig->store, "state");
    mem_free(rig->plan.directory);
    rig->plan.directory = path_join(rig->store, "workspace");
    AUTO_FREE char *directory = path_join(rig->plan.directory, PROBE_DIRECTORY);

    plan_mount(&rig->plan, MOUNT_READ, rig->plan.directory, rig->plan.directory);
    return file_make_directory(directory, STATE_DIRECTORY_MODE, why) &&
           overlay_begin(&rig->copy, NULL, &rig->plan,
                         &(struct overlay_inputs){&(struct view_spec){VIEW_COPY, .state = state},
                                                  &rig->view.hidden, &rig->view.repository,
                                                  &rig->view.repositories, &rig->view.shared},
                         why);
}

/* The directory stands in for a session's, and holds a socket of the host's for a probe to try. */
static bool build(struct rig *rig, struct error *why)
{
    char directory[] = "/tmp/postern-doctor-XXXXXX";
    if (!mkdtemp(directory))
        return FAIL_ERRNO(why, "cannot make a directory in /tmp");
    rig->directory = mem_strdup(directory);
    rig->socket_path = path_join(directory, "socket");
    rig->plan.blank = path_join(directory, "blank");
    rig->socket = state_listen(rig->socket_path, 0600, why);
    REQUIRE(rig->socket >= 0 && sysfile_make_blank(rig->plan.blank, why));

    const struct view_spec spec = {VIEW_NONE, .session = directory};
    REQUIRE(view_build(&rig->view, &rig->plan, &spec, why));
    plan_mount(&rig->plan, MOUNT_READ, PROBE_SOCKET, rig->socket_path);
    REQUIRE(!rig->store || add_copy(rig, why));
    return capture_plan(&rig->plan, &(struct rule_set){0}, why);
}

static void rig_free(struct rig *rig)
{
    sandbox_free(rig->sandbox);
    copy_close(rig->copy);
    if (rig->loop)
        event_base_free(rig->loop);
    if (rig->directory) {
        unlink(rig->plan.blank);
        unlink(rig->socket_path);
        rmdir(rig->directory);
    }
    file_close(&rig->socket);
    mem_free(rig->directory);
    mem_free(rig->socket_path);
    view_free(&rig->view);
    plan_free(&rig->plan);
}

static enum outcome try(struct rig *rig, enum outcome otherwise, struct error *why)
{
    const struct sandbox_owner owner = {on_listener, on_ready, on_end, rig};
    rig->why = why;
    rig->loop = mem_check(event_base_new());
    if (build(rig, why))
        rig->sandbox = sandbox_start(rig->loop, &backend_bwrap, &rig->plan, &owner, why);
    if (rig->sandbox)
        event_base_dispatch(rig->loop);
    rig_free(rig);
    return rig->status == 0 ? OUTCOME_OK : otherwise;
}

enum outcome trial_sandbox(struct error *why)
{
    return try(&RIG("sandbox"), OUTCOME_FAILED, why);
}

enum outcome trial_terminal(struct error *why)
{
    struct rig rig = RIG("terminal");
    rig.plan.has_terminal = true;
    return try(&rig, OUTCOME_FAILED, why);
}

enum outcome trial_host_sockets(struct error *why)
{
    if (plan_controls(&(struct plan){0}) & CONTROL_BIT(CONTROL_LANDLOCK_SOCKETS))
        return try(&RIG("host_sockets"), OUTCOME_FAILED, why);
    error_format(why,
                 "this kernel's Landlock cannot refuse the host's sockets, so only those found "
                 "at the start are covered; use Linux 7.1 or later, or show no directory where "
                 "servers make sockets");
    return OUTCOME_LIMITED;
}

enum outcome trial_memory(struct error *why)
{
    struct rig rig = RIG("memory");
    rig.plan.memory = PROBE_MEMORY;
    return try(&rig, OUTCOME_LIMITED, why);
}

enum outcome trial_pids(struct error *why)
{
    struct rig rig = RIG("pids");
    rig.plan.pids = PROBE_PIDS;
    return try(&rig, OUTCOME_LIMITED, why);
}

/* Copies depend on the state directory's file system, but that directory may not exist yet. */
static char *make_store(struct error *why)
{
    AUTO_FREE char *place = state_find(NULL, why);
    AUTO_FREE char *real = NULL;
    while (place && !(real = realpath(place, NULL))) {
        AUTO_FREE char *absent = place;
        place = path_parent(absent);
    }
    AUTO_FREE char *store = real ? path_join(real, ".postern-doctor-XXXXXX") : NULL;
    if (store && mkdtemp(store))
        return TAKE(store);
    if (store)
        error_format_errno(why, "cannot make a directory in %s, where copies would be kept", real);
    return NULL;
}

enum outcome trial_copy(struct error *why)
{
    struct rig rig = RIG("copy");
    struct error ignored;
    AUTO_FREE char *store = make_store(why);
    if (!store)
        return OUTCOME_LIMITED;
    rig.store = store;
    enum outcome outcome = try(&rig, OUTCOME_LIMITED, why);
    return tree_remove(AT_FDCWD, store, outcome == OUTCOME_OK ? why : &ignored) ? outcome
                                                                                : OUTCOME_LIMITED;
}
