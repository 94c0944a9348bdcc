/* postern serve: a long-lived instance with many sessions. */
#include <errno.h>
#include <event2/event.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "cli/console/console.h"
#include "cli/serve/declared.h"
#include "cli/serve/watch.h"
#include "cli/supervisor/instance.h"
#include "cli/supervisor/supervisor.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/file.h"
#include "common/log.h"
#include "common/quantity.h"
#include "common/timer.h"
#include "policy/file/locate.h"
#include "policy/policy.h"
#include "sandbox/backends/users/identity.h"
#include "sandbox/backends/users/proxy_spawner.h"

#define HANG_TIMEOUT_DEFAULT "30s"
#define HANG_TIMEOUT_MIN (2 * CLOCK_SECOND)
/* timeout(1) signals its command and then its group. A repeat this soon is the same signal. */
#define SIGNAL_REPEAT_MS 100

/* Reports the state of `serve` to a service manager by sd_notify(3), and feeds its watchdog. */

#define SEND_TIMEOUT_SECONDS 2
#define PINGS_PER_PERIOD 3

struct service_manager {
    int fd; /* -1 with no manager */
    struct sockaddr_un address;
    socklen_t address_size;
    struct event *watchdog;
    bool is_stopping, has_warned;
};

static void send_state(struct service_manager *manager, const char *text)
{
    if (manager->fd < 0 || sendto(manager->fd, text, strlen(text), MSG_NOSIGNAL,
                                  (struct sockaddr *)&manager->address, manager->address_size) >= 0)
        return;
    if (!manager->has_warned)
        log_line("cannot reach the service manager at NOTIFY_SOCKET: %s", strerror(errno));
    manager->has_warned = true;
}

static void on_watchdog(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    send_state(context, "WATCHDOG=1");
}

static bool find_manager(struct service_manager *manager, struct span name, struct error *err)
{
    const struct timeval timeout = {SEND_TIMEOUT_SECONDS};
    bool is_abstract = span_starts_with(name, SPAN("@"));

    if ((!is_abstract && !span_starts_with(name, SPAN("/"))) ||
        name.len >= sizeof manager->address.sun_path)
        return FAIL(err, "NOTIFY_SOCKET does not name a Unix socket; unset it");
    manager->address.sun_family = AF_UNIX;
    memcpy(manager->address.sun_path + is_abstract, name.ptr + is_abstract, name.len - is_abstract);
    manager->address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + name.len);

    manager->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return (manager->fd >= 0 &&
            setsockopt(manager->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0) ||
           FAIL_ERRNO(err, "cannot make a socket for NOTIFY_SOCKET");
}

/* Gives 0 for a variable that is not a number. */
static uint64_t take_number(const char *name)
{
    uint64_t number = 0;
    bool is_number = span_to_number(span_of(getenv(name)), INT64_MAX, &number);
    unsetenv(name);
    return is_number ? number : 0;
}

static void start_watchdog(struct service_manager *manager, struct event_base *loop)
{
    int64_t period = (int64_t)take_number("WATCHDOG_USEC") / 1000;
    uint64_t watched = take_number("WATCHDOG_PID");
    if (manager->fd < 0 || !period || (watched && watched != (uint64_t)getpid()))
        return;
    manager->watchdog = mem_check(event_new(loop, -1, EV_PERSIST, on_watchdog, manager));
    timer_set(manager->watchdog, MAX(period / PINGS_PER_PERIOD, 1));
}

/* Takes NULL. */
static void notify_close(struct service_manager *manager)
{
    if (!manager)
        return;
    timer_free(manager->watchdog);
    file_close(&manager->fd);
    mem_free(manager);
}

/*
 * Takes the manager's variables out of the environment, so that no child speaks for us. With no
 * manager, the other functions do nothing. NULL on failure.
 */
static struct service_manager *notify_open(struct event_base *loop, struct error *err)
{
    struct service_manager *manager = NEW(struct service_manager);
    struct span name = span_of(getenv("NOTIFY_SOCKET"));

    manager->fd = -1;
    if (name.len && !find_manager(manager, name, err)) {
        notify_close(manager);
        return NULL;
    }
    unsetenv("NOTIFY_SOCKET");
    start_watchdog(manager, loop);
    return manager;
}

/* `status` is one line, for `systemctl status`. */
static void notify_ready(struct service_manager *manager, const char *status)
{
    AUTO_FREE char *text = mem_format("READY=1\nSTATUS=%s", status);
    if (!manager->is_stopping)
        send_state(manager, text);
}

static void notify_reloading(struct service_manager *manager)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    AUTO_FREE char *text = mem_format("RELOADING=1\nMONOTONIC_USEC=%lld",
                                      (long long)now.tv_sec * 1000000 + now.tv_nsec / 1000);
    if (!manager->is_stopping)
        send_state(manager, text);
}

/* After this, only the watchdog's messages are sent. */
static void notify_stopping(struct service_manager *manager)
{
    if (!manager->is_stopping)
        send_state(manager, "STOPPING=1\nSTATUS=Waiting for open requests");
    manager->is_stopping = true;
}

/* The command. */

/* --broker-user and --proxy-user. The supervisor shares the broker's user. */
struct serve_accounts {
    struct identity broker, proxy; /* user 0 where the flag was not given */
    char *home;                    /* the broker's */
    int proxy_spawner;             /* the channel to it, or 0 */
};

