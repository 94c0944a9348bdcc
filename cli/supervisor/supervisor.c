#include "cli/supervisor/supervisor.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/spawn.h"
#include "common/timer.h"
#include "ipc/channel.h"
#include "sandbox/backends/users/proxy_spawner.h"

#define START_TIMEOUT (60 * CLOCK_SECOND)
#define STOP_TIMEOUT (10 * CLOCK_SECOND)
/* A life shorter than this is a quick death. Each doubles the pause before the next start. */
#define SHORT_LIFE (2 * CLOCK_SECOND)
#define QUICK_DEATHS_MAX 8
#define PAUSE_LEAST INT64_C(10)

struct child {
    const char *name;
    char *path;
    int keeper; /* 0 if we start and signal it ourselves */
    pid_t pid;  /* 0 while it is not running */
    int64_t started;
    unsigned quick_deaths;
    bool was_killed; /* by us, so that death is no news */
};

struct supervisor {
    struct event_base *loop;
    struct supervisor_owner owner;
    struct child broker, proxy;
    struct channel *channel;
    struct event *child_exit, *next_step, *deadline, *beat;
    /* Seconds in which we ran and heard no NEWS. Time itself passes while all of us are frozen. */
    int64_t broker_silence;
    bool ready, was_ever_ready, wants_reload;
    bool awaits_reload; /* the broker has been told to reload, and has not said how that went */
    bool stopping, hurrying; /* a drain is the first without the second */
    enum status status;
};

static void signal_child(struct child *child, int signal_number)
{
    if (!child->pid)
        return;
    child->was_killed |= signal_number == SIGKILL;
    if (child->keeper)
        proxy_spawner_signal(child->keeper, signal_number);
    else
        kill(child->pid, signal_number);
}

/* The broker answers by sealing its log and leaving, and the proxy follows it. */
static void hang_up(struct supervisor *supervisor)
{
    channel_free(TAKE(supervisor->channel));
    supervisor->ready = false;
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (supervisor->hurrying)
        return;
    supervisor->stopping = supervisor->hurrying = true;
    /* One that is still starting may not be reading its channel. */
    if (supervisor->channel && !supervisor->ready)
        signal_child(&supervisor->broker, SIGTERM);
    hang_up(supervisor);
    timer_set(supervisor->deadline, STOP_TIMEOUT);
    timer_set(supervisor->next_step, 0);
}

void supervisor_drain(struct supervisor *supervisor)
{
    supervisor->stopping = true;
    if (supervisor->ready)
        signal_child(&supervisor->broker, SIGTERM);
    else
        supervisor_stop(supervisor);
}

static void give_up(struct supervisor *supervisor, enum status status)
{
    supervisor->status = MAX(supervisor->status, status);
    supervisor_stop(supervisor);
}

void supervisor_send(struct supervisor *supervisor, const struct message *message)
{
    if (supervisor->channel) {
        channel_send(supervisor->channel, message);
        channel_flush(supervisor->channel);
    }
}

void supervisor_reload(struct supervisor *supervisor)
{
    supervisor->wants_reload = !supervisor->ready;
    supervisor->awaits_reload = supervisor->ready;
    if (supervisor->ready)
        kill(supervisor->broker.pid, SIGHUP);
}

static void hear_ready(struct supervisor *supervisor, const json_t *ready)
{
    supervisor->ready = supervisor->was_ever_ready = true;
    event_del(supervisor->deadline);
    /* A new broker starts from the last good policy, so it makes up for a reload that was lost. */
    if (supervisor->wants_reload || supervisor->awaits_reload)
        supervisor_reload(supervisor);
    /* Only once, in case it is the reload that kills them. */
    supervisor->awaits_reload = false;
    supervisor->owner.on_ready(supervisor->owner.context, ready);
}

static void kill_if_hung(struct supervisor *supervisor, struct child *child, int64_t silent_seconds)
{
    int64_t timeout = supervisor->owner.hang_timeout;
    /* News of a proxy's silence may be about the one before it. */
    if (!timeout || !child->pid || silent_seconds * CLOCK_SECOND < timeout ||
        clock_steady() - child->started < timeout)
        return;
    log_line("the %s has not answered for %d seconds; killing it", child->name,
             (int)silent_seconds);
    signal_child(child, SIGKILL);
    if (supervisor->stopping)
        supervisor->status = STATUS_FAILED;
}

