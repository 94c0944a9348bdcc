#include "cli/supervisor/supervisor.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/spawn.h"
#include "common/timer.h"
#include "ipc/channel.h"
#include "sandbox/backends/users/proxy_spawner.h"

#define START_TIMEOUT (60 * CLOCK_SECOND)
#define STOP_TIMEOUT (10 * CLOCK_SECOND)
/* A child that dies sooner than this has died quickly, which doubles the delay of its restart. */
#define QUICK_DEATH_TIME (2 * CLOCK_SECOND)
#define QUICK_DEATHS_MAX 8
#define RESTART_DELAY_MIN INT64_C(10)

struct supervised_child {
    const char *name;
    char *path;
    int spawner; /* the channel to the process that starts and signals it, or 0 */
    pid_t pid;   /* 0 while it is not running */
    int64_t started;
    unsigned quick_deaths;
    bool was_killed; /* by the supervisor, which has logged why */
};

struct supervisor {
    struct event_base *loop;
    struct supervisor_owner owner;
    struct supervised_child broker, proxy;
    struct channel *channel;
    struct event *signals[NSIG], *next_step, *deadline, *hang_check;
    /* Counts timer ticks and not the clock, which also runs while the whole instance is frozen. */
    int64_t broker_silence;
    bool is_ready, was_ever_ready, wants_reload;
    bool awaits_reload; /* the broker has been told to reload, and has not said how that went */
    bool is_stopping, is_forced; /* during a drain, only the first is set */
    enum status status;
};

static void signal_child(struct supervised_child *child, int signal_number)
{
    if (!child->pid)
        return;
    child->was_killed |= signal_number == SIGKILL;
    if (child->spawner)
        proxy_spawner_signal(child->spawner, signal_number);
    else
        kill(child->pid, signal_number);
}

/* When its channel closes, the broker seals its log and exits. The proxy then exits too. */
static void close_channel(struct supervisor *supervisor)
{
    channel_free(TAKE(supervisor->channel));
    supervisor->is_ready = false;
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (supervisor->is_forced)
        return;
    supervisor->is_stopping = supervisor->is_forced = true;
    /* A broker that is still starting may not be reading its channel. */
    if (supervisor->channel && !supervisor->is_ready)
        signal_child(&supervisor->broker, SIGTERM);
    close_channel(supervisor);
    timer_set(supervisor->deadline, STOP_TIMEOUT);
    timer_set(supervisor->next_step, 0);
}

void supervisor_drain(struct supervisor *supervisor)
{
    supervisor->is_stopping = true;
    if (supervisor->is_ready)
        signal_child(&supervisor->broker, SIGTERM);
    else
        supervisor_stop(supervisor);
}

static void give_up(struct supervisor *supervisor, enum status status)
{
    supervisor->status = MAX(supervisor->status, status);
    supervisor_stop(supervisor);
}

static void send_message(struct supervisor *supervisor, const struct message *message)
{
    if (supervisor->channel) {
        channel_send(supervisor->channel, message);
        channel_flush(supervisor->channel);
    }
}

void supervisor_send(struct supervisor *supervisor, enum message_type type, json_t *document)
{
    json_auto_t *owned = mem_check(document);
    AUTO_FREE char *text = mem_check(json_dumps(owned, JSON_COMPACT));
    send_message(supervisor, &(struct message){type, .control.json = span_of(text)});
}

void supervisor_adopt(struct supervisor *supervisor, int fd, enum listener_kind kind,
                      const char *host)
{
    send_message(supervisor,
                 &(struct message){MESSAGE_ADOPT, fd, .listen = {0, kind, span_of(host)}});
}

void supervisor_reload(struct supervisor *supervisor)
{
    supervisor->wants_reload = !supervisor->is_ready;
    supervisor->awaits_reload = supervisor->is_ready;
    if (supervisor->is_ready)
        kill(supervisor->broker.pid, SIGHUP);
}

static void handle_ready(struct supervisor *supervisor, const json_t *ready)
{
    supervisor->is_ready = supervisor->was_ever_ready = true;
    event_del(supervisor->deadline);
    /* A new broker starts from the last good policy, so a reload that was lost is repeated. */
    if (supervisor->wants_reload || supervisor->awaits_reload)
        supervisor_reload(supervisor);
    /* It is repeated only once, in case the reload is what kills the broker. */
    supervisor->awaits_reload = false;
    supervisor->owner.on_ready(supervisor->owner.context, ready);
}

static void kill_if_hung(struct supervisor *supervisor, struct supervised_child *child,
                         int64_t silent_seconds)
{
    int64_t timeout = supervisor->owner.hang_timeout;
    /* A report of silence may be about the previous proxy, so a new child is not killed. */
    if (!timeout || !child->pid || silent_seconds * CLOCK_SECOND < timeout ||
        clock_steady() - child->started < timeout)
        return;
    log_line("the %s has not answered for %d seconds; killing it", child->name,
             (int)silent_seconds);
    signal_child(child, SIGKILL);
    if (supervisor->is_stopping)
        supervisor->status = STATUS_FAILED;
}

