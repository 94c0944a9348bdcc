/* postern run: starts an instance, and runs a command in a sandbox that can reach nothing else. */
#include "cli/run/run.h"

#include <signal.h>
#include <stdlib.h>

#include "cli/audit/summary.h"
#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "cli/console/console.h"
#include "cli/run/capture.h"
#include "cli/run/description.h"
#include "cli/run/history.h"
#include "cli/run/notice.h"
#include "cli/run/pause.h"
#include "cli/run/planning.h"
#include "cli/run/shell_socket.h"
#include "cli/supervisor/supervisor.h"
#include "cli/workspace/prompt.h"
#include "cli/workspace/review.h"
#include "common/file.h"
#include "common/log.h"
#include "common/timer.h"
#include "sandbox/launcher.h"
#include "sandbox/setup/view.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/copy/held_report.h"
#include "sandbox/workspace/hidden/authored.h"
#include "sandbox/workspace/outer_tree.h"

/* At the end of a run: keeps or discards the workspace's copy, and advises the user. */

static bool keep_or_discard(struct copy *copy, const struct run_settings *settings,
                            bool was_users_job, struct error *err)
{
    AUTO_BUF struct buf summary = {0};
    AUTO_BUF struct buf operands = {0};

    TRY(overlay_end(copy, err) && (!was_users_job || changes_summary(copy, &summary, err)));
    if (!settings->copy && !buf_len(&summary))
        return copy_discard(copy, err);
    if (!was_users_job)
        return true;
    held_report_add_operands(&operands, copy->state, copy->name);
    /* P8: the host may have lost the applied changes, so do not advise discarding the copy. */
    if (!buf_len(&summary) &&
        (journal_count(copy) || copy->snapshots.count || copy->layers.count > 1)) {
        log_line("the copy %s has no changes to apply", copy->name);
        if (journal_count(copy))
            log_line("it still holds what was applied; to apply that anew, first run: postern "
                     "workspace undo %s",
                     buf_text(&operands));
        return true;
    }
    if (!buf_len(&summary)) {
        log_line(
            "the copy %s has no changes to apply; remove it with: postern workspace discard %s",
            copy->name, buf_text(&operands));
        return true;
    }
    log_line("your files are unchanged; the copy %s has %s", copy->name, buf_text(&summary));
    log_line("review it with: postern workspace diff %s", buf_text(&operands));
    log_line("take it with:   postern workspace apply %s", buf_text(&operands));
    log_line("to go on in it, add to your next run: --copy %s", copy->name);
    return true;
}

/*
 * A run in the user's own files holds its guarded changes in a copy too. This closes such a copy,
 * so that guard_finish can open it. It leaves a private copy alone.
 */
static void finish_release_held(struct copy **copy, bool has_run)
{
    if (!*copy || (*copy)->kind != COPY_HELD)
        return;
    if (!has_run)
        outer_tree_cancel(*copy);
    copy_close(TAKE(*copy));
}

/*
 * Takes a private copy, or NULL, once the sandbox has no process left. A copy that the user did not
 * name is discarded if it has no changes, or if the job was not the user's.
 */
static void finish_copy(struct copy *copy, const struct run_settings *settings, bool was_users_job)
{
    struct error err;
    if (copy && !keep_or_discard(copy, settings, was_users_job, &err))
        log_line("the copy %s is kept, but: %s", copy->name, err.text);
    copy_close(copy);
}

static bool ask(const char *state, const char *name, bool *is_applied, struct error *err)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_COPY struct copy *copy = copy_open(state, name, COPY_WRITE, err);
    AUTO_CHANGES struct changes changes = {0};
    bool is_accepted = false;

    TRY(copy && changes_compare(&changes, copy, &options, err));
    const char *question =
        changes_count_guarded(&changes)
            ? "Tools outside the sandbox may run what the guarded files say. Apply the changes?"
            : "Apply the changes?";
    TRY(prompt_review(copy, &options, question, &is_accepted, err));
    if (!is_accepted)
        return true;
    *is_applied = review_apply(copy, &options, stderr, err);
    return *is_applied;
}

