#include "cli/run/pause.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "common/timer.h"
#include "sandbox/freeze.h"
#include "sandbox/workspace/cover.h"

/* In milliseconds. A program that opens many files wakes us once for all those of this time. */
#define BATCH 1
/* A change on the host, such as a checkout, is looked at once it has been quiet for a moment. */
#define QUIET 10
#define QUIET_TIMEOUT 250
/* While the host goes on changing files, the sandbox is thawed after this many rounds. */
#define ROUNDS_MAX 8
#define ALARMS_SHOWN 10

struct pause {
    struct pause_owner owner;
    struct freezer freezer;
    int init;
    bool is_paused; /* frozen until the user resumes it */

    struct watcher *watcher;        /* NULL for a back end without mounts */
    struct watcher_changes changes; /* those that could not be covered yet */
    bool is_closed;                 /* nothing passes the barrier any more */
    int barrier;                    /* see proxy/barrier.h */
    struct event *on_files, *batch, *on_author, *on_barrier;
};

/* `key` is "reason", "error" or NULL. */
static void tell_broker(const struct pause *pause, const char *key, const char *text)
{
    AUTO_BUF struct buf escaped = {0};
    text_add_escaped(&escaped, span_of(text));
    json_auto_t *document = key ? json_pack("{ss}", key, buf_text(&escaped)) : json_object();
    AUTO_FREE char *json = mem_check(json_dumps(mem_check(document), JSON_COMPACT));
    supervisor_send(pause->owner.supervisor,
                    &(struct message){MESSAGE_FROZEN, .control.json = span_of(json)});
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
    TRY(freezer_freeze(&pause->freezer, pause->init, err));
    watcher_update(pause->watcher, false);
    return true;
}

static void await_quiet(const struct pause *pause)
{
    struct pollfd events = {watcher_fd(pause->watcher), POLLIN};
    for (int64_t deadline = clock_steady() + QUIET_TIMEOUT;
         clock_steady() < deadline && poll(&events, 1, QUIET) != 0;)
        watcher_update(pause->watcher, true);
}

/* The sandbox is frozen. `alarms` gets each reason why it must stay so. */
static void cover_all(struct pause *pause, struct words *alarms)
{
    const struct pause_owner *owner = &pause->owner;
    struct error unwatched, uncovered;

    for (int round = 0; round < ROUNDS_MAX; round++) {
        await_quiet(pause);
        bool is_watched = watcher_take(pause->watcher, &pause->changes, &unwatched);
        bool is_covered = cover_changes(owner->view, owner->plan, pause->init, &pause->changes,
                                        alarms, &uncovered);
        if (!is_watched)
            WORDS_ADD(alarms, unwatched.text);
        if (!is_covered)
            WORDS_ADD(alarms, uncovered.text);
        if (!is_watched || !is_covered)
            return;
        /* Our own reads of the files must not pass for the agent's. */
        watcher_update(pause->watcher, true);
        if (!watcher_has_news(pause->watcher))
            return;
    }
}

static void cover_while_frozen(struct pause *pause)
{
    AUTO_WORDS struct words alarms = {0};
    cover_all(pause, &alarms);
    pause->is_closed |= alarms.count && has_ended(pause);
    if (!alarms.count || pause->is_closed)
        return;
    for (size_t i = 1; i < MIN(alarms.count, ALARMS_SHOWN); i++) {
        if (strcmp(alarms.of[i], alarms.of[i - 1]) != 0)
            log_line("%s", alarms.of[i]);
    }
    begin_pause(pause, alarms.of[0]);
}

/* The command ended before it could be frozen, so there is nothing to resume. */
static void warn_of_reads(struct pause *pause)
{
    struct error ignored;
    (void)!watcher_take(pause->watcher, &pause->changes, &ignored);
    for (size_t i = 0; i < MIN(pause->changes.count, ALARMS_SHOWN); i++) {
        const struct watcher_change *change = &pause->changes.of[i];
        if (change->was_read && (change->reasons & WATCHER_HIDDEN))
            log_line("warning: %s was written from outside as the run ended, and may have been "
                     "read; no request left after that",
                     change->path);
    }
}

static void cover_news(struct pause *pause)
{
    struct error err;
    if (!freeze(pause, &err)) {
        /* P7: the files lie open, so the run cannot go on. */
        pause->is_closed = true;
        if (has_ended(pause)) {
            warn_of_reads(pause);
        } else {
            log_line("a hidden or guarded file was changed from outside, and %s", err.text);
            pause->owner.on_failure(pause->owner.context);
        }
        return;
    }
    cover_while_frozen(pause);
    if (!pause->is_paused)
        freezer_thaw(&pause->freezer);
}