static void handle_status(struct supervisor *supervisor, const json_t *status)
{
    supervisor->awaits_reload &= !json_object_get(status, "reloaded");
    supervisor->owner.on_status(supervisor->owner.context, status);
    kill_if_hung(supervisor, &supervisor->proxy,
                 json_integer_value(json_object_get(status, "proxy_silence")));
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    struct supervisor *supervisor = context;
    struct span text = message->control.json;
    json_auto_t *document = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_object(document))
        return FAIL(err, "a message is not a JSON object");

    supervisor->broker_silence = 0;
    if (message->type == MESSAGE_READY)
        handle_ready(supervisor, document);
    else
        handle_status(supervisor, document);
    return true;
}

static void on_hang_check(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct supervisor *supervisor = context;
    if (supervisor->is_ready)
        kill_if_hung(supervisor, &supervisor->broker, supervisor->broker_silence++);
}

static void on_channel_close(void *context, const char *why)
{
    struct supervisor *supervisor = context;
    if (why)
        log_line("the channel to the broker failed: %s", why);
    close_channel(supervisor);
    timer_set(supervisor->deadline, STOP_TIMEOUT);
}

/* Starts the child, and returns our end of the child's channel, or -1. */
static int start_child(struct supervised_child *child, struct spawn_options options,
                       struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        error_format_errno(err, "cannot make a channel for the %s", child->name);
        return -1;
    }
    AUTO_FD int ours = pair[0];
    AUTO_FD int theirs = pair[1];
    options.path = child->path;
    options.fds[STDERR_FILENO] = options.fds[STDERR_FILENO] ?: STDERR_FILENO;
    options.fds[CHANNEL_FD] = theirs;

    pid_t pid = child->spawner ? proxy_spawner_start(child->spawner, child->path, theirs, err)
                               : spawn_process(&options, err);
    if (pid < 0)
        return -1;
    child->pid = pid;
    child->started = clock_steady();
    child->was_killed = false;
    return file_take(&ours);
}

static bool start_broker(struct supervisor *supervisor, struct error *err)
{
    const struct spawn_options options = {
        .environment = environ,
        .fds = {[STDOUT_FILENO] = supervisor->owner.lends_stdout ? STDOUT_FILENO : 0,
                [STDERR_FILENO] = supervisor->owner.errors,
                [CHANNEL_FD + 1] = supervisor->owner.lock,
                [BROKER_SNAPSHOT_FD] = supervisor->owner.snapshot},
        .death_signal = SIGTERM};
    const struct channel_owner owner = {PROCESS_SUPERVISOR, PROCESS_BROKER, on_message,
                                        on_channel_close, supervisor};
    int fd = start_child(&supervisor->broker, options, err);
    TRY(fd >= 0);
    supervisor->channel = channel_new(supervisor->loop, fd, &owner);

    supervisor_send(supervisor, MESSAGE_START, json_incref((json_t *)supervisor->owner.start));
    timer_set(supervisor->deadline, START_TIMEOUT);
    return true;
}

/* P5: the proxy gets an empty environment, and no descriptor but its channel and standard error. */
static bool start_proxy(struct supervisor *supervisor, struct error *err)
{
    const struct spawn_options options = {.fds[STDERR_FILENO] = supervisor->owner.errors,
                                          .death_signal = SIGKILL};
    AUTO_FD int fd = start_child(&supervisor->proxy, options, err);
    TRY(fd >= 0);
    send_message(supervisor, &(struct message){MESSAGE_ATTACH, .fd = fd});
    return true;
}

static void on_next_step(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct supervisor *supervisor = context;
    struct error err;

    /* A new broker cannot bind its ports until the old proxy is gone. */
    if (supervisor->proxy.pid ||
        (supervisor->broker.pid && (!supervisor->channel || supervisor->is_stopping)))
        return;
    if (supervisor->is_stopping) {
        event_del(supervisor->deadline);
        supervisor->owner.on_end(supervisor->owner.context, supervisor->status);
    } else if ((!supervisor->broker.pid && !start_broker(supervisor, &err)) ||
               !start_proxy(supervisor, &err)) {
        log_line("%s", err.text);
        give_up(supervisor, STATUS_FAILED);
    }
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct supervisor *supervisor = context;

    log_line("the %s takes too long to %s; killing it", supervisor->broker.pid ? "broker" : "proxy",
             supervisor->channel ? "start" : "stop");
    signal_child(&supervisor->broker, SIGKILL);
    signal_child(&supervisor->proxy, SIGKILL);
    give_up(supervisor, STATUS_FAILED);
}

