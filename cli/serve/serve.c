/* postern serve: a long-lived instance with many sessions. */
#include <signal.h>
#include <sys/mman.h>

#include "cli/cmdline/document.h"
#include "cli/console/console.h"
#include "cli/serve/accounts.h"
#include "cli/serve/declared.h"
#include "cli/serve/notify.h"
#include "cli/serve/watch.h"
#include "cli/supervisor/instance.h"
#include "cli/supervisor/signals.h"
#include "cli/supervisor/supervisor.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/quantity.h"
#include "common/secret.h"
#include "common/spawn.h"
#include "policy/file/locate.h"
#include "policy/policy.h"

#define HANG_TIMEOUT_DEFAULT "30s"
#define HANG_TIMEOUT_MIN (2 * CLOCK_SECOND)
/* timeout(1) signals its command and then its group. A repeat this soon is the same signal. */
#define SIGNAL_REPEAT_MS 100

struct serve {
    struct event_base *loop;
    struct instance *instance;
    struct supervisor *supervisor;
    struct console *console; /* or NULL */
    struct signals signals;
    json_t *start;
    int snapshot; /* the brokers read and write it: see ipc/policy_snapshot.h */
    struct serve_accounts accounts;
    struct declared_session declared;
    int64_t hang_timeout;
    bool watches;
    struct file_watch *watch;
    struct notifier *notifier;
    int stop_signal; /* the first, or 0 */
    int64_t stop_signal_at;
    enum status status;
};

static void report_serving(struct serve *serve, const char *suffix)
{
    AUTO_FREE char *status =
        mem_format("Serving on %s%s", document_text(serve->start, "listen"), suffix);
    notify_ready(serve->notifier, status);
}

/* Each broker gets a new console, with the settings of the policy that it has started from. */
static bool start_console(struct serve *serve, const json_t *settings, struct error *err)
{
    console_stop(TAKE(serve->console));
    if (!settings || (serve->console = console_start(serve->loop, serve->instance, settings, err)))
        return true;
    if (!json_is_true(json_object_get(serve->start, "is_restart")))
        return false;
    /* Agents are at work and need no console, so a lost key or port does not end their gateway. */
    log_line("going on without the console: %s", err->text);
    return true;
}

static void on_ready(void *context, const json_t *ready)
{
    struct serve *serve = context;
    AUTO_FREE char *session = NULL;
    struct error err;

    if (!start_console(serve, json_object_get(ready, "console"), &err) ||
        !declared_ensure(&serve->declared, serve->instance, &session, &err)) {
        log_line("%s", err.text);
        serve->status = STATUS_FAILED;
        notify_stopping(serve->notifier);
        supervisor_drain(serve->supervisor);
        return;
    }
    /* Sessions know the port, so a broker that replaces this one must not pick another. */
    json_object_set(serve->start, "listen", json_object_get(ready, "listen"));
    json_object_set(serve->start, "probes", json_object_get(ready, "probes"));
    json_object_set_new(serve->start, "is_restart", json_true());
    /* The readiness probe fails until the broker has this. */
    supervisor_send(
        serve->supervisor, MESSAGE_DECLARE,
        json_pack("{s:s?, s:s*}", "session", session, "console", console_link(serve->console)));
    if (document_text(ready, "probes")[0])
        log_line("probes on %s", document_text(ready, "probes"));
    report_serving(serve, "");
    log_line("ready on %s (instance %s)", document_text(ready, "listen"), serve->instance->id);
}

static void on_end(void *context, enum status status)
{
    struct serve *serve = context;
    serve->status = MAX(serve->status, status);
    event_base_loopbreak(serve->loop);
}

static void reload(void *context)
{
    struct serve *serve = context;
    notify_reloading(serve->notifier);
    supervisor_reload(serve->supervisor);
}

static void on_status(void *context, const json_t *status)
{
    const json_t *reloaded = json_object_get(status, "reloaded");
    if (reloaded)
        report_serving(context,
                       json_is_true(reloaded) ? "" : " by the old policy, as a reload has failed");
}

static void stop(struct serve *serve, int number)
{
    if (!serve->stop_signal) {
        serve->stop_signal = number;
        serve->stop_signal_at = clock_steady();
        notify_stopping(serve->notifier);
        supervisor_drain(serve->supervisor);
    } else if (number != serve->stop_signal ||
               clock_steady() - serve->stop_signal_at > SIGNAL_REPEAT_MS) {
        supervisor_stop(serve->supervisor);
    }
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct serve *serve = context;
    if (number == SIGHUP)
        reload(serve);
    else
        stop(serve, number);
}

static bool watch_signals(struct serve *serve, struct error *err)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        TRY(signals_watch(&serve->signals, serve->loop, numbers[i], on_signal, serve, err));
    signals_unblock();
    return true;
}

static bool set_port(json_t *start, const struct arguments *arguments, const char *flag,
                     struct error *err)
{
    const char *given = arguments_value(arguments, flag);
    struct host host;
    uint16_t port;
    /* host_parse_authority refuses port 0, which here picks a free port. */
    struct span address = span_of(given);
    bool picks_port = span_ends_with(address, SPAN(":0"));
    address.len -= picks_port ? 2 : 0;
    if (given && (!host_parse_authority(&host, &port, address, err) || picks_port == (port != 0)))
        return FAIL(err, "--%s \"%s\" is not ADDR:PORT, such as 127.0.0.1:8790", flag, given);