/* On a terminal, shows the held changes and asks. Otherwise logs the command that applies them. */
static void finish_offer_held(const char *state, const char *name)
{
    bool is_applied = false;
    struct error err;

    held_report_undone(state, name);
    if (prompt_is_possible() && !ask(state, name, &is_applied, &err))
        log_line("%s", err.text);
    if (!is_applied)
        held_report_advise(state, name);
}

/* The run. */

/* Of a directory, and of a command, in a session's description. */
#define DESCRIPTION_MAX KIB
/* After --timeout, from SIGTERM until the sandbox is killed. */
#define TIMEOUT_GRACE (10 * CLOCK_SECOND)

/* These go on to the command. */
static const int forwarded_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                        SIGUSR2, SIGALRM, SIGTSTP, SIGWINCH};

struct run {
    const struct arguments *arguments;
    const struct run_hooks *hooks; /* or NULL */
    struct run_context context;
    struct run_settings settings;
    struct plan plan;
    struct view view;
    struct copy *copy; /* or NULL */
    struct instance *instance;
    struct event_base *loop;
    struct supervisor *supervisor;
    struct console *console; /* or NULL */
    struct sandbox *sandbox;
    struct pause *pause;
    struct notices *notices;
    struct publish *publish;
    struct shell_socket *shells;
    struct capture capture; /* once the command has started */
    json_t *start, *ready;
    struct {
        struct plan_listener listener;
        int fd;
    } * listeners; /* for the broker, once it is ready */
    size_t listener_count;
    unsigned applied; /* 0 until the sandbox is ready */
    bool has_started, is_over, is_gateway_gone;
    struct event *timeout; /* or NULL */
    int64_t deadline;      /* of that, on the steady clock */
    bool has_timed_out;
    bool got_stop_signal; /* the command may have survived it */
    int status;
};

static void end_run(struct run *run, int status)
{
    if (!run->is_over)
        run->status = run->has_timed_out ? STATUS_TIMED_OUT : status;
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
    end_run(run, SANDBOX_FAILED);
    /* The log may lack its seal, so this overrides the command's status. */
    if (status != STATUS_GOOD)
        run->status = SANDBOX_FAILED;
}

static bool is_quiet(const struct run *run)
{
    return run->hooks || arguments_has(run->arguments, "quiet");
}

static void on_gateway_status(void *context, const json_t *status)
{
    const struct run *run = context;
    const json_t *rules = json_object_get(status, "rules");
    if (rules && run->publish)
        capture_follow(&run->capture, rules);
    const char *notice = json_text(status, "notice");
    /* A request that waits needs its answer, however quiet the run is. */
    bool is_held = string_equal(json_text(status, "event"), "held");

    if (notice && (is_held || !is_quiet(run)))
        notice_show(run->sandbox ? sandbox_terminal(run->sandbox) : NULL, notice, !is_held);
    pause_handle_status(run->pause, status);
}

static void on_pause_failure(void *context)
{
    end_run(context, SANDBOX_FAILED);
}

static void on_listener(void *context, const struct plan_listener *listener, int fd)
{
    struct run *run = context;
    *APPEND(run->listeners, run->listener_count) = (typeof(*run->listeners)){*listener, fd};
}

static void on_sandbox_ready(void *context, unsigned applied)
{
    struct run *run = context;
    run->applied = applied;
}

static void on_sandbox_end(void *context, int status, const char *failure)
{
    struct run *run = context;
    if (failure)
        log_line("%s", failure);
    /* Init has ended it while this process was suspended. */
    run->has_timed_out |=
        run->timeout && status == STATUS_SIGNALLED + SIGKILL && clock_steady() >= run->deadline;
    end_run(run, status);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct run *run = context;
    run->got_stop_signal |=
        number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
    /* A frozen command cannot act on a signal, so Ctrl-C and the like then end the run itself. */
    if (run->has_started && !run->is_over &&
        (!pause_is_frozen(run->pause) || number == SIGWINCH || number == SIGUSR1 ||
         number == SIGUSR2))
        sandbox_signal(run->sandbox, number);
    else if (number != SIGWINCH && number != SIGTSTP)
        end_run(run, STATUS_SIGNALLED + number);
}

