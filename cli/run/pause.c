#include "cli/run/pause.h"

#include <poll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/timer.h"
#include "sandbox/control/freeze.h"
#include "sandbox/terminal.h"
#include "sandbox/workspace/guard/guards.h"
#include "sandbox/workspace/host_changes.h"
#include "sandbox/workspace/overlay_setup.h"

/* Times are in milliseconds. File events are handled in batches of this length. */
#define BATCH 1
/* A change on the host, such as a checkout, is handled once it has been quiet for a moment. */
#define QUIET 10
#define QUIET_TIMEOUT 250
/* While the host goes on changing files, the sandbox is thawed after this many rounds. */
#define ROUNDS_MAX 8
#define ALARMS_SHOWN 10
/* Between samples of the sandbox's threads. The longer it has slept, the longer the wait. */
#define SAMPLE_MIN 10
#define SAMPLE_MAX 160
#define SAMPLE_AFTER_THAW 2
/* Sampling takes at most one part in this many of a CPU, however many threads there are. */
#define SAMPLE_SHARE 100
/* Between two refreshes of the overlays; and before a last one, for names that were busy. */
#define REFRESH 20
#define LAST_REFRESH 1000
/* Between tries to change git's index while the agent's git has it locked. */
#define INDEX_RETRY 200

struct pause {
    struct pause_owner owner;
    struct freezer freezer;
    int init;
    bool is_paused; /* frozen until the user resumes it */
    bool has_alarm; /* the agent may have read a hidden file, and the user has not resumed it */

    struct watcher *watcher;        /* NULL for a back end without mounts */
    struct watcher_changes changes; /* changes that could not be covered yet */
    bool is_closed;                 /* the run is ending: no more traffic may pass */
    int barrier;                    /* see proxy/io/barrier.h */
    struct event *on_files, *batch, *on_author, *on_barrier;
    struct relay *relays[RELAY_COUNT];
    struct event *sampling, *refreshing, *last_refresh, *index_retry;
    int64_t sample_wait, sample_cost;
};

/* `key` is "reason", "error" or NULL. */
static void tell_broker(const struct pause *pause, const char *key, const char *text)
{
    supervisor_send(pause->owner.supervisor, MESSAGE_FROZEN,
                    key ? json_pack("{so}", key, json_escaped(span_of(text))) : json_object());
}

/* The sandbox is frozen, and stays so. */
static void begin_pause(struct pause *pause, const char *reason)
{
    pause->is_paused = true;
    sandbox_lend_terminal(pause->owner.sandbox, false);
    tell_broker(pause, reason ? "reason" : NULL, reason);
    log_line("the sandbox is frozen%s%s", reason ? ", because " : "", reason ?: "");
    log_line("`postern session resume %s` lets it go on, and Ctrl-C ends it", pause->owner.session);
}

/* A sandbox that is ending can be neither frozen nor mounted in, and needs neither. */
static bool has_ended(const struct pause *pause)
{
    AUTO_FREE char *root = freezer_root(pause->init);
    return access(root, F_OK) < 0;
}

static bool freeze(struct pause *pause, struct error *err)
{
    if (pause->freezer.helper)
        return true;
    return watcher_freeze(pause->watcher, &pause->freezer, err);
}

/* The sandbox has run, so the watcher's sample proves nothing until there is a new one. */
static void sample_soon(struct pause *pause)
{
    if (pause->sample_wait > SAMPLE_MIN)
        timer_set(pause->sampling, MAX(SAMPLE_MIN, pause->sample_cost * SAMPLE_SHARE / 1000));
    pause->sample_wait = SAMPLE_MIN;
}

static void refresh_overlays(struct pause *pause)
{
    struct error err;
    if (overlay_refresh(pause->owner.plan, pause->init, &err) || has_ended(pause))
        return;
    log_line("%s", err.text);
    pause->owner.on_failure(pause->owner.context);
}