struct serve {
    struct event_base *loop;
    struct instance *instance;
    struct supervisor *supervisor;
    struct console *console; /* or NULL */
    json_t *start;
    int snapshot; /* the brokers read and write it: see ipc/policy_snapshot.h */
    struct serve_accounts accounts;
    struct declared_session declared;
    int64_t hang_timeout;
    bool watches;
    struct file_watch *watch;
    struct service_manager *manager;
    int stop_signal; /* the first, or 0 */
    int64_t stop_signal_at;
    enum status status;
};

/* A container may have no entry for a number. It then stands for the group as well. */
static bool look_up_user(const char *name, struct identity *who, char **home)
{
    uint64_t number = 0;
    bool is_number = span_to_number(span_of(name), INT32_MAX, &number);
    const struct passwd *entry = is_number ? getpwuid((uid_t)number) : getpwnam(name);

    *who = entry ? (struct identity){entry->pw_uid, entry->pw_gid} : IDENTITY((uid_t)number);
    if (home)
        *home = mem_strdup(entry ? entry->pw_dir : "/nonexistent");
    return entry || is_number;
}

static bool read_user_flag(const struct arguments *arguments, const char *flag,
                           struct identity *who, char **home, struct error *err)
{
    const char *name = arguments_value(arguments, flag);
    if (!name)
        return true;
    if (!look_up_user(name, who, home))
        return FAIL(err, "--%s: there is no user \"%s\"; make it, or give a number", flag, name);
    return (who->user && who->group) ||
           FAIL(err, "--%s: \"%s\" is root or has root's group; name an ordinary user", flag, name);
}

static bool accounts_find(struct serve_accounts *accounts, const struct arguments *arguments,
                          struct error *err)
{
    TRY(read_user_flag(arguments, "broker-user", &accounts->broker, &accounts->home, err));
    TRY(read_user_flag(arguments, "proxy-user", &accounts->proxy, NULL, err));
    if (!accounts->proxy.user)
        return true;

    uid_t broker = accounts->broker.user ?: geteuid();
    if (!broker)
        return FAIL(err, "--proxy-user alone would leave the broker as root; add --broker-user");
    return broker != accounts->proxy.user ||
           FAIL(err, "--proxy-user names the broker's user; give the proxy one of its own");
}

/* Changes user and drops all privileges; root with neither flag stays root. */
static bool accounts_assume(struct serve_accounts *accounts, struct error *err)
{
    if (accounts->proxy.user && !proxy_spawner_open(accounts->proxy, &accounts->proxy_spawner, err))
        return FAIL_WITHIN(err, "--proxy-user");
    if (!accounts->broker.user && accounts->proxy.user)
        return identity_drop_privileges(err);
    /* The systemd unit grants the capabilities for --proxy-user, even without that flag. */
    if (!accounts->broker.user)
        return geteuid() == 0 || identity_keep_user(err);

    /* The default state directory and policy file are under HOME. */
    if (setenv("HOME", accounts->home, true) < 0)
        return FAIL_ERRNO(err, "cannot set HOME");
    return identity_become(accounts->broker, err) || FAIL_WITHIN(err, "--broker-user");
}

static void report_serving(struct serve *serve, const char *suffix)
{
    AUTO_FREE char *status =
        mem_format("Serving on %s%s", document_text(serve->start, "listen"), suffix);
    notify_ready(serve->manager, status);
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
        notify_stopping(serve->manager);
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
    notify_reloading(serve->manager);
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
        notify_stopping(serve->manager);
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

static bool set_port(json_t *start, const struct arguments *arguments, const char *flag,
                     struct error *err)
{
    const char *given = arguments_value(arguments, flag);
    struct host host;
    uint16_t port;
    /* host_parse_authority refuses port 0, which here picks a free port. */
    struct span address = span_of(given);
    bool picks_port = span_drop_suffix(&address, SPAN(":0"));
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
    TRY(serve->manager = notify_open(serve->loop, err));
    if (serve->watches)
        serve->watch =
            file_watch_new(serve->loop, document_text(serve->start, "config"), reload, serve);

    struct supervisor_owner owner = {
        .start = serve->start,
        .lock = serve->instance->serve_lock,
        .snapshot = serve->snapshot,
        .on_ready = on_ready,
        .on_signal = on_signal,
        .on_end = on_end,
        .context = serve,
        .proxy_spawner = serve->accounts.proxy_spawner,
        .hang_timeout = serve->hang_timeout,
        .on_status = on_status,
        .lends_stdout = true,
    };
    sigaddset(&owner.signals, SIGHUP);
    sigaddset(&owner.signals, SIGINT);
    sigaddset(&owner.signals, SIGTERM);
    TRY(serve->supervisor = supervisor_new(serve->loop, &owner, err));
    if (event_base_dispatch(serve->loop) < 0)
        log_fatal("the event loop failed");
    return true;
}

static void release(struct serve *serve)
{
    supervisor_free(serve->supervisor);
    console_stop(serve->console);
    file_watch_free(serve->watch);
    notify_close(serve->manager);
    if (serve->loop)
        event_base_free(serve->loop);
    instance_close(&serve->instance);
    if (serve->accounts.proxy_spawner)
        close(serve->accounts.proxy_spawner);
    mem_free(serve->accounts.home);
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