/* The command gets some time to save its work, unless it is frozen and cannot. */
static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct run *run = context;
    if (run->is_over)
        return;
    bool may_wait = !run->has_timed_out && !pause_is_frozen(run->pause);
    run->has_timed_out = true;
    if (may_wait) {
        sandbox_signal(run->sandbox, SIGTERM);
        timer_set(run->timeout, TIMEOUT_GRACE);
    } else {
        end_run(run, STATUS_TIMED_OUT);
    }
}

static void run_loop(struct run *run, int flags)
{
    if (event_base_loop(run->loop, flags) < 0)
        log_fatal("the event loop failed");
}

static bool read_settings(struct run *run, struct error *err)
{
    return settings_prepare(&run->settings, run->arguments, err) && secure_take_environment(err) &&
           settings_read(&run->settings, run->arguments, err) &&
           (run->publish = publish_open(run->arguments, err));
}

/* The broker's START document. */
static bool fill_start(struct run *run, struct error *err)
{
    const struct run_settings *settings = &run->settings;
    run->start =
        mem_check(json_pack("{ss ss sn sO ss ss si}", "mode", "run", "instance", run->instance->id,
                            "config", "run", settings->document, "proxy", CAPTURE_PROXY, "mount_at",
                            PLAN_SESSION_DIRECTORY, "snapshot_fd", BROKER_SNAPSHOT_FD));
    return document_set(run->start, "state", settings->state, err) &&
           document_set(run->start, "dir", settings->preparation.session_directory, err) &&
           document_set(run->start, "config", settings->config, err);
}

/* A run leaves the policy's listen.console to `serve`, which may be using that port. */
static bool start_console(struct run *run, struct error *err)
{
    json_auto_t *settings = mem_check(json_object());
    return !run->settings.console ||
           (document_set(settings, "address", run->settings.console, err) &&
            (run->console = console_start(run->loop, run->instance, settings, err)));
}

static bool start_gateway(struct run *run, struct error *err)
{
    const struct run_settings *settings = &run->settings;
    run->instance = instance_open(settings->state, err);
    TRY(run->instance);
    AUTO_FREE char *session =
        state_instance_path(settings->state, run->instance->id, RUN_SESSION_DIRECTORY);
    TRY(file_make_directory(session, 0755, err));

    TRY(fill_start(run, err));
    run->loop = event_base_new();
    if (!run->loop)
        return FAIL_ERRNO(err, "cannot make an event loop");
    TRY(run->notices = notices_open(run->loop, &run->sandbox, err));
    struct supervisor_owner owner = {
        .errors = notices_input(run->notices),
        .start = run->start,
        .snapshot = settings->snapshot,
        .on_ready = on_gateway_ready,
        .on_signal = on_signal,
        .on_end = on_gateway_end,
        .on_status = on_gateway_status,
        .context = run,
        .has_one_broker = true,
        .proxy_spawner = settings->preparation.proxy_spawner,
    };
    for (size_t i = 0; i < COUNT_OF(forwarded_signals); i++) {
        /* A signal that the caller ignores, as under nohup, stays ignored. */
        struct sigaction inherited;
        if (sigaction(forwarded_signals[i], NULL, &inherited) < 0 ||
            inherited.sa_handler != SIG_IGN)
            sigaddset(&owner.signals, forwarded_signals[i]);
    }
    TRY((run->supervisor = supervisor_new(run->loop, &owner, err)) && start_console(run, err));
    /* This turn of the loop starts the broker and the proxy. */
    run_loop(run, EVLOOP_NONBLOCK);
    return true;
}

