/* postern run: an instance of its own, and one command in a sandbox whose only door it is. */
#include "cli/run/run.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "cli/audit/summary.h"
#include "cli/cmdline/document.h"
#include "cli/console/console.h"
#include "cli/run/capture.h"
#include "cli/run/copying.h"
#include "cli/run/description.h"
#include "cli/run/held.h"
#include "cli/run/history.h"
#include "cli/run/job.h"
#include "cli/run/pause.h"
#include "cli/run/planning.h"
#include "cli/run/record.h"
#include "cli/supervisor/signals.h"
#include "cli/supervisor/supervisor.h"
#include "common/file.h"
#include "common/log.h"
#include "common/secret.h"
#include "sandbox/launcher.h"
#include "sandbox/setup/protect.h"
#include "sandbox/workspace/hidden/authored.h"

static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGALRM, SIGTSTP, SIGWINCH};

struct run {
    const struct run_guest *guest; /* or NULL */
    struct run_scene scene;
    struct settings settings;
    struct plan plan;
    struct view view;
    struct copy *copy; /* or NULL */
    struct instance *instance;
    struct event_base *loop;
    struct signals signals;
    struct supervisor *supervisor;
    struct console *console; /* or NULL */
    struct sandbox *sandbox;
    struct pause *pause;
    json_t *start, *ready;
    struct message *listeners; /* for the broker, once it is ready */
    size_t listener_count;
    unsigned applied; /* 0 until the sandbox is ready */
    bool has_started, is_over, is_gateway_gone;
    bool was_told_to_end; /* by a signal, which the command may have survived */
    int status;
};

static void conclude(struct run *run, int status)
{
    if (!run->is_over)
        run->status = status;
    run->is_over = true;
}

static void on_gateway_ready(void *context, const json_t *ready)
{
    struct run *run = context;
    run->ready = mem_check(json_deep_copy(ready));
}

static void on_gateway_end(void *context, enum status status)
{
    struct run *run = context;
    run->is_gateway_gone = true;
    conclude(run, SANDBOX_FAILED);
    /* The log may lack its seal. */
    if (status != STATUS_GOOD)
        run->status = SANDBOX_FAILED;
}

static void on_gateway_news(void *context, const json_t *news)
{
    const struct run *run = context;
    pause_hear(run->pause, news);
}

static void on_pause_failure(void *context)
{
    conclude(context, SANDBOX_FAILED);
}

static void on_listener(void *context, const struct plan_listener *listener, int fd)
{
    struct run *run = context;
    *APPEND(run->listeners, run->listener_count) =
        (struct message){MESSAGE_ADOPT, fd, .listen = {0, listener->kind, span_of(listener->host)}};
}

static void on_sandbox_ready(void *context, unsigned applied)
{
    struct run *run = context;
    run->applied = applied;
}

static void on_sandbox_end(void *context, int status, const char *why)
{
    if (why)
        log_line("%s", why);
    conclude(context, status);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct run *run = context;
    run->was_told_to_end |=
        number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
    if (run->has_started && !run->is_over &&
        (!pause_is_frozen(run->pause) || number == SIGWINCH || number == SIGUSR1 ||
         number == SIGUSR2))
        sandbox_signal(run->sandbox, number);
    else if (number != SIGWINCH && number != SIGTSTP)
        conclude(run, STATUS_SIGNALLED + number);
}

/* As under nohup. */
static bool is_ignored(int number)
{
    struct sigaction inherited;
    return sigaction(number, NULL, &inherited) == 0 && inherited.sa_handler == SIG_IGN;
}

static bool watch_signals(struct run *run, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(passed_on); i++) {
        if (!is_ignored(passed_on[i]))
            TRY(signals_watch(&run->signals, run->loop, passed_on[i], on_signal, run, err));
    }
    signals_unblock();
    return true;
}

static void turn(struct run *run, int flags)
{
    if (event_base_loop(run->loop, flags) < 0)
        log_fatal("the event loop failed");
}

/* The broker's START document. */
static bool describe_start(struct run *run, struct error *err)
{
    const struct settings *settings = &run->settings;
    run->start = mem_check(json_pack("{sssssnsOssss}", "mode", "run", "instance", run->instance->id,
                                     "config", "run", settings->document, "proxy", CAPTURE_PROXY,
                                     "mount_at", PLAN_SESSION_DIRECTORY));
    return document_set(run->start, "state", settings->state, err) &&
           document_set(run->start, "dir", settings->preparation.session_directory, err) &&
           document_set(run->start, "config", settings->config, err);
}

/* A run leaves the policy's listen.console to `serve`, which may be using that port. */
static bool start_console(struct run *run, struct error *err)
{
    AUTO_JSON json_t *settings = mem_check(json_object());
    return !run->settings.console ||
           (document_set(settings, "address", run->settings.console, err) &&
            (run->console = console_start(run->loop, run->instance, settings, err)));
}