/* A hidden file that the host has made is masked first, so that a refresh does not reveal it. */
static void refresh_if_stale(struct pause *pause)
{
    if (!watcher_take_stale(pause->watcher))
        return;
    timer_set(pause->refreshing, REFRESH);
    timer_set(pause->last_refresh, LAST_REFRESH);
    refresh_overlays(pause);
}

static void thaw(struct pause *pause)
{
    refresh_if_stale(pause);
    freezer_thaw(&pause->freezer);
    if (pause->owner.view->hidden.is_index_behind)
        timer_set(pause->index_retry, INDEX_RETRY);
    pause->sample_wait = SAMPLE_MIN;
    timer_set(pause->sampling, SAMPLE_AFTER_THAW);
}

static void await_quiet(const struct pause *pause)
{
    struct pollfd events = {watcher_fd(pause->watcher), POLLIN};
    for (int64_t deadline = clock_steady() + QUIET_TIMEOUT;
         clock_steady() < deadline && poll(&events, 1, QUIET) != 0;)
        watcher_update(pause->watcher, true);
}

/* The sandbox is frozen. The two lists get each reason why it must stay so. */
static void cover_all(struct pause *pause, struct strlist *alarms, struct strlist *failures)
{
    const struct pause_owner *owner = &pause->owner;
    struct error watch_error, cover_error;

    for (int round = 0; round < ROUNDS_MAX; round++) {
        await_quiet(pause);
        bool is_watched = watcher_take(pause->watcher, &pause->changes, &watch_error);
        bool is_covered =
            host_changes_protect(&owner->view->hidden, owner->view->guards, owner->plan,
                                 pause->init, &pause->changes, alarms, &cover_error);
        if (!is_watched)
            STRLIST_ADD(failures, watch_error.text);
        if (!is_covered)
            STRLIST_ADD(failures, cover_error.text);
        if (!is_watched || !is_covered)
            return;
        /* Our own reads of the files must not pass for the agent's. */
        watcher_update(pause->watcher, true);
        if (!watcher_has_changes(pause->watcher))
            return;
    }
}

/* The command has ended, so there is nothing to resume. */
static void warn_at_end(struct pause *pause, const struct strlist *alarms)
{
    pause->has_alarm |= alarms->count > 0;
    for (size_t i = 0; i < MIN(alarms->count, ALARMS_SHOWN); i++)
        log_line("warning: as the run ended, %s", alarms->items[i]);
}

static void find_last_reads(struct pause *pause)
{
    AUTO_STRLIST struct strlist alarms = {0};
    struct error ignored;
    watcher_update(pause->watcher, pause->freezer.helper);
    (void)!watcher_take(pause->watcher, &pause->changes, &ignored);
    host_changes_find_reads(&pause->owner.view->hidden, pause->owner.view->guards,
                            pause->owner.plan, &pause->changes, &alarms);
    watcher_changes_free(&pause->changes);
    warn_at_end(pause, &alarms);
}

static void cover_while_frozen(struct pause *pause)
{
    AUTO_STRLIST struct strlist alarms = {0};
    AUTO_STRLIST struct strlist failures = {0};

    cover_all(pause, &alarms, &failures);
    if ((alarms.count || failures.count) && has_ended(pause)) {
        pause->is_closed = true;
        warn_at_end(pause, &alarms);
        return;
    }
    strlist_add_all(&alarms, (const char *const *)failures.items);
    if (!alarms.count)
        return;
    for (size_t i = 1; i < MIN(alarms.count, ALARMS_SHOWN); i++) {
        if (strcmp(alarms.items[i], alarms.items[i - 1]) != 0)
            log_line("%s", alarms.items[i]);
    }
    pause->has_alarm = true;
    begin_pause(pause, alarms.items[0]);
}