/*
 * When it returns, all that happened before the call has been covered, or the run is paused. What
 * the host changes during a pause is covered at its end.
 */
static void catch_up(struct pause *pause)
{
    if (pause->is_closed)
        return;
    watcher_update(pause->watcher, pause->is_paused);
    if (pause->is_paused)
        return;
    if (watcher_has_news(pause->watcher))
        cover_news(pause);
    /* Init asks again only after an answer, so what it has just asked for wakes us no more. */
    if (!pause->is_paused && !pause->is_closed && watcher_serve_author(pause->watcher))
        timer_set(pause->batch, 0);
}

static void on_files(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    timer_set(pause->batch, BATCH);
    catch_up(pause);
}

static void on_batch_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pause *pause = context;
    if (pause->is_closed)
        return;
    event_add(pause->on_files, NULL);
    catch_up(pause);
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
    /* Whoever resumes it must know of a file that was read just before. */
    if (watcher_has_news(pause->watcher))
        cover_while_frozen(pause);
    if (!pause->is_paused)
        begin_pause(pause, NULL);
}

static void resume(struct pause *pause)
{
    if (!pause->is_paused)
        return;
    pause->is_paused = false;
    watcher_update(pause->watcher, true);
    if (watcher_has_news(pause->watcher) || pause->changes.count)
        cover_while_frozen(pause);
    if (pause->is_paused)
        return;
    sandbox_lend_terminal(pause->owner.sandbox, true);
    freezer_thaw(&pause->freezer);
    catch_up(pause);
}

void pause_hear(struct pause *pause, const json_t *news)
{
    const json_t *freeze = json_object_get(news, "freeze");
    if (!pause)
        return;
    if (json_object_get(news, "ended")) {
        log_line("the session has ended, and with it the frozen sandbox");
        pause->owner.on_failure(pause->owner.context);
    } else if (json_is_true(freeze)) {
        freeze_for_operator(pause);
    } else if (freeze) {
        resume(pause);
    }
}

static struct event *listen_to(struct pause *pause, int fd, short what, event_callback_fn callback)
{
    struct event *event = mem_check(event_new(pause->owner.loop, fd, what, callback, pause));
    if (event_add(event, NULL) < 0)
        log_fatal("cannot watch the sandbox's files");
    return event;
}

static bool raise_barrier(struct pause *pause, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel to the proxy");
    AUTO_FD int theirs = pair[1];
    pause->barrier = pair[0];
    pause->on_barrier = listen_to(pause, pause->barrier, EV_READ | EV_PERSIST, on_barrier);
    supervisor_send(pause->owner.supervisor,
                    &(struct message){MESSAGE_ADOPT, theirs, .listen = {0, LISTENER_BARRIER}});
    return true;
}

static bool begin_watching(struct pause *pause, struct error *err)
{
    const struct view *view = pause->owner.view;
    AUTO_WORDS struct words listed = {0};
    int pair[2] = {-1, -1};

    if (view->roots.count && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel to the sandbox");
    AUTO_FD int inits = pair[1];
    words_add_all(&listed, (const char *const *)view->hidden.blank.of);
    words_add_all(&listed, (const char *const *)view->hidden.sources.of);
    TRY(watcher_begin(pause->watcher, pause->owner.plan, &listed, pair[0], err));

    if (inits >= 0) {
        TRY(sandbox_report_writes(pause->owner.sandbox, inits, err));
        pause->on_author = listen_to(pause, pair[0], EV_READ | EV_PERSIST, on_author);
    }
    pause->on_files = listen_to(pause, watcher_fd(pause->watcher), EV_READ, on_files);
    pause->batch = mem_check(evtimer_new(pause->owner.loop, on_batch_over, pause));
    /* For what the host has changed since the survey. */
    timer_set(pause->batch, 0);
    return raise_barrier(pause, err);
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

bool pause_is_frozen(const struct pause *pause)
{
    return pause && pause->is_paused;
}

void pause_free(struct pause *pause)
{
    if (!pause)
        return;
    struct event *events[] = {pause->on_files, pause->batch, pause->on_author, pause->on_barrier};
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    freezer_kill(&pause->freezer);
    file_close(&pause->barrier);
    watcher_changes_free(&pause->changes);
    if (pause->watcher)
        watcher_end(pause->watcher);
    mem_free(pause);
}