static bool start_gateway(struct run *run, struct error *err)
{
    const struct settings *settings = &run->settings;
    run->instance = instance_open(settings->state, err);
    TRY(run->instance);
    AUTO_FREE char *session =
        state_instance_path(settings->state, run->instance->id, SETTINGS_SESSION);
    TRY(file_make_directory(session, 0755, err));

    TRY(describe_start(run, err));
    run->loop = event_base_new();
    if (!run->loop)
        return FAIL_ERRNO(err, "cannot make an event loop");
    const struct supervisor_owner owner = {
        .start = run->start,
        .broker_holds = -1,
        .on_ready = on_gateway_ready,
        .on_end = on_gateway_end,
        .on_news = on_gateway_news,
        .context = run,
        .has_one_broker = true,
        .proxy_spawner = settings->preparation.proxy_spawner,
    };
    TRY(watch_signals(run, err) && start_console(run, err));
    run->supervisor = supervisor_new(run->loop, &owner, err);
    TRY(run->supervisor);
    /* This starts the broker and the proxy, which get ready while the sandbox is built. */
    turn(run, EVLOOP_NONBLOCK);
    return true;
}

static bool start_sandbox(struct run *run, struct error *err)
{
    const struct sandbox_owner owner = {on_listener, on_sandbox_ready, on_sandbox_end, run};
    TRY(planning_fill(&run->settings, run->instance, &run->plan, &run->view, &run->copy, err));
    run->scene = (struct run_scene){&run->settings, run->instance, &run->plan};
    TRY(!run->guest || run->guest->adjust(run->guest->context, &run->plan, err));
    run->sandbox = sandbox_start(run->loop, run->settings.backend, &run->plan, &owner, err);
    return run->sandbox;
}

static bool goes_on(void *context)
{
    struct run *run = context;
    turn(run, EVLOOP_NONBLOCK);
    return !run->is_over;
}

/* From here on the broker takes reloads, and holds each to what the sandbox is (P1). */
static bool describe_sandbox(struct run *run, const struct job *job, struct error *err)
{
    const struct settings *settings = &run->settings;
    /* The broker has read the file after us, and may have found a secret that is not hidden. */
    struct file_stamp now = file_stamp_of(settings->config ?: "");
    if (!file_stamp_equal(&now, &settings->stamp))
        return FAIL(err, "%s changed while the run was starting; run the command again",
                    settings->config);

    AUTO_FREE char *text = description_write(settings, &run->plan, job, console_link(run->console));
    supervisor_send(run->supervisor,
                    &(struct message){MESSAGE_DECLARE, .control.json = span_of(text)});
    return true;
}

static bool start_command(struct run *run, const struct arguments *arguments, struct error *err)
{
    AUTO(job_free) struct job job = {0};
    run->pause = pause_new(
        &(struct pause_owner){run->loop, run->supervisor, run->sandbox, &run->plan, &run->view,
                              document_text(run->ready, "session"), on_pause_failure, run},
        err);
    TRY(run->pause);
    for (size_t i = 0; i < run->listener_count; i++) {
        supervisor_send(run->supervisor, &run->listeners[i]);
        file_close(&run->listeners[i].fd);
    }
    for (size_t i = 0; i < arguments->operand_count; i++)
        STRLIST_ADD(&job.command, arguments->operands[i]);
    TRY(job_fill(&job, &run->settings, &run->plan, &run->view, run->ready, err));
    hidden_fill(&run->view.hidden, &run->plan, &job, run->ready);
    TRY(hidden_skip_in_copy(&run->view.hidden, &run->plan, sandbox_init(run->sandbox), err));
    if (!run->guest && !arguments_has(arguments, "quiet"))
        hidden_announce(&run->view.hidden, &run->plan);
    TRY(describe_sandbox(run, &job, err));
    TRY(!run->guest || run->guest->begin(run->guest->context, &run->scene, &job, err));

    run->has_started = record_sandbox(run->instance, run->settings.backend, &run->plan,
                                      settings_workspace(&run->settings), run->applied, err) &&
                       sandbox_run(run->sandbox, &job, err);
    return run->has_started;
}

/* The sandbox's guards need room, which on a full disk the broker makes by pruning its log. */
static void await_room(struct run *run)
{
    struct statvfs disk;
    if (statvfs(run->settings.state, &disk) < 0 || disk.f_bavail * disk.f_frsize > 2 * MIB)
        return;
    while (!run->is_over && !run->ready)
        turn(run, EVLOOP_ONCE);
}

static bool carry_out(struct run *run, const struct arguments *arguments, struct error *err)
{
    TRY(settings_prepare(&run->settings, arguments, err));
    TRY(secure_take_environment(err) && settings_read(&run->settings, arguments, err));
    TRY(start_gateway(run, err));
    await_room(run);
    TRY(start_sandbox(run, err));
    TRY(history_search(
        &(struct history_search){&run->settings, &run->plan, &run->view, goes_on, run}, err));
    while (!run->is_over && !(run->ready && run->applied))
        turn(run, EVLOOP_ONCE);
    TRY(run->is_over || start_command(run, arguments, err));
    while (!run->is_over)
        turn(run, EVLOOP_ONCE);
    return !run->guest || !run->has_started || run->is_gateway_gone ||
           run->guest->end(run->guest->context, &run->scene, run->status, err);
}