static void freeze_and_cover(struct pause *pause)
{
    struct error err;
    if (!freeze(pause, &err)) {
        /* P7: the changed files are unprotected, so the run cannot go on. */
        pause->is_closed = true;
        if (!has_ended(pause)) {
            pause->has_alarm = true;
            log_line("a hidden or guarded file was changed from outside, and %s", err.text);
            pause->owner.on_failure(pause->owner.context);
        }
        return;
    }
    cover_while_frozen(pause);
    if (!pause->is_paused)
        thaw(pause);
}

/*
 * P1: when this returns, every earlier change is covered, or the run is paused. Changes during a
 * pause are covered when it ends.
 */
static void catch_up(struct pause *pause)
{
    if (pause->is_closed)
        return;
    watcher_update(pause->watcher, pause->is_paused);
    if (pause->is_paused)
        return;
    if (watcher_has_changes(pause->watcher))
        freeze_and_cover(pause);
    if (!pause->is_paused && !pause->is_closed && !evtimer_pending(pause->refreshing, NULL))
        refresh_if_stale(pause);
    /* Serving init's call has consumed its file events, so only a timer gets them handled. */
    if (!pause->is_paused && !pause->is_closed &&
        watcher_serve_author(pause->watcher, pause->owner.view->guards, pause->owner.plan))
        timer_set(pause->batch, 0);
}

/* For timers and file events. No output or traffic waits, so a sleeping sandbox is left asleep. */
static void catch_up_unless_asleep(struct pause *pause)
{
    if (!pause->is_closed && !pause->is_paused) {
        watcher_update(pause->watcher, false);
        if (watcher_has_changes(pause->watcher) && watcher_can_wait(pause->watcher)) {
            timer_set(pause->batch, BATCH);
            return;
        }
    }
    catch_up(pause);
}

static void on_files(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    timer_set(pause->batch, BATCH);
    catch_up_unless_asleep(pause);
}

static void on_batch_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    if (pause->is_closed)
        return;
    event_add(pause->on_files, NULL);
    catch_up_unless_asleep(pause);
}

static void on_refresh_due(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    catch_up(context);
}

static void on_last_refresh_due(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    catch_up(pause);
    if (!pause->is_paused && !pause->is_closed)
        refresh_overlays(pause);
}

static void on_index_retry_due(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    struct hidden *hidden = &pause->owner.view->hidden;
    if (pause->is_paused || pause->is_closed || !hidden->is_index_behind)
        return;
    hidden_retry(hidden, pause->owner.plan);
    timer_set(pause->index_retry, INDEX_RETRY);
}

static int64_t cpu_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void on_sample_due(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    const int64_t start = cpu_microseconds();
    bool has_slept = watcher_sample(pause->watcher);

    pause->sample_cost = cpu_microseconds() - start;
    pause->sample_wait = has_slept ? MIN(2 * pause->sample_wait, SAMPLE_MAX) : SAMPLE_MIN;
    timer_set(pause->sampling, MAX(pause->sample_wait, pause->sample_cost * SAMPLE_SHARE / 1000));
    catch_up_unless_asleep(pause);
}

/* P1: output has been read from the agent, and waits to hear whether it may be shown. */
static bool may_show(void *context)
{
    struct pause *pause = context;
    catch_up(pause);
    if (pause->is_closed && !pause->has_alarm)
        find_last_reads(pause);
    sample_soon(pause);
    return !pause->has_alarm;
}

static bool may_never_show(void *context)
{
    (void)context;
    return false;
}

static void resume_output(struct pause *pause)
{
    terminal_set_gate(sandbox_terminal(pause->owner.sandbox), (struct relay_gate){may_show, pause});
    for (size_t i = 0; i < COUNT_OF(pause->relays); i++)
        relay_resume(pause->relays[i]);
}

static void on_author(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    catch_up(pause);
    if (pause->is_closed || watcher_has_lost_author(pause->watcher))
        event_del(pause->on_author);
}

