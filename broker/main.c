/* postern-broker: started by the supervisor, with their channel on CHANNEL_FD; or see once.h. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "broker/broker.h"
#include "broker/reload.h"
#include "broker/secrets/commands/oneshot.h"
#include "common/json.h"
#include "common/log.h"
#include "common/process.h"
#include "common/secure_memory.h"
#include "common/timer.h"
#include "common/writable.h"

struct program {
    struct event_base *loop;
    struct channel *supervisor;
    json_t *start; /* owns the texts of the broker's options */
    struct broker *broker;
    struct event *beat;
    bool said_ready, stops;
    int status;
};

static bool read_options(struct broker_options *options, json_t *start)
{
    *options = (struct broker_options){
        .mode = json_text(start, "mode"),
        .instance = json_text(start, "instance"),
        .state = json_text(start, "state"),
        .config = json_text(start, "config"),
        .listen = json_text(start, "listen"),
        .probes = json_text(start, "probes"),
        .agent = json_text(start, "agent"),
        .is_restart = json_is_true(json_object_get(start, "is_restart")),
        .snapshot_fd = (int)json_integer_value(json_object_get(start, "snapshot_fd")),
    };
    REQUIRE(options->mode && options->instance && options->state);
    writable_use_state(options->state);
    if (strcmp(options->mode, "serve") == 0)
        return options->config != NULL;

    options->run = json_object_get(start, "run");
    options->proxy = json_text(start, "proxy");
    options->dir = json_text(start, "dir");
    options->mount_at = json_text(start, "mount_at");
    return strcmp(options->mode, "run") == 0 && json_is_object(options->run) && options->proxy;
}

static bool start(struct program *program, struct span text, struct error *err)
{
    struct broker_options options;

    if (program->start)
        return FAIL(err, "START came twice");
    program->start = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    if (!read_options(&options, program->start))
        return FAIL(err, "START is not understood; use postern and postern-broker of one version");

    bool bad_policy;
    struct error why;
    program->broker = broker_new(program->loop, &options, &bad_policy, &why);
    if (!program->broker && bad_policy)
        program->status = EXIT_USAGE;
    return program->broker || FAIL(err, "%s", why.text);
}

/* Whether there may be agents' requests to see out. A run's have gone with its sandbox. */
static bool is_serving(const struct program *program)
{
    return program->said_ready && program->broker && !program->broker->options.run;
}

/* Takes `document`. */
static void tell(struct program *program, enum message_type type, json_t *document)
{
    AUTO_BUF struct buf json = {0};
    json_add_line(&json, mem_check(document));
    json_decref(document);
    channel_send(program->supervisor, &(struct message){type, .control = {buf_span(&json)}});
    channel_flush(program->supervisor);
}

static void on_beat(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct program *program = context;
    if (is_serving(program))
        tell(program, MESSAGE_STATUS,
             json_pack("{s:i}", "proxy_silence", (int)program->broker->health.proxy_silence));
    if (program->broker) {
        secret_cache_retry(program->broker->keyring);
        health_beat(program->broker);
    }
}

static void declare(struct broker *broker, struct span text)
{
    json_auto_t *declared = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    health_declare(broker, json_text(declared, "session"));
}

static void keep_console_link(struct broker *broker, struct span text)
{
    json_auto_t *declared = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    const char *link = json_text(declared, "console");
    mem_free(broker->console_link);
    broker->console_link = link ? mem_strdup(link) : NULL;
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    struct program *program = context;

    if (message->type == MESSAGE_START)
        return start(program, message->control.json, err);
    if (message->type == MESSAGE_ADOPT && program->said_ready && program->broker->options.run) {
        run_adopt(program->broker, message->fd, &message->listen);
        return true;
    }
    if (message->type == MESSAGE_FROZEN && program->said_ready && program->broker->options.run) {
        run_note_frozen(program->broker, message->control.json);
        return true;
    }
    if (message->type == MESSAGE_DECLARE && program->said_ready)
        keep_console_link(program->broker, message->control.json);
    if (message->type == MESSAGE_DECLARE && is_serving(program)) {
        declare(program->broker, message->control.json);
        return true;
    }
    if (message->type == MESSAGE_DECLARE && program->said_ready && !program->broker->run.sandbox) {
        program->broker->run.sandbox = sandbox_check_new(message->control.json, err);
        return program->broker->run.sandbox != NULL;
    }
    if (message->type != MESSAGE_ATTACH || !program->broker)
        return FAIL(err, "the supervisor sent a message of type %u out of turn", message->type);
    proxy_link_attach(program->broker, message->fd);
    return true;
}

