#include "broker/authz/notify.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/json.h"
#include "common/timer.h"
#include "common/writable.h"
#include "policy/host/program.h"
#include "policy/host/source_paths.h"

#define REAP_INTERVAL 50
#define LAST_WAIT CLOCK_SECOND
/* A longer command is left out of the message, which a desktop would cut. */
#define SHOWN_COMMAND_MAX 400

static const struct rate_limiter_terms notice_terms = {1, CLOCK_SECOND, NOTIFY_BURST};

struct notify_command {
    pid_t pid; /* 0 for a free place */
    int64_t deadline;
};

struct notifier {
    struct runtime *runtime;
    struct table by_session; /* a session_notices, by the session's number */
    json_t *unsent;          /* NULL under `serve` */
    struct notify_command commands[NOTIFY_COMMANDS_MAX];
    struct event *timer;
    bool is_failing; /* the command's failure has been reported */
};

struct session_notices {
    struct table hosts; /* those announced */
    struct rate_limiter refused, held;
    struct host last_held; /* of the last notice that a request waits */
    int64_t last_held_at;
};

/* The terminal */

static void show(struct notifier *notifier, const char *event, const char *text)
{
    if (notifier->unsent)
        json_array_append_new(notifier->unsent, json_pack("{s:s, s:o}", "event", event, "notice",
                                                          json_any_text(text)));
    else
        log_line("%s", text);
}

json_t *notifier_take_status(struct notifier *notifier)
{
    json_t *status = json_incref(json_array_get(notifier->unsent, 0));
    json_array_remove(notifier->unsent, 0);
    return status;
}

/* The command */

static void report_failure(struct notifier *notifier, const char *cause)
{
    AUTO_FREE char *text = mem_format("the `notify` command failed: %s", cause);
    if (!notifier->is_failing)
        show(notifier, "failed", text);
    notifier->is_failing = true;
}

/* Returns whether any command still runs. */
static bool reap(struct notifier *notifier, int64_t now)
{
    bool any_runs = false;
    for (size_t i = 0; i < NOTIFY_COMMANDS_MAX; i++) {
        struct notify_command *command = &notifier->commands[i];
        int status = 0;
        if (!command->pid)
            continue;
        if (waitpid(command->pid, &status, WNOHANG) == 0) {
            /* It has not been reaped, so its group's id is still its own. */
            if (now >= command->deadline)
                kill(-command->pid, SIGKILL);
            any_runs = true;
            continue;
        }
        command->pid = 0;
        if (status)
            report_failure(notifier, now >= command->deadline
                                         ? "it did not end in time, and was killed"
                                         : "it ended with an error; run it yourself to see why");
        else
            notifier->is_failing = false;
    }
    return any_runs;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct notifier *notifier = context;
    if (reap(notifier, clock_steady()))
        timer_set(notifier->timer, REAP_INTERVAL);
}

/* P1: it gets only what it needs to find the user's desktop, and no variable that is a source. */
static void list_variables(struct strlist *variables, const struct policy *policy)
{
    static const char *const names[] = {
        "HOME",
        "USER",
        "LOGNAME",
        "LANG",
        "LC_ALL",
        "TZ",
        "DISPLAY",
        "WAYLAND_DISPLAY",
        "XAUTHORITY",
        "DBUS_SESSION_BUS_ADDRESS",
        "XDG_RUNTIME_DIR",
        "TMUX",
        "TMUX_PANE",
        "TMUX_TMPDIR",
        "WSL_INTEROP",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct span name = span_of(names[i]);
        const char *value = getenv(names[i]);
        if (value && !policy_credential_reading(policy, policy->run_agent, name) &&
            !policy_backend_reads_variable(policy, name))
            strlist_take(variables, mem_format("%s=%s", names[i], value));
    }
    if (writable_state())
        strlist_take(variables, mem_format("POSTERN_STATE=%s", writable_state()));
}