/* P1: the proxy has read bytes from the agent, and waits to hear whether it may use them. */
static void on_barrier(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct pause *pause = context;
    struct barrier_packet packet;

    if (TEMP_FAILURE_RETRY(read(fd, &packet, sizeof packet)) != sizeof packet) {
        event_del(pause->on_barrier);
        return;
    }
    catch_up(pause);
    sample_soon(pause);
    packet.may_pass = !pause->is_paused && !pause->is_closed;
    send(fd, &packet, sizeof packet, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void freeze_for_operator(struct pause *pause)
{
    struct error err = {"the users back end cannot freeze them"};
    if (pause->is_paused)
        return;
    if (!pause->watcher || !freeze(pause, &err)) {
        tell_broker(pause, "error", err.text);
        return;
    }
    /* The operator must be told of a file that was read just before. */
    if (watcher_has_changes(pause->watcher))
        cover_while_frozen(pause);
    if (!pause->is_paused)
        begin_pause(pause, NULL);
}

static void resume(struct pause *pause)
{
    if (!pause->is_paused)
        return;
    pause->is_paused = pause->has_alarm = false;
    watcher_update(pause->watcher, true);
    if (watcher_has_changes(pause->watcher) || pause->changes.count)
        cover_while_frozen(pause);
    if (pause->is_paused)
        return;
    sandbox_lend_terminal(pause->owner.sandbox, true);
    thaw(pause);
    catch_up(pause);
    resume_output(pause);
}

void pause_handle_status(struct pause *pause, const json_t *status)
{
    const json_t *freeze = json_object_get(status, "freeze");
    if (!pause)
        return;
    if (json_object_get(status, "ended")) {
        log_line("the session has ended, and with it the frozen sandbox");
        pause->owner.on_failure(pause->owner.context);
    } else if (json_is_true(freeze)) {
        freeze_for_operator(pause);
    } else if (freeze) {
        resume(pause);
    }
}

static struct event *watch_fd(struct pause *pause, int fd, short what, event_callback_fn callback)
{
    struct event *event = mem_check(event_new(pause->owner.loop, fd, what, callback, pause));
    if (event_add(event, NULL) < 0)
        log_fatal("cannot watch the sandbox's files");
    return event;
}

static bool open_barrier(struct pause *pause, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel to the proxy");
    AUTO_FD int theirs = pair[1];
    pause->barrier = pair[0];
    pause->on_barrier = watch_fd(pause, pause->barrier, EV_READ | EV_PERSIST, on_barrier);
    supervisor_adopt(pause->owner.supervisor, theirs, LISTENER_BARRIER, "");
    return true;
}

static bool relay_output(struct pause *pause, struct error *err)
{
    const struct relay_gate gate = {may_show, pause};
    /* A stream that the plan names goes to this program. */
    const int *own = pause->owner.plan->streams;
    const bool wanted[RELAY_COUNT] = {!own[STDOUT_FILENO] && relay_is_needed(STDOUT_FILENO),
                                      !own[STDERR_FILENO] && relay_is_needed(STDERR_FILENO)};
    int inputs[RELAY_COUNT];

    terminal_set_gate(sandbox_terminal(pause->owner.sandbox), gate);
    bool is_relayed =
        relay_open_outputs(pause->owner.loop, gate, wanted, pause->relays, inputs, err);
    for (int i = 0; i < RELAY_COUNT; i++) {
        is_relayed = is_relayed &&
                     (inputs[i] < 0 ||
                      sandbox_set_stream(pause->owner.sandbox, STDOUT_FILENO + i, inputs[i], err));
        file_close(&inputs[i]);
    }
    return is_relayed;
}

static bool begin_watching(struct pause *pause, struct error *err)
{
    const struct view *view = pause->owner.view;
    AUTO_STRLIST struct strlist listed = {0};
    AUTO_STRLIST struct strlist configs = {0};
    int pair[2] = {-1, -1};

    if (view->roots.count && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel to the sandbox");
    AUTO_FD int init_end = pair[1];
    strlist_add_all(&listed, (const char *const *)view->hidden.blank.items);
    strlist_add_all(&listed, (const char *const *)view->hidden.sources.items);
    /* The watcher recognizes the other hidden files by their names. */
    struct table_cursor cursor = {0};
    for (const struct hidden_file *file; (file = table_next(&view->hidden.files, &cursor));) {
        if (!names_is_hidden(file->path))
            STRLIST_ADD(&listed, file->path);
    }
    guards_find_configs(pause->owner.plan, &view->repositories, &configs);
    for (size_t i = 0; i < configs.count; i++)
        watcher_add_config(pause->watcher, configs.items[i]);
    TRY(watcher_begin(pause->watcher, pause->owner.plan, &listed, pause->init, pair[0], err));

    if (init_end >= 0) {
        TRY(sandbox_report_writes(pause->owner.sandbox, init_end, err));
        pause->on_author = watch_fd(pause, pair[0], EV_READ | EV_PERSIST, on_author);
    }
    pause->on_files = watch_fd(pause, watcher_fd(pause->watcher), EV_READ, on_files);
    pause->batch = mem_check(evtimer_new(pause->owner.loop, on_batch_over, pause));
    /* Handles the host's changes since the scan of the workspace. */
    timer_set(pause->batch, 0);
    pause->refreshing = mem_check(evtimer_new(pause->owner.loop, on_refresh_due, pause));
    pause->last_refresh = mem_check(evtimer_new(pause->owner.loop, on_last_refresh_due, pause));
    pause->index_retry = mem_check(evtimer_new(pause->owner.loop, on_index_retry_due, pause));
    pause->sampling = mem_check(evtimer_new(pause->owner.loop, on_sample_due, pause));
    timer_set(pause->sampling, pause->sample_wait = SAMPLE_MIN);
    return relay_output(pause, err) && open_barrier(pause, err);
}

struct pause *pause_new(const struct pause_owner *owner, struct error *err)
{
    struct pause *pause = NEW(struct pause);
    *pause = (struct pause){*owner, .init = sandbox_init(owner->sandbox),
                            .watcher = owner->view->watcher, .barrier = -1};
    if (!pause->watcher || begin_watching(pause, err))
        return pause;
    pause_free(pause);
    return NULL;
}

struct relay_gate pause_gate(struct pause *pause)
{
    return (struct relay_gate){pause->watcher ? may_show : NULL, pause};
}

bool pause_is_frozen(const struct pause *pause)
{
    return pause && pause->is_paused;
}

bool pause_finish(struct pause *pause, struct relay *relays[RELAY_COUNT])
{
    if (!pause || !pause->watcher)
        return true;
    /* Nothing is frozen or covered any more, and may_show only looks for reads. */
    pause->is_closed = true;
    terminal_release(sandbox_terminal(pause->owner.sandbox));
    for (size_t i = 0; i < COUNT_OF(pause->relays); i++) {
        relays[i] = TAKE(pause->relays[i]);
        relay_close(relays[i]);
    }
    if (may_show(pause))
        return true;
    log_line("the agent's last output was withheld; files that it wrote may hold what it read, so "
             "look at them before you run it here again, or change those secrets");
    return false;
}

void pause_free(struct pause *pause)
{
    if (!pause)
        return;
    for (size_t i = 0; i < COUNT_OF(pause->relays); i++)
        relay_free(pause->relays[i]);
    if (pause->watcher)
        terminal_set_gate(sandbox_terminal(pause->owner.sandbox),
                          (struct relay_gate){may_never_show});
    struct event *events[] = {pause->on_files,     pause->batch,      pause->on_author,
                              pause->on_barrier,   pause->sampling,   pause->refreshing,
                              pause->last_refresh, pause->index_retry};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        timer_free(events[i]);
    freezer_kill(&pause->freezer);
    file_close(&pause->barrier);
    watcher_changes_free(&pause->changes);
    if (pause->watcher)
        watcher_end(pause->watcher);
    mem_free(pause);
}