/* P8: a slow reader gets all of the output, unless a signal ends the run or the wait. */
static void await_readers(struct run *run, struct relay *relays[RELAY_COUNT])
{
    bool is_whole = true;
    for (size_t i = 0; i < RELAY_COUNT; i++) {
        while (relay_is_writing(relays[i]) && !run->was_told_to_end)
            turn(run, EVLOOP_ONCE);
        is_whole &= !relay_is_writing(relays[i]);
        relay_free(relays[i]);
    }
    if (is_whole)
        return;
    log_line("a signal ended the run before all of its output was read; the rest is dropped");
    run->status = run->status ?: SANDBOX_FAILED;
}

static void wind_up(struct run *run, bool is_quiet)
{
    struct relay *relays[RELAY_COUNT] = {0};

    run->was_told_to_end &= run->status > STATUS_SIGNALLED;
    console_stop(TAKE(run->console));
    if (run->supervisor)
        supervisor_stop(run->supervisor);
    if (run->has_started)
        authored_record(&run->view.hidden.show, run->view.watcher, &run->plan);
    if (!pause_finish(run->pause, relays) && !run->status)
        run->status = SANDBOX_FAILED;
    pause_free(TAKE(run->pause));
    sandbox_free(TAKE(run->sandbox));
    mountpoints_free(&run->plan.mountpoints);
    copying_release_held(&run->copy, run->has_started);
    AUTO_FREE char *held = guard_finish(&run->view, run->has_started);
    await_readers(run, relays);
    while (run->supervisor && !run->is_gateway_gone)
        turn(run, EVLOOP_ONCE);
    if (run->has_started && !is_quiet)
        audit_summary_print(run->instance->state, run->instance->id);
    hidden_review(&run->view.hidden, &run->plan);
    copying_finish(TAKE(run->copy), &run->settings, run->has_started && !run->guest);
    if (held)
        held_offer(run->view.guards->state, held);
}

static void release(struct run *run)
{
    signals_close(&run->signals);
    for (size_t i = 0; i < run->listener_count; i++)
        file_close(&run->listeners[i].fd);
    mem_free(run->listeners);
    supervisor_free(run->supervisor);
    if (run->loop)
        event_base_free(run->loop);
    instance_close(&run->instance);
    json_decref(run->start);
    json_decref(run->ready);
    view_free(&run->view);
    plan_free(&run->plan);
    settings_free(&run->settings);
}

int run_host(const struct arguments *arguments, const struct run_guest *guest)
{
    AUTO(release) struct run run = {guest, .view = VIEW_EMPTY};
    struct error why;

    log_init("postern", guest ? STATUS_FAILED : SANDBOX_FAILED);
    if (!carry_out(&run, arguments, &why)) {
        log_line("%s", why.text);
        run.is_over = true;
        run.status = SANDBOX_FAILED;
    }
    wind_up(&run, guest || arguments_has(arguments, "quiet"));
    return run.status;
}

static enum status run_main(const struct arguments *arguments, struct error *err)
{
    (void)err;
    return (enum status)run_host(arguments, NULL);
}

const struct flag run_flags[] = {
    {"agent", "NAME", "Start from this agent of the policy file"},
    {"service", "NAME", "Allow a service, such as anthropic or github", true, POSTERN_SERVICES},
    {"secret", "VAR@RULE", "Allow RULE, and send the secret in VAR only there", true},
    {"allow", "RULE", "Allow these requests", true},
    {"deny", "RULE", "Refuse these requests", true},
    {"ask", "RULE", "Ask before these requests", true},
    {"role", "ROLE", "Allow no more than this role of the policy file does"},
    {"principal", "WHO", "Record for whom it acts"},
    {"workspace", "MODE", "The working directory: write (the default), copy, read or none",
     .choices = "write copy read none"},
    {"copy", "NAME", "With --workspace copy: make or resume the copy of this name"},
    {"read", "PATH", "Show this too, read-only", true},
    {"write", "PATH", "Show this too, writable", true},
    {"protect", "PATH", "Keep this read-only", true},
    {"hide", "PATH", "Have this read as empty", true},
    {"show", "PATH", "Have this hidden file read as it is", true},
    {"env", "NAME", "Pass this variable", true},
    {"memory", "SIZE", "Limit memory, such as 4G"},
    {"pids", "N", "Limit processes and threads"},
    {"home", "MODE", "The home directory: private (the default) or persistent",
     .choices = "private persistent"},
    {"backend", "NAME", "auto (the default), bwrap, or users for a container's entry point",
     .choices = "auto bwrap users"},
    {"host-network", NULL, "Let the users back end set rules in a shared network"},
    {"console", "[ADDR:PORT]", "Offer the live console, on loopback"},
    {"quiet", NULL, "Print no summary of what was refused"},
    {0},
};

const struct command command_run = {
    .name = "run",
    .operands = "-- COMMAND...",
    .least = 1,
    .most = SIZE_MAX,
    .wraps = true,
    .summary = "Run a command in a sandbox whose only way out is the gateway",
    .details = "It needs no policy file and no daemon. The exit status is the command's, or 125\n"
               "if Postern itself fails.",
    .flags = run_flags,
    .run = run_main,
};