static bool start_command(struct notifier *notifier, const json_t *notice, struct error *err)
{
    const struct policy *policy = notifier->runtime->policy;
    struct notify_command *command = notifier->commands;
    AUTO_STRLIST struct strlist words = {0};
    AUTO_STRLIST struct strlist variables = {0};
    AUTO_BUF struct buf line = {0};

    while (command->pid) {
        if (++command == notifier->commands + NOTIFY_COMMANDS_MAX)
            return FAIL(err, "%d of them have not ended yet", NOTIFY_COMMANDS_MAX);
    }
    char *program = source_find_command(policy, &policy->notify, err);
    TRY(program);
    strlist_take(&words, program);
    strlist_add_all(&words, (const char *const *)policy->notify.arguments.items);
    STRLIST_ADD(&words, json_text(notice, "message"));
    list_variables(&variables, policy);
    json_add_line(&line, notice);

    AUTO_FD int input = file_in_memory(buf_span(&line), err);
    TRY(input >= 0);
    pid_t pid = program_start_with(&words, &policy->writable, variables.items ?: (char *[]){NULL},
                                   input, -1, err);
    TRY(pid > 0);
    *command = (struct notify_command){pid, clock_steady() + policy->notify.timeout};
    timer_set(notifier->timer, REAP_INTERVAL);
    return true;
}

/* Notices */

/* Takes `notice`, which has the event's own keys. The text is masked in place. */
static void announce(struct notifier *notifier, const struct access_request *request,
                     json_t *notice, struct buf *text)
{
    json_auto_t *own = mem_check(notice);
    AUTO_BUF struct buf host = {0};
    AUTO_BUF struct buf message = {0};
    struct error err;

    mask_tokens(text);
    show(notifier, json_text(own, "event"), buf_text(text));
    if (!notifier->runtime->policy->notify.where)
        return;
    /* It starts with a fixed word, so no program takes it for an option. */
    buf_printf(&message, "Postern: %s", buf_text(text));
    buf_add_text(&host, request->target.host.name);
    json_object_update_new(
        own, mem_check(json_pack("{s:o, s:s, s:s, s:s, s:o, s:i}", "message",
                                 json_escaped(buf_span(&message)), "session", request->session->id,
                                 "agent", request->session->agent_name, "scheme",
                                 scheme_name(request->target.scheme), "host",
                                 json_escaped(mask_tokens(&host)), "port", request->target.port)));
    if (!start_command(notifier, own, &err))
        report_failure(notifier, err.text);
}

static struct session_notices *of_session(struct notifier *notifier, const struct session *session)
{
    struct span key = TABLE_KEY(session->number);
    if (!table_get(&notifier->by_session, key))
        table_put(&notifier->by_session, key, NEW(struct session_notices));
    return table_get(&notifier->by_session, key);
}

static bool is_by_policy(enum refusal refusal)
{
    return refusal == REFUSAL_NOT_ALLOWED || refusal == REFUSAL_DENIED ||
           refusal == REFUSAL_ADDRESS_BLOCKED || refusal == REFUSAL_TOKEN_SCOPE ||
           refusal == REFUSAL_FOREIGN_CREDENTIAL;
}

/* Whether this is the host's first refusal, and a notice may go out now. */
static bool take_turn(struct session_notices *own, const struct target *target, bool has_remedy)
{
    /* Each port of a tunnel or of this machine is another service. */
    bool has_ports =
        target->scheme == SCHEME_TCP || host_is_localhost(&target->host) || target->host.is_address;
    /* A refusal that nothing helps must not hide a later one that the user can lift. */
    AUTO_FREE char *key =
        mem_format("%d %s %u", has_remedy, target->host.name, has_ports ? target->port : 0);

    REQUIRE(own->hosts.count <= NOTIFY_HOSTS_MAX && !table_get(&own->hosts, span_of(key)) &&
            rate_limiter_admit(&own->refused, notice_terms, clock_steady()));
    table_put(&own->hosts, span_of(key), own);
    return true;
}