/* A service manager may send SIGTERM to all three processes at once. */
static bool exited_cleanly(const struct supervised_child *child, int wait_status)
{
    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status) == 0;
    return WTERMSIG(wait_status) == SIGTERM ||
           (child->was_killed && WTERMSIG(wait_status) == SIGKILL);
}

static void log_exit(const struct supervised_child *child, int wait_status)
{
    if (WIFEXITED(wait_status))
        log_line("the %s exited with status %d", child->name, WEXITSTATUS(wait_status));
    else
        log_line("the %s died of signal %d (%s)", child->name, WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
}

static void handle_exit(struct supervisor *supervisor, struct supervised_child *child,
                        int wait_status)
{
    bool is_broker = child == &supervisor->broker;
    bool failed = !exited_cleanly(child, wait_status);
    bool refused_policy =
        is_broker && WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == STATUS_USAGE;
    bool never_started = failed && !supervisor->was_ever_ready;

    /* A broker that exits during its first start has logged why. */
    if (failed && !(is_broker && never_started && WIFEXITED(wait_status)))
        log_exit(child, wait_status);
    if (refused_policy || never_started || (failed && supervisor->is_stopping))
        give_up(supervisor, refused_policy ? STATUS_USAGE : STATUS_FAILED);

    if (is_broker && supervisor->owner.has_one_broker && !supervisor->is_stopping)
        give_up(supervisor, STATUS_FAILED);

    bool was_quick = clock_steady() - child->started < QUICK_DEATH_TIME;
    child->quick_deaths = was_quick ? child->quick_deaths + 1 : 0;
    if (child->quick_deaths >= QUICK_DEATHS_MAX && !supervisor->is_stopping) {
        log_line("the %s has ended %u times in quick succession; giving up", child->name,
                 child->quick_deaths);
        give_up(supervisor, STATUS_FAILED);
    }
    if (is_broker && supervisor->is_stopping)
        supervisor_stop(supervisor);
    else if (is_broker)
        signal_child(&supervisor->proxy, SIGKILL);
    timer_set(supervisor->next_step,
              supervisor->is_stopping ? 0 : RESTART_DELAY_MIN << child->quick_deaths);
}

static bool reap(struct supervised_child *child, int *wait_status)
{
    if (!child->pid || waitpid(child->pid, wait_status, WNOHANG) != child->pid)
        return false;
    child->pid = 0;
    return true;
}

static void on_child_exit(evutil_socket_t number, short what, void *context)
{
    (void)number, (void)what;
    struct supervisor *supervisor = context;
    int wait_status = 0;

    if (reap(&supervisor->broker, &wait_status)) {
        close_channel(supervisor);
        handle_exit(supervisor, &supervisor->broker, wait_status);
    }
    if (reap(&supervisor->proxy, &wait_status))
        handle_exit(supervisor, &supervisor->proxy, wait_status);
}

static bool watch_signals(struct supervisor *supervisor, struct error *err)
{
    const struct supervisor_owner *owner = &supervisor->owner;
    for (int number = 1; number < NSIG; number++) {
        struct event **event = &supervisor->signals[number];
        if (number == SIGCHLD)
            *event = mem_check(evsignal_new(supervisor->loop, number, on_child_exit, supervisor));
        else if (sigismember(&owner->signals, number) == 1)
            *event =
                mem_check(evsignal_new(supervisor->loop, number, owner->on_signal, owner->context));
        if (*event && event_add(*event, NULL) < 0)
            return FAIL(err, "cannot watch signal %d", number);
    }
    /* The parent may have left some blocked. */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return true;
}

struct supervisor *supervisor_new(struct event_base *loop, const struct supervisor_owner *owner,
                                  struct error *err)
{
    struct supervisor *supervisor = NEW(struct supervisor);
    *supervisor = (struct supervisor){loop, *owner, .broker.name = "broker",
                                      .proxy = {"proxy", .spawner = owner->proxy_spawner}};
    supervisor->next_step = mem_check(evtimer_new(loop, on_next_step, supervisor));
    supervisor->deadline = mem_check(evtimer_new(loop, on_deadline, supervisor));
    supervisor->hang_check = mem_check(event_new(loop, -1, EV_PERSIST, on_hang_check, supervisor));
    if (!(supervisor->broker.path = spawn_locate("postern-broker", err)) ||
        !(supervisor->proxy.path = spawn_locate("postern-proxy", err)) ||
        !watch_signals(supervisor, err)) {
        supervisor_free(supervisor);
        return NULL;
    }
    if (owner->hang_timeout)
        timer_set(supervisor->hang_check, CLOCK_SECOND);
    timer_set(supervisor->next_step, 0);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (!supervisor)
        return;
    for (int number = 1; number < NSIG; number++)
        timer_free(supervisor->signals[number]);
    event_free(supervisor->next_step);
    event_free(supervisor->deadline);
    event_free(supervisor->hang_check);
    mem_free(supervisor->broker.path);
    mem_free(supervisor->proxy.path);
    mem_free(supervisor);
}
