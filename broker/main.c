/*
 * postern-broker. The supervisor starts it with their channel on CHANNEL_FD, and this file handles
 * that channel and the signals. With an argument it runs one command instead: see oneshot.h.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "broker/broker.h"
#include "broker/dispatch.h"
#include "broker/health.h"
#include "broker/reload.h"
#include "broker/run_session.h"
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
    struct event *heartbeat;
    bool is_ready, is_stopping;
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
    program->broker = broker_new(program->loop, &options, &bad_policy, err);
    if (!program->broker && bad_policy)
        program->status = EXIT_USAGE;
    return program->broker != NULL;
}

/* Whether a stop must drain open requests. A run's requests end with its sandbox. */
static bool is_serving(const struct program *program)
{
    return program->is_ready && !program->broker->run;
}

/* Takes `document`. */
static void send_document(struct program *program, enum message_type type, json_t *document)
{
    AUTO_BUF struct buf json = {0};
    json_add_line(&json, mem_check(document));
    json_decref(document);
    channel_send(program->supervisor, &(struct message){type, .control = {buf_span(&json)}});
    channel_flush(program->supervisor);
}

static void on_heartbeat(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct program *program = context;
    if (is_serving(program))
        send_document(program, MESSAGE_STATUS,
                      json_pack("{s:i}", "proxy_silence", (int)program->broker->missed_heartbeats));
    if (program->broker) {
        secret_cache_retry(program->broker->runtime.secrets);
        health_beat(program->broker);
    }
}

static void replace_text(char **text, const char *value)
{
    mem_free(*text);
    *text = value ? mem_strdup(value) : NULL;
}

static void take_declaration(struct broker *broker, struct span text)
{
    json_auto_t *declared = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    replace_text(&broker->console_link, json_text(declared, "console"));
    replace_text(&broker->declared_session, json_text(declared, "session"));
    broker->is_declared = true;
    health_publish(broker);
}

static bool on_message(void *context, const struct message *message, struct error *err)
{
    struct program *program = context;
    struct broker *broker = program->broker;

    if (message->type == MESSAGE_START)
        return start(program, message->control.json, err);
    if (message->type == MESSAGE_ATTACH && broker) {
        dispatch_attach(broker, message->fd);
        return true;
    }
    if (!broker || !program->is_ready || (!broker->run && message->type != MESSAGE_DECLARE))
        return FAIL(err, "the supervisor sent a message of type %u out of turn", message->type);
    if (message->type == MESSAGE_DECLARE)
        take_declaration(broker, message->control.json);
    return !broker->run || run_handle(broker->run, message, err);
}

static void on_close(void *context, const char *why)
{
    struct program *program = context;
    if (is_serving(program))
        drain_cut(program->broker);
    else
        program->is_stopping = true;
    if (why) {
        log_line("%s", why);
        program->status = program->status ?: EXIT_FAILURE;
    }
}

static void reload(struct program *program)
{
    struct error err;
    if (!program->broker)
        return;
    bool is_loaded = reload_policy(program->broker, &err);
    if (is_serving(program))
        send_document(program, MESSAGE_STATUS, json_pack("{s:b}", "reloaded", is_loaded));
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
        program->is_stopping = true;
}

static json_t *describe_serve(const struct broker *broker)
{
    const struct console_settings *console = &broker->policy->console;
    json_t *settings = console->address
                           ? mem_check(json_pack("{s:s, s:s*, s:s*}", "address", console->address,
                                                 "cert", console->cert, "key", console->key))
                           : NULL;
    return json_pack("{s:s, s:s?, s:o*}", "listen", broker->shared_port.bound, "probes",
                     broker->probe_port.bound, "console", settings);
}

/* The instance is ready when the proxy runs and the secrets that it needs can be read. */
static void report_when_ready(struct program *program)
{
    struct broker *broker = program->broker;
    struct error err;

    if (program->is_ready || !proxy_link_is_ready(broker->runtime.proxy) ||
        secret_cache_is_starting(broker->runtime.secrets))
        return;
    if (!secret_cache_check_start(broker->runtime.secrets, &err)) {
        log_line("%s", err.text);
        program->status = EXIT_USAGE;
        program->is_stopping = true;
        return;
    }
    send_document(program, MESSAGE_READY,
                  broker->run ? run_take_ready(broker->run) : describe_serve(broker));
    program->is_ready = true;
}

static void serve(struct program *program)
{
    while (!program->is_stopping) {
        if (event_base_loop(program->loop, EVLOOP_ONCE) < 0)
            log_fatal("the event loop has failed");
        struct broker *broker = program->broker;
        if (!broker)
            continue;
        /* A notice goes first, so that it comes before what the agent prints about its refusal. */
        for (json_t *notice; (notice = notifier_take_status(authz_notifier(broker->authz)));)
            send_document(program, MESSAGE_STATUS, notice);
        broker_end_turn(broker);
        for (json_t *status; broker->run && (status = run_take_status(broker->run));)
            send_document(program, MESSAGE_STATUS, status);
        report_when_ready(program);
        program->is_stopping |= drain_is_over(broker);
    }
}

static void prepare_process(bool is_oneshot)
{
    struct error err;
    struct stat status;

    fatal_init("postern", EXIT_FAILURE);
    if (!is_oneshot && (fstat(CHANNEL_FD, &status) < 0 || !S_ISSOCK(status.st_mode))) {
        log_line("postern-broker is not for running by hand; use `postern serve`");
        exit(EXIT_USAGE);
    }
    process_harden();
    process_allow_descriptors();
    /* A limit on file size then makes a write fail, which refuses requests, and kills nothing. */
    signal(SIGXFSZ, SIG_IGN);
    if (!secure_take_environment(&err))
        log_fatal("%s", err.text);
}

int main(int argc, char **argv)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    struct event *signals[COUNT_OF(numbers)];

    prepare_process(argc == 2);
    if (argc == 2)
        return oneshot_main(argv[1]);
    struct program program = {.loop = mem_check(event_base_new())};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        signals[i] = mem_check(evsignal_new(program.loop, numbers[i], on_signal, &program));
        if (event_add(signals[i], NULL) < 0)
            log_fatal("cannot watch for signals");
    }
    struct channel_owner owner = {PROCESS_BROKER, PROCESS_SUPERVISOR, on_message, on_close,
                                  &program};
    program.supervisor = channel_new(program.loop, CHANNEL_FD, &owner);
    program.heartbeat = mem_check(event_new(program.loop, -1, EV_PERSIST, on_heartbeat, &program));
    timer_set(program.heartbeat, HEARTBEAT_INTERVAL);

    serve(&program);

    /* A second reason to stop must not cut the first short. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    event_free(program.heartbeat);
    broker_free(program.broker);
    channel_free(program.supervisor);
    json_decref(program.start);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        event_free(signals[i]);
    event_base_free(program.loop);
    return program.status;
}