static void hear_news(struct supervisor *supervisor, const json_t *news)
{
    const json_t *reloaded = json_object_get(news, "reloaded");
    supervisor->awaits_reload &= !reloaded;
    if (reloaded && supervisor->owner.on_reloaded)
        supervisor->owner.on_reloaded(supervisor->owner.context, json_is_true(reloaded));
    if (supervisor->owner.on_news)
        supervisor->owner.on_news(supervisor->owner.context, news);
    kill_if_hung(supervisor, &supervisor->proxy,
                 json_integer_value(json_object_get(news, "proxy_silence")));
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    struct supervisor *supervisor = context;
    struct span text = message->control.json;
    AUTO_JSON json_t *document = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_object(document))
        return FAIL(err, "a message is not a JSON object");

    supervisor->broker_silence = 0;
    if (message->type == MESSAGE_READY)
        hear_ready(supervisor, document);
    else
        hear_news(supervisor, document);
    return true;
}

static void on_beat(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct supervisor *supervisor = context;
    if (supervisor->ready)
        kill_if_hung(supervisor, &supervisor->broker, supervisor->broker_silence++);
}

static void on_channel_close(void *context, const char *why)
{
    struct supervisor *supervisor = context;
    if (why)
        log_line("the channel to the broker failed: %s", why);
    hang_up(supervisor);
    timer_set(supervisor->deadline, STOP_TIMEOUT);
}

/* Gives the other end of the child's channel, or -1. */
static int launch(struct child *child, struct spawn_options plan, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        error_format_errno(err, "cannot make a channel for the %s", child->name);
        return -1;
    }
    AUTO_FD int ours = pair[0];
    AUTO_FD int theirs = pair[1];
    plan.path = child->path;
    plan.fds[STDERR_FILENO] = STDERR_FILENO;
    plan.fds[CHANNEL_FD] = theirs;

    pid_t pid = child->keeper ? proxy_spawner_start(child->keeper, child->path, theirs, err)
                              : spawn_process(&plan, err);
    if (pid < 0)
        return -1;
    child->pid = pid;
    child->started = clock_steady();
    child->was_killed = false;
    return file_take(&ours);
}

static bool start_broker(struct supervisor *supervisor, struct error *err)
{
    const struct spawn_options plan = {
        .environment = environ,
        .fds = {[STDOUT_FILENO] = supervisor->owner.lends_stdout ? STDOUT_FILENO : 0,
                [CHANNEL_FD + 1] = supervisor->owner.broker_holds,
                [BROKER_SHARED_FD] = supervisor->owner.broker_shares},
        .death_signal = SIGTERM};
    const struct channel_owner owner = {PROCESS_SUPERVISOR, PROCESS_BROKER, on_message,
                                        on_channel_close, supervisor};
    int fd = launch(&supervisor->broker, plan, err);
    TRY(fd >= 0);
    supervisor->channel = channel_new(supervisor->loop, fd, &owner);

    AUTO_FREE char *start = mem_check(json_dumps(supervisor->owner.start, JSON_COMPACT));
    supervisor_send(supervisor, &(struct message){MESSAGE_START, .control.json = span_of(start)});
    timer_set(supervisor->deadline, START_TIMEOUT);
    return true;
}

static bool start_proxy(struct supervisor *supervisor, struct error *err)
{
    const struct spawn_options plan = {.death_signal = SIGKILL};
    AUTO_FD int fd = launch(&supervisor->proxy, plan, err);
    TRY(fd >= 0);
    supervisor_send(supervisor, &(struct message){MESSAGE_ATTACH, .fd = fd});
    return true;
}