static void on_close(void *context, const char *why)
{
    struct program *program = context;
    if (is_serving(program))
        drain_cut(program->broker);
    else
        program->stops = true;
    if (why) {
        log_line("%s", why);
        program->status = program->status ?: EXIT_FAILURE;
    }
}

static void reload(struct program *program)
{
    struct error err;
    bool is_loaded = program->broker && config_reload(program->broker, &err);
    if (is_serving(program))
        tell(program, MESSAGE_STATUS, json_pack("{s:b}", "reloaded", is_loaded));
}

/* SIGTERM may come from both the supervisor and a service manager, so a second one adds nothing. */
static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct program *program = context;

    if (number == SIGHUP)
        reload(program);
    else if (is_serving(program))
        drain_begin(program->broker);
    else
        program->stops = true;
}

static void say_ready(struct program *program)
{
    struct broker *broker = program->broker;
    const struct console_settings *console = &broker->policy->console;
    tell(program, MESSAGE_READY,
         broker->options.run
             ? TAKE(broker->run.ready)
             : json_pack("{s:s, s:s?, s:o*}", "listen", broker->shared_port.bound, "probes",
                         broker->probe_port.bound, "console",
                         console->address
                             ? mem_check(json_pack("{s:s, s:s*, s:s*}", "address", console->address,
                                                   "cert", console->cert, "key", console->key))
                             : NULL));
    program->said_ready = true;
}

static void start_if_possible(struct program *program)
{
    struct error err;
    if (secret_cache_is_starting(program->broker->keyring))
        return;
    if (secret_cache_check_start(program->broker->keyring, &err)) {
        say_ready(program);
    } else {
        log_line("%s", err.text);
        program->status = EXIT_USAGE;
        program->stops = true;
    }
}

static void serve(struct program *program)
{
    while (!program->stops) {
        if (event_base_loop(program->loop, EVLOOP_ONCE) < 0)
            log_fatal("the event loop has failed");
        if (!program->broker)
            continue;
        broker_end_turn(program->broker);
        json_t *news = run_take_news(program->broker);
        if (news)
            tell(program, MESSAGE_STATUS, news);
        if (!program->said_ready && program->broker->proxy.is_ready)
            start_if_possible(program);
        program->stops |= drain_is_over(program->broker);
    }
}

static void prepare_process(bool is_once)
{
    struct error err;
    struct stat status;

    log_init("postern", EXIT_FAILURE);
    if (!is_once && (fstat(CHANNEL_FD, &status) < 0 || !S_ISSOCK(status.st_mode))) {
        log_line("postern-broker is not for running by hand; use `postern serve`");
        exit(EXIT_USAGE);
    }
    process_harden();
    process_allow_descriptors();
    /* A limit on file size then shows as a write that fails, and so as refusals. */
    signal(SIGXFSZ, SIG_IGN);
    if (!secure_take_environment(&err))
        log_fatal("%s", err.text);
}

int main(int count, char **words)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    struct event *signals[COUNT_OF(numbers)];

    prepare_process(count == 2);
    if (count == 2)
        return oneshot_main(words[1]);
    struct program program = {.loop = mem_check(event_base_new())};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        signals[i] = mem_check(evsignal_new(program.loop, numbers[i], on_signal, &program));
        if (event_add(signals[i], NULL) < 0)
            log_fatal("cannot watch for signals");
    }
    struct channel_owner owner = {PROCESS_BROKER, PROCESS_SUPERVISOR, on_message, on_close,
                                  &program};
    program.supervisor = channel_new(program.loop, CHANNEL_FD, &owner);
    program.beat = mem_check(event_new(program.loop, -1, EV_PERSIST, on_beat, &program));
    timer_set(program.beat, HEALTH_BEAT);

    serve(&program);

    /* A second reason to stop must not cut the first short. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    event_free(program.beat);
    broker_free(program.broker);
    channel_free(program.supervisor);
    json_decref(program.start);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        event_free(signals[i]);
    event_base_free(program.loop);
    return program.status;
}