static bool start_sandbox(struct run *run, struct error *err)
{
    const struct sandbox_owner owner = {on_listener, on_sandbox_ready, on_sandbox_end, run};
    TRY(planning_fill(&run->settings, run->instance, &run->plan, &run->view, &run->copy, err));
    run->context = (struct run_context){&run->settings, run->instance, &run->plan};
    TRY(!run->hooks || run->hooks->adjust_plan(run->hooks->context, &run->plan, err));
    run->sandbox = sandbox_start(run->loop, run->settings.backend, &run->plan, &owner, err);
    return run->sandbox;
}

static bool should_continue(void *context)
{
    struct run *run = context;
    run_loop(run, EVLOOP_NONBLOCK);
    return !run->is_over;
}

static bool search_history(struct run *run, struct error *err)
{
    return history_search(
        &(struct history_options){&run->settings, &run->plan, &run->view, should_continue, run},
        err);
}

/* P1: until the broker has this description, it refuses every reload. */
static void declare_sandbox(struct run *run, const struct job *job)
{
    json_t *document = description_of_access(&run->settings, &run->plan, job);
    if (run->console)
        json_object_set_new(document, "console", json_string(console_link(run->console)));
    supervisor_send(run->supervisor, MESSAGE_DECLARE, document);
}

bool run_record(const struct instance *instance, const char *path, const json_t *body,
                struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    const struct client_request request = {"POST", path, body};
    return admin_call(instance->state, instance->id, &request, &answer, err) == STATUS_GOOD;
}

/* Takes `text` from the room that is left, and marks a cut. */
static json_t *describe_text(const char *text, size_t *room)
{
    struct span kept = span_head(span_of(text), *room);
    AUTO_FREE char *shown = mem_format("%.*s%s", SPAN_ARGS(kept), text[kept.len] ? "..." : "");
    *room -= MIN(*room, kept.len + 1);
    return document_string(span_of(shown));
}

/* What tells one run from another in `session list` and the console. */
static void describe_command(json_t *record, const struct run *run, const struct job *job)
{
    AUTO_FREE char *here = realpath(".", NULL);
    json_t *words = mem_check(json_array());
    size_t room = DESCRIPTION_MAX;

    for (size_t i = 0; i < job->command.count && room; i++)
        json_array_append_new(words, describe_text(job->command.items[i], &room));
    json_object_set_new(record, "command", words);
    if (here)
        json_object_set_new(record, "directory", describe_text(here, &(size_t){DESCRIPTION_MAX}));
    if (run->copy && run->copy->kind == COPY_OVERLAY)
        json_object_set_new(record, "copy", json_string(run->copy->name));
}

static bool open_network(struct run *run, struct error *err)
{
    for (size_t i = 0; i < run->listener_count; i++) {
        const struct plan_listener *listener = &run->listeners[i].listener;
        supervisor_adopt(run->supervisor, run->listeners[i].fd, listener->kind, listener->host);
        file_close(&run->listeners[i].fd);
    }
    run->capture =
        (struct capture){&run->plan, sandbox_sockets(run->sandbox), run->supervisor, run->publish};
    capture_watch_resets(&run->capture);
    TRY(publish_start(run->publish, run->loop, &run->plan, run->capture.sockets,
                      pause_gate(run->pause), err));
    publish_announce(run->publish);
    return true;
}