static void on_next_step(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct supervisor *supervisor = context;
    struct error err;

    /* A new broker cannot bind its ports until the old proxy is gone. */
    if (supervisor->proxy.pid ||
        (supervisor->broker.pid && (!supervisor->channel || supervisor->stopping)))
        return;
    if (supervisor->stopping) {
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
static bool ended_well(const struct child *child, int ending)
{
    if (WIFEXITED(ending))
        return WEXITSTATUS(ending) == 0;
    return WTERMSIG(ending) == SIGTERM || (child->was_killed && WTERMSIG(ending) == SIGKILL);
}

static void log_ending(const struct child *child, int ending)
{
    if (WIFEXITED(ending))
        log_line("the %s exited with status %d", child->name, WEXITSTATUS(ending));
    else
        log_line("the %s died of signal %d (%s)", child->name, WTERMSIG(ending),
                 strsignal(WTERMSIG(ending)));
}

static void after_death(struct supervisor *supervisor, struct child *child, int ending)
{
    bool is_broker = child == &supervisor->broker;
    bool failed = !ended_well(child, ending);
    bool refused_policy = is_broker && WIFEXITED(ending) && WEXITSTATUS(ending) == STATUS_USAGE;
    bool never_started = failed && !supervisor->was_ever_ready;

    /* A broker that cannot start has said why. */
    if (failed && !(is_broker && never_started && WIFEXITED(ending)))
        log_ending(child, ending);
    if (refused_policy || never_started || (failed && supervisor->stopping))
        give_up(supervisor, refused_policy ? STATUS_USAGE : STATUS_FAILED);

    if (is_broker && supervisor->owner.has_one_broker && !supervisor->stopping)
        give_up(supervisor, STATUS_FAILED);

    bool was_quick = clock_steady() - child->started < SHORT_LIFE;
    child->quick_deaths = was_quick ? child->quick_deaths + 1 : 0;
    if (child->quick_deaths >= QUICK_DEATHS_MAX && !supervisor->stopping) {
        log_line("the %s has ended %u times in quick succession; giving up", child->name,
                 child->quick_deaths);
        give_up(supervisor, STATUS_FAILED);
    }
    if (is_broker && supervisor->stopping)
        supervisor_stop(supervisor);
    else if (is_broker)
        signal_child(&supervisor->proxy, SIGKILL);
    timer_set(supervisor->next_step, supervisor->stopping ? 0 : PAUSE_LEAST << child->quick_deaths);
}

static bool reap(struct child *child, int *ending)
{
    if (!child->pid || waitpid(child->pid, ending, WNOHANG) != child->pid)
        return false;
    child->pid = 0;
    return true;
}

static void on_child_exit(evutil_socket_t number, short what, void *context)
{
    (void)number, (void)what;
    struct supervisor *supervisor = context;
    int ending = 0;

    if (reap(&supervisor->broker, &ending)) {
        hang_up(supervisor);
        after_death(supervisor, &supervisor->broker, ending);
    }
    if (reap(&supervisor->proxy, &ending))
        after_death(supervisor, &supervisor->proxy, ending);
}

static bool prepare(struct supervisor *supervisor, struct error *err)
{
    supervisor->broker = (struct child){"broker", spawn_locate("postern-broker", err)};
    TRY(supervisor->broker.path);
    supervisor->proxy = (struct child){"proxy", spawn_locate("postern-proxy", err),
                                       supervisor->owner.proxy_spawner};
    TRY(supervisor->proxy.path);
    if (event_add(supervisor->child_exit, NULL) < 0)
        return FAIL(err, "cannot watch child processes");
    if (supervisor->owner.hang_timeout)
        timer_set(supervisor->beat, CLOCK_SECOND);
    timer_set(supervisor->next_step, 0);
    return true;
}

struct supervisor *supervisor_new(struct event_base *loop, const struct supervisor_owner *owner,
                                  struct error *err)
{
    struct supervisor *supervisor = NEW(struct supervisor);
    supervisor->loop = loop;
    supervisor->owner = *owner;
    supervisor->child_exit = mem_check(evsignal_new(loop, SIGCHLD, on_child_exit, supervisor));
    supervisor->next_step = mem_check(evtimer_new(loop, on_next_step, supervisor));
    supervisor->deadline = mem_check(evtimer_new(loop, on_deadline, supervisor));
    supervisor->beat = mem_check(event_new(loop, -1, EV_PERSIST, on_beat, supervisor));
    if (prepare(supervisor, err))
        return supervisor;
    supervisor_free(supervisor);
    return NULL;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    event_free(supervisor->child_exit);
    event_free(supervisor->next_step);
    event_free(supervisor->deadline);
    event_free(supervisor->beat);
    mem_free(supervisor->broker.path);
    mem_free(supervisor->proxy.path);
    mem_free(supervisor);
}