void notify_refused(struct notifier *notifier, const struct access_request *request,
                    const struct decision *decision)
{
    const struct target *target = &request->target;
    struct span rule = buf_span(&decision->suggestion);
    if (!request->session || !is_by_policy(decision->refusal) || !target->host.name[0] ||
        strcmp(target->host.name, API_HOST) == 0)
        return;
    struct session_notices *own = of_session(notifier, request->session);
    if (!take_turn(own, target, rule.len))
        return;

    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf command = {0};
    if (rule.len)
        decision_add_command(&command, decision, request->session);
    buf_printf(&text, "agent %s was refused ", request->session->agent_name);
    rule_hint_host(&text, target);
    if (target->host.is_this_machine)
        buf_add_text(&text, " on your own machine");
    if (own->hosts.count > NOTIFY_HOSTS_MAX)
        buf_printf(&text, ", after %d other hosts; only `postern audit` shows further ones",
                   NOTIFY_HOSTS_MAX);
    else if (rule.len && buf_len(&command) <= SHOWN_COMMAND_MAX)
        buf_printf(&text, "; to allow it: %s", buf_text(&command));
    else
        buf_printf(&text, ": %.*s",
                   SPAN_ARGS(span_head(buf_span(&decision->message), SHOWN_COMMAND_MAX)));
    announce(notifier, request,
             json_pack("{s:s, s:s, s:o?}", "event", "refused", "error",
                       refusal_info(decision->refusal)->code, "rule",
                       rule.len ? json_escaped(rule) : NULL),
             &text);
}

void notify_held(struct notifier *notifier, const struct access_request *request,
                 const char *approval_id)
{
    AUTO_BUF struct buf text = {0};
    struct session_notices *own = of_session(notifier, request->session);
    int64_t now = clock_steady();

    /* A client often sends many requests to a host at once. */
    if ((now < own->last_held_at + CLOCK_SECOND &&
         strcmp(own->last_held.name, request->target.host.name) == 0) ||
        !rate_limiter_admit(&own->held, notice_terms, now))
        return;
    own->last_held = request->target.host;
    own->last_held_at = now;
    buf_printf(&text,
               "a request of agent %s to %s waits for approval; `postern approvals` shows it",
               request->session->agent_name, request->target.host.name);
    announce(notifier, request, json_pack("{s:s, s:s}", "event", "held", "approval", approval_id),
             &text);
}

/* Setup */

struct notifier *notifier_new(struct runtime *runtime, bool is_run)
{
    struct notifier *notifier = NEW(struct notifier);
    notifier->runtime = runtime;
    notifier->unsent = is_run ? mem_check(json_array()) : NULL;
    notifier->timer = mem_check(evtimer_new(runtime->loop, on_timer, notifier));
    return notifier;
}

static void free_session_notices(void *context)
{
    struct session_notices *own = context;
    if (own)
        table_free(&own->hosts, NULL);
    mem_free(own);
}

void notifier_forget_session(struct notifier *notifier, const struct session *session)
{
    free_session_notices(table_remove(&notifier->by_session, TABLE_KEY(session->number)));
}

void notifier_free(struct notifier *notifier)
{
    /* A command that fails on a refusal ends its run, and the user should still hear of it. */
    for (int64_t end = clock_steady() + LAST_WAIT;
         reap(notifier, clock_steady()) && clock_steady() < end;)
        poll(NULL, 0, REAP_INTERVAL / 10);
    for (size_t i = 0; i < NOTIFY_COMMANDS_MAX; i++) {
        if (notifier->commands[i].pid)
            kill(-notifier->commands[i].pid, SIGKILL);
    }
    table_free(&notifier->by_session, free_session_notices);
    timer_free(notifier->timer);
    json_decref(notifier->unsent);
    mem_free(notifier);
}