static bool start_command(struct run *run, struct error *err)
{
    const struct arguments *arguments = run->arguments;
    AUTO(job_free) struct job job = {0};
    run->pause = pause_new(
        &(struct pause_owner){run->loop, run->supervisor, run->sandbox, &run->plan, &run->view,
                              document_text(run->ready, "session"), on_pause_failure, run},
        err);
    TRY(run->pause && open_network(run, err));
    for (size_t i = 0; i < arguments->operand_count; i++)
        STRLIST_ADD(&job.command, arguments->operands[i]);
    TRY(planning_fill_job(&job, &run->settings, &run->plan, &run->view, run->ready, err));
    hidden_fill(&run->view.hidden, &run->plan, &job, run->ready);
    TRY(hidden_skip_in_copy(&run->view.hidden, &run->plan, sandbox_init(run->sandbox), err));
    if (!is_quiet(run))
        hidden_announce(&run->view.hidden, &run->plan);
    declare_sandbox(run, &job);
    TRY(!run->hooks || run->hooks->before_job(run->hooks->context, &run->context, &job, err));

    TRY(run->shells = shell_socket_open(run->loop, run->instance, run->sandbox, run->pause, err));

    /* P6: the command starts only once its sandbox is on record. */
    json_auto_t *controls = description_of_controls(&run->settings, &run->plan, run->applied);
    describe_command(controls, run, &job);
    if (!run_record(run->instance, "/v1/sandbox", controls, err))
        return FAIL_WITHIN(err, "cannot record the sandbox in the audit log");
    if (run->settings.timeout) {
        job.time_limit = (unsigned)((run->settings.timeout + TIMEOUT_GRACE) / CLOCK_SECOND) + 1;
        run->deadline = clock_steady() + run->settings.timeout;
    }
    run->has_started = sandbox_run(run->sandbox, &job, err);
    if (run->settings.timeout) {
        run->timeout = mem_check(evtimer_new(run->loop, on_timeout, run));
        timer_set(run->timeout, run->settings.timeout);
    }
    return run->has_started;
}

/* On a full disk, the broker frees space by pruning its log before it is ready. */
static bool is_state_writable(const struct run *run)
{
    return run->ready || state_has_space(run->settings.state);
}

static bool is_all_ready(const struct run *run)
{
    return run->ready && run->applied;
}

/* Each phase begins once its precondition holds. The loop runs meanwhile, and may end the run. */
static const struct {
    bool (*precondition)(const struct run *run);
    bool (*begin)(struct run *run, struct error *err);
} phases[] = {
    {NULL, read_settings},
    {NULL, start_gateway},
    {is_state_writable, start_sandbox}, /* built while the broker and the proxy start */
    {NULL, search_history},
    {is_all_ready, start_command},
};

static bool run_phases(struct run *run, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        while (!run->is_over && phases[i].precondition && !phases[i].precondition(run))
            run_loop(run, EVLOOP_ONCE);
        TRY(run->is_over || phases[i].begin(run, err));
    }
    while (!run->is_over)
        run_loop(run, EVLOOP_ONCE);
    return !run->hooks || !run->has_started || run->is_gateway_gone ||
           run->hooks->after_job(run->hooks->context, &run->context, run->status, err);
}

/* P8: a slow reader gets all of the output, unless a signal ends the run or the wait. */
static void await_readers(struct run *run, struct relay *relays[RELAY_COUNT])
{
    bool is_complete = true;
    for (size_t i = 0; i < RELAY_COUNT; i++) {
        while (relay_is_writing(relays[i]) && !run->got_stop_signal)
            run_loop(run, EVLOOP_ONCE);
        is_complete &= !relay_is_writing(relays[i]);
        relay_free(relays[i]);
    }
    if (is_complete)
        return;
    log_line("a signal ended the run before all of its output was read; the rest is dropped");
    run->status = run->status ?: SANDBOX_FAILED;
}

