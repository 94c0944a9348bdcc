/* postern doctor: tries each control with the code that a run uses, and leaves nothing behind. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "cli/run/capture.h"
#include "cli/run/settings.h"
#include "common/spawn.h"
#include "common/state.h"
#include "ipc/message.h"
#include "sandbox/control/stage.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/launcher.h"
#include "sandbox/probe.h"
#include "sandbox/setup/view.h"
#include "sandbox/workspace/overlay_setup.h"

#define PROXY_TIMEOUT_MS 20000
#define SECRET_MEMORY_WANTED (32 * KIB)

struct doctor_check {
    const char *name, *description; /* a probe in the sandbox has the same name */
    bool (*run)(const struct doctor_check *check, struct error *err);
    const struct backend *backend; /* or NULL for any */
    bool is_optional;              /* runs work without it, so a failure is only "limited" */
    bool (*is_supported)(struct error *err); /* if not, it is "limited" too; may be NULL */
    struct plan plan; /* the terminal and the limits of the probe's sandbox */
};

static bool check_secret_memory(const struct doctor_check *check, struct error *err)
{
    (void)check;
    AUTO_SECURE void *block = secure_alloc(SECRET_MEMORY_WANTED, err);
    return block != NULL;
}

/* The proxy sends its first message only once it is confined. */
static bool check_proxy(const struct doctor_check *check, struct error *err)
{
    (void)check;
    AUTO_FREE char *broker = spawn_locate("postern-broker", err);
    AUTO_FREE char *proxy = spawn_locate("postern-proxy", err);
    AUTO_FD int errors = file_in_memory(SPAN(""), err);
    int pair[2];
    char byte;

    TRY(broker && proxy && errors >= 0);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel");
    AUTO_FD int ours = pair[0];
    pid_t pid = spawn_process(
        &(struct spawn_options){.path = proxy,
                                .fds = {[STDERR_FILENO] = errors, [CHANNEL_FD] = pair[1]},
                                .death_signal = SIGKILL},
        err);
    close(pair[1]);
    TRY(pid > 0);
    bool has_started =
        poll(&(struct pollfd){ours, POLLIN}, 1, PROXY_TIMEOUT_MS) == 1 && read(ours, &byte, 1) == 1;
    child_kill(pid);

    *err = (struct error){""};
    if (pread(errors, err->text, sizeof err->text - 1, 0) <= 0)
        error_format(err, "postern-proxy does not start; install it again");
    err->text[strcspn(err->text, "\n")] = '\0';
    return has_started;
}

/* A sandbox that runs one probe. */
struct test_sandbox {
    const char *probe;
    struct plan plan;
    struct view view;
    struct event_base *loop;
    struct sandbox *sandbox;
    struct error *err;
    char *directory, *socket_path;
    int socket, status;
    const char *scratch; /* if set, a directory for a workspace and a copy of it */
    struct copy *copy;
};

static void on_listener(void *context, const struct plan_listener *listener, int fd)
{
    (void)context, (void)listener;
    close(fd);
}

static void on_end(void *context, int status, const char *failure)
{
    struct test_sandbox *test = context;
    test->status = status;
    if (failure)
        error_format(test->err, "%s", failure);
    else
        error_format(test->err, "it was applied, but does not hold (status %d): %s", status,
                     probe_failure_text(test->probe));
    event_base_loopbreak(test->loop);
}

static void on_ready(void *context, unsigned applied)
{
    (void)applied;
    AUTO(job_free) struct job job = {0};
    struct test_sandbox *test = context;
    STRLIST_ADD(&job.command, PLAN_PROGRAM, STAGE_PROBE, test->probe);
    if (!sandbox_run(test->sandbox, &job, test->err))
        event_base_loopbreak(test->loop);
}

static bool add_copy(struct test_sandbox *test, struct error *err)
{
    AUTO_FREE char *state = path_join(test->scratch, "state");
    mem_free(test->plan.directory);
    test->plan.directory = path_join(test->scratch, "workspace");
    AUTO_FREE char *directory = path_join(test->plan.directory, PROBE_DIRECTORY);

    plan_mount(&test->plan, MOUNT_READ, test->plan.directory, test->plan.directory);
    return file_make_directory(directory, STATE_DIRECTORY_MODE, err) &&
           overlay_begin(&test->copy, NULL, &test->plan,
                         &(struct overlay_inputs){&(struct view_spec){VIEW_COPY, .state = state},
                                                  &test->view.hidden, &test->view.repository,
                                                  &test->view.repositories, &test->view.shared},
                         err);
}

/* The directory stands in for a session's, and holds a host socket for a probe to try. */
static bool build(struct test_sandbox *test, struct error *err)
{
    char directory[] = "/tmp/postern-doctor-XXXXXX";
    if (!mkdtemp(directory))
        return FAIL_ERRNO(err, "cannot make a directory in /tmp");
    test->directory = mem_strdup(directory);
    test->socket_path = path_join(directory, "socket");
    test->plan.blank = path_join(directory, "blank");
    test->socket = state_listen(test->socket_path, 0600, err);
    TRY(test->socket >= 0 && sysfile_make_blank(test->plan.blank, err));

    const struct view_spec spec = {VIEW_NONE, .session = directory};
    TRY(view_build(&test->view, &test->plan, &spec, err));
    plan_mount(&test->plan, MOUNT_READ, PROBE_SOCKET, test->socket_path);
    TRY(!test->scratch || add_copy(test, err));
    return capture_plan(&test->plan, &(struct rule_set){0}, err);
}