    json_object_set_new(start, flag, json_null());
    return document_set(start, flag, given, err);
}

static bool fill_start(json_t *start, const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    TRY(state);
    AUTO_FREE char *config = policy_locate(arguments_value(arguments, "config"), err);
    TRY(config);

    return set_port(start, arguments, "listen", err) && set_port(start, arguments, "probes", err) &&
           document_set(start, "mode", "serve", err) && document_set(start, "state", state, err) &&
           document_set(start, "config", config, err);
}

static bool read_flags(struct serve *serve, const struct arguments *arguments, struct error *err)
{
    const char *timeout = arguments_value(arguments, "hang-timeout") ?: HANG_TIMEOUT_DEFAULT;
    if (!quantity_parse_duration(span_of(timeout), &serve->hang_timeout, err) ||
        serve->hang_timeout < HANG_TIMEOUT_MIN)
        return FAIL(err, "--hang-timeout \"%s\" is not a duration of 2s or more", timeout);
    serve->watches = arguments_has(arguments, "watch");
    return fill_start(serve->start, arguments, err) &&
           declared_parse(&serve->declared, arguments, err) &&
           document_set(serve->start, "agent", serve->declared.agent, err);
}

static bool supervise(struct serve *serve, struct error *err)
{
    TRY(secure_take_environment(err));
    serve->instance = instance_open(document_text(serve->start, "state"), err);
    TRY(serve->instance && instance_claim_serve(serve->instance, err));
    TRY(document_set(serve->start, "instance", serve->instance->id, err));
    if (declared_is_saved(&serve->declared))
        json_object_set_new(serve->start, "is_restart", json_true());

    serve->snapshot = memfd_create("postern-policy", MFD_CLOEXEC);
    if (serve->snapshot < 0)
        return FAIL_ERRNO(err, "cannot make a file in memory for a copy of the policy");
    json_object_set_new(serve->start, "snapshot_fd", json_integer(BROKER_SNAPSHOT_FD));

    serve->loop = event_base_new();
    if (!serve->loop)
        return FAIL_ERRNO(err, "cannot make an event loop");
    TRY(serve->notifier = notify_open(serve->loop, err));
    if (serve->watches)
        serve->watch =
            file_watch_new(serve->loop, document_text(serve->start, "config"), reload, serve);

    const struct supervisor_owner owner = {
        .start = serve->start,
        .lock = serve->instance->serve_lock,
        .snapshot = serve->snapshot,
        .on_ready = on_ready,
        .on_end = on_end,
        .context = serve,
        .proxy_spawner = serve->accounts.proxy_spawner,
        .hang_timeout = serve->hang_timeout,
        .on_status = on_status,
        .lends_stdout = true,
    };
    serve->supervisor = supervisor_new(serve->loop, &owner, err);
    TRY(serve->supervisor && watch_signals(serve, err));
    if (event_base_dispatch(serve->loop) < 0)
        log_fatal("the event loop failed");
    return true;
}

static void release(struct serve *serve)
{
    signals_close(&serve->signals);
    console_stop(serve->console);
    supervisor_free(serve->supervisor);
    file_watch_free(serve->watch);
    notify_close(serve->notifier);
    if (serve->loop)
        event_base_free(serve->loop);
    instance_close(&serve->instance);
    accounts_free(&serve->accounts);
    file_close(&serve->snapshot);
    json_decref(serve->start);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO(release) struct serve serve = {.start = json_object(), .snapshot = -1};
    if (!accounts_find(&serve.accounts, arguments, err))
        return STATUS_USAGE;
    if (!accounts_assume(&serve.accounts, err))
        return STATUS_FAILED;
    if (!read_flags(&serve, arguments, err))
        return STATUS_USAGE;
    return supervise(&serve, err) ? serve.status : STATUS_FAILED;
}

const struct command command_serve = {
    .name = "serve",
    .summary = "Run the gateway until it is stopped",
    .details = "Prints a line with \"ready\" on standard error once it serves. SIGHUP reloads the\n"
               "policy. SIGTERM and SIGINT stop it once open requests have finished, or after\n"
               "limits.drain_timeout; a second signal stops it at once.",
    .flags =
        (const struct flag[]){
            {"listen", "ADDR:PORT", "The shared port (else listen.proxy, else 127.0.0.1:8790)"},
            {"session", "AGENT", "Have a session of this agent from the start"},
            {"session-dir", "DIR", "That session's directory, for `postern enter`"},
            {"probes", "ADDR:PORT", "Serve /healthz, /readyz and /metrics on this port"},
            {"watch", NULL, "Reload when the policy file changes"},
            {"hang-timeout", "DURATION", "Replace a broker or proxy this long silent (30s)"},
            {"broker-user", "USER", "Become this user before reading the policy"},
            {"proxy-user", "USER", "Run the proxy as this other user"},
            {0},
        },
    .run = run,
};