/* The sandbox is killed before the guarded files are reviewed, so that they cannot change again. */
static void shut_down(struct run *run)
{
    struct relay *relays[RELAY_COUNT] = {0};

    run->got_stop_signal &= run->status > STATUS_SIGNALLED;
    console_stop(TAKE(run->console));
    publish_free(TAKE(run->publish));
    shell_socket_close(TAKE(run->shells));
    if (run->supervisor)
        supervisor_stop(run->supervisor);
    if (run->has_started)
        authored_record(&run->view.hidden.show, run->view.watcher, &run->plan);
    if (!pause_finish(run->pause, relays) && !run->status)
        run->status = SANDBOX_FAILED;
    pause_free(TAKE(run->pause));
    sandbox_free(TAKE(run->sandbox));
    if (run->has_timed_out)
        log_line("the command was stopped, because it ran longer than --timeout %s",
                 arguments_value(run->arguments, "timeout"));
    mountpoints_free(&run->plan.mountpoints);
    finish_release_held(&run->copy, run->has_started);
    AUTO_FREE char *held = guard_finish(&run->view, run->has_started);
    while (run->supervisor && !run->is_gateway_gone)
        run_loop(run, EVLOOP_ONCE);
    /* A pager or a question may keep us for hours, and other commands must not wait for us. */
    instance_end(run->instance);
    await_readers(run, relays);
    notices_close(TAKE(run->notices));
    if (run->has_started && !is_quiet(run))
        audit_summary_print(run->instance->state, run->instance->id);
    hidden_review(&run->view.hidden, &run->plan);
    finish_copy(TAKE(run->copy), &run->settings, run->has_started && !run->hooks);
    if (held)
        finish_offer_held(run->view.guards->state, held);
}

static void run_free(struct run *run)
{
    supervisor_free(run->supervisor);
    timer_free(run->timeout);
    for (size_t i = 0; i < run->listener_count; i++)
        file_close(&run->listeners[i].fd);
    mem_free(run->listeners);
    if (run->loop)
        event_base_free(run->loop);
    instance_close(&run->instance);
    json_decref(run->start);
    json_decref(run->ready);
    view_free(&run->view);
    plan_free(&run->plan);
    settings_free(&run->settings);
}

int run_with_hooks(const struct arguments *arguments, const struct run_hooks *hooks)
{
    AUTO(run_free) struct run run = {arguments, hooks, .settings.snapshot = -1, .view = VIEW_EMPTY};
    struct error err;

    fatal_init("postern", hooks ? STATUS_FAILED : SANDBOX_FAILED);
    if (!run_phases(&run, &err)) {
        log_line("%s", err.text);
        run.is_over = true;
        run.status = SANDBOX_FAILED;
    }
    shut_down(&run);
    return run.status;
}

static enum status run_main(const struct arguments *arguments, struct error *err)
{
    (void)err;
    return (enum status)run_with_hooks(arguments, NULL);
}

const struct flag run_flags[] = {
    {"agent", "NAME", "Start from this agent of the policy file"},
    {"service", "NAME", "Allow a service, such as anthropic or github", true, POSTERN_SERVICES},
    {"secret", "VAR@RULE", "Allow RULE, and send the secret in VAR only there", true},
    {"allow", "RULE", "Allow these requests", true},
    {"deny", "RULE", "Refuse these requests", true},
    {"ask", "RULE", "Ask before these requests", true},
    {"unlisted", "MODE", "For requests that no rule matches: deny (the default) or ask",
     .choices = "deny ask"},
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
    {"keep", "PATH", "Keep this path under the home directory for later runs here", true},
    {"env", "NAME", "Pass this variable", true},
    {"memory", "SIZE", "Limit memory, such as 4G"},
    {"pids", "N", "Limit processes and threads"},
    {"home", "MODE", "The home directory: private keeps nothing, persistent keeps all",
     .choices = "private persistent"},
    {"backend", "NAME", "auto (the default), bwrap, or users for a container's entry point",
     .choices = "auto bwrap users"},
    {"host-network", NULL, "Let the users back end set rules in a shared network"},
    {"publish", "[HOST_PORT:]PORT", "Show the agent's server on this machine's loopback", true},
    {"timeout", "DURATION", "Stop the command after this long, and exit with 124"},
    {"console", "[ADDR:PORT]", "Offer the live console, on loopback"},
    {"quiet", NULL, "Print no notice and no summary of what was refused"},
    {0},
};

const struct command command_run = {
    .name = "run",
    .operands = "-- COMMAND...",
    .wraps = true,
    .summary = "Run a command in a sandbox whose only way out is the gateway",
    .details = "It needs no policy file and no daemon. The exit status is the command's, or 125\n"
               "if Postern itself fails.",
    .flags = run_flags,
    .run = run_main,
};