static void test_sandbox_free(struct test_sandbox *test)
{
    sandbox_free(test->sandbox);
    copy_close(test->copy);
    event_base_free(test->loop);
    if (test->directory) {
        unlink(test->plan.blank);
        unlink(test->socket_path);
        rmdir(test->directory);
    }
    file_close(&test->socket);
    mem_free(test->directory);
    mem_free(test->socket_path);
    view_free(&test->view);
    plan_free(&test->plan);
}

static bool run_probe(const struct doctor_check *check, const char *scratch, struct error *err)
{
    AUTO(test_sandbox_free)
    struct test_sandbox test = {
        check->name, check->plan,  VIEW_EMPTY,   mem_check(event_base_new()),
        .err = err,  .socket = -1, .status = -1, .scratch = scratch};
    const struct sandbox_owner owner = {on_listener, on_ready, on_end, &test};
    TRY(build(&test, err));
    TRY(test.sandbox = sandbox_start(test.loop, &backend_bwrap, &test.plan, &owner, err));
    event_base_dispatch(test.loop);
    return test.status == 0;
}

static bool check_sandbox(const struct doctor_check *check, struct error *err)
{
    return run_probe(check, NULL, err);
}

static bool has_socket_rules(struct error *err)
{
    return plan_controls(&(struct plan){0}) & CONTROL_BIT(CONTROL_LANDLOCK_SOCKETS) ||
           FAIL(err, "this kernel's Landlock cannot refuse the host's sockets, so only those found "
                     "at the start are covered; use Linux 7.1 or later, or show no directory where "
                     "servers make sockets");
}

/* Copies depend on the state directory's file system, but that directory may not exist yet. */
static char *make_scratch(struct error *err)
{
    AUTO_FREE char *place = state_find(NULL, err);
    AUTO_FREE char *real = NULL;
    while (place && !(real = realpath(place, NULL))) {
        AUTO_FREE char *absent = place;
        place = path_parent(absent);
    }
    AUTO_FREE char *scratch = real ? path_join(real, ".postern-doctor-XXXXXX") : NULL;
    if (scratch && mkdtemp(scratch))
        return TAKE(scratch);
    if (scratch)
        error_format_errno(err, "cannot make a directory in %s, where copies would be kept", real);
    return NULL;
}

static bool check_copy(const struct doctor_check *check, struct error *err)
{
    struct error ignored;
    AUTO_FREE char *scratch = make_scratch(err);
    TRY(scratch);
    bool works = run_probe(check, scratch, err);
    return tree_remove(AT_FDCWD, scratch, works ? err : &ignored) && works;
}

static bool check_backend(const struct doctor_check *check, struct error *err)
{
    return check->backend->examine(err);
}

static const struct doctor_check checks[] = {
    {"secret_memory", "secrets stay in locked memory", check_secret_memory},
    {"proxy", "the proxy is confined by Landlock and seccomp", check_proxy},
    {"sandbox", "namespaces, mounts, no capabilities, seccomp", check_sandbox, &backend_bwrap},
    {"terminal", "the sandbox has a terminal of its own", check_sandbox, &backend_bwrap,
     .plan.has_terminal = true},
    {"host_sockets", "the host's Unix sockets are out of reach", check_sandbox, &backend_bwrap,
     .is_supported = has_socket_rules},
    {"memory", "--memory can be applied", check_sandbox, &backend_bwrap, .is_optional = true,
     .plan.memory = PROBE_MEMORY},
    {"pids", "--pids can be applied", check_sandbox, &backend_bwrap, .is_optional = true,
     .plan.pids = PROBE_PIDS},
    {"copy", "--workspace copy can be used", check_copy, &backend_bwrap, .is_optional = true},
    {"users", "the capabilities, a network of its own, and nftables", check_backend,
     &backend_users},
};

static enum status run(const struct arguments *arguments, struct error *err)
{
    const struct backend *backend = settings_find_backend(NULL, err);
    if (!backend)
        return STATUS_FAILED;
    json_auto_t *results = mem_check(json_array());
    bool wants_json = arguments_has(arguments, "json"), is_ok = true;

    for (const struct doctor_check *check = checks; check < checks + COUNT_OF(checks); check++) {
        if (check->backend && check->backend != backend)
            continue;
        struct error cause = {""};
        bool is_supported = !check->is_supported || check->is_supported(&cause);
        bool works = is_supported && check->run(check, &cause);
        bool has_failed = !works && is_supported && !check->is_optional;
        const char *status = works ? "ok" : has_failed ? "failed" : "limited";
        json_t *detail = json_escaped(span_of(works ? check->description : cause.text));

        is_ok &= !has_failed;
        if (!wants_json)
            printf("%-8s %-14s %s\n", status, check->name, json_string_value(detail));
        json_array_append_new(results, json_pack("{ssssso}", "name", check->name, "status", status,
                                                 "detail", detail));
    }
    json_auto_t *report = mem_check(json_pack("{sbsO}", "ok", is_ok, "checks", results));
    if (wants_json)
        document_print(report, 0);
    return is_ok ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "Try each control on this machine, and say how to fix what fails",
    .details = "\"limited\" means that `postern run` works, but without that feature. The exit\n"
               "status is 1 if anything has \"failed\".",
    .takes_json = true,
    .run = run,
};
