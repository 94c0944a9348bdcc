/* Starts the console's server and replaces it if it dies, for a supervisor or `postern console`. */
#include "cli/console/console.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/spawn.h"
#include "ipc/message.h"

#define START_TIMEOUT_SECONDS 10
#define RESTARTS_MAX 8
/* In the state directory. `postern console --serve` writes its link to whoever connects. */
#define LINK_SOCKET "console.sock"

struct console {
    struct event_base *loop;
    char *program, *link;
    json_t *settings; /* the packet for the next server */
    pid_t pid;        /* 0 while there is no server */
    int channel;      /* reads as closed once the server has died */
    struct event *on_death;
    unsigned restarts;
};

static void kill_server(struct console *console)
{
    if (console->on_death)
        event_free(TAKE(console->on_death));
    child_kill(console->pid);
    console->pid = 0;
    file_close(&console->channel);
}

static bool spawn_server(struct console *console, struct error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel");
    AUTO_FD int theirs = pair[1];
    console->channel = pair[0];
    /* The supervisor's environment has secrets in it, so the server gets an empty one. */
    console->pid = spawn_process(
        &(struct spawn_options){.path = console->program,
                                .argv =
                                    (char *[]){console->program, (char *)CONSOLE_ARGUMENT, NULL},
                                .fds = {[STDERR_FILENO] = STDERR_FILENO, [CHANNEL_FD] = theirs},
                                .death_signal = SIGKILL},
        err);
    return console->pid > 0;
}

/* Sends the settings, and returns the server's reply or NULL. */
static json_t *exchange_packets(const struct console *console)
{
    const struct timeval timeout = {START_TIMEOUT_SECONDS};
    AUTO_FREE char *request = mem_check(json_dumps(console->settings, JSON_COMPACT));
    AUTO_FREE char *reply = mem_alloc(CONSOLE_PACKET_MAX);

    if (setsockopt(console->channel, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0 ||
        send(console->channel, request, strlen(request), MSG_NOSIGNAL) < 0)
        return NULL;
    ssize_t size = TEMP_FAILURE_RETRY(recv(console->channel, reply, CONSOLE_PACKET_MAX, 0));
    return size > 0 ? json_loadb(reply, (size_t)size, 0, NULL) : NULL;
}

static void on_server_death(evutil_socket_t fd, short what, void *context);

static bool start_server(struct console *console, struct error *err)
{
    TRY(spawn_server(console, err));
    json_auto_t *reply = exchange_packets(console);
    if (!json_text(reply, "url") || !json_text(reply, "token"))
        return FAIL(err, "%s", json_text(reply, "error") ?: "its web server does not start");

    /* The next server takes over the port that ":0" has picked, and the token. */
    json_object_update(console->settings, reply);
    console->on_death =
        mem_check(event_new(console->loop, console->channel, EV_READ, on_server_death, console));
    return event_add(console->on_death, NULL) == 0 || FAIL(err, "cannot watch its web server");
}

static void on_server_death(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct console *console = context;
    struct error err = {"its web server has died too often"};

    kill_server(console);
    if (console->restarts++ < RESTARTS_MAX && start_server(console, &err)) {
        log_line("the console's web server died, and has been started again");
        return;
    }
    kill_server(console);
    if (!json_text(console->settings, "instance"))
        log_fatal("the console has stopped: %s", err.text);
    log_line("going on without the console: %s", err.text);
}

/* What `postern workspace` needs to compare a copy as it does for the user. None is a secret. */
static json_t *list_variables(void)
{
    static const char *const names[] = {"HOME", "PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME"};
    json_t *variables = mem_check(json_array());
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (getenv(names[i]))
            json_array_append_new(variables, json_sprintf("%s=%s", names[i], getenv(names[i])));
    }
    return variables;
}

/* `instance` is NULL for a console that belongs to none. */
static struct console *open_console(struct event_base *loop, const char *state,
                                    const char *instance, const json_t *settings, struct error *err)
{
    struct console *console = NEW(struct console);
    *console = (struct console){loop, spawn_own_path(err), .channel = -1};
    console->settings =
        mem_check(json_pack("{ss* so}", "instance", instance, "environment", list_variables()));
    json_object_update(console->settings, (json_t *)settings);

    if (!console->program || !document_set(console->settings, "state", state, err) ||
        !start_server(console, err)) {
        error_format_prefix(err, "the console");
        console_stop(console);
        return NULL;
    }
    const char *url = json_text(console->settings, "url");
    console->link = mem_format("%s/#token=%s", url, json_text(console->settings, "token"));
    log_line("the console is at %s; `postern console%s%s` prints the link that logs in", url,
             instance ? " --instance " : "", instance ?: "");
    return console;
}

struct console *console_start(struct event_base *loop, const struct instance *instance,
                              const json_t *settings, struct error *err)
{
    return open_console(loop, instance->state, instance->id, settings, err);
}

void console_stop(struct console *console)
{
    if (!console)
        return;
    if (console->link && shutdown(console->channel, SHUT_WR) == 0)
        poll(&(struct pollfd){console->channel, POLLIN}, 1, CONSOLE_END_TIMEOUT_MS);
    kill_server(console);
    json_decref(console->settings);
    mem_free(console->program);
    mem_free(console->link);
    mem_free(console);
}

const char *console_link(const struct console *console)
{
    return console ? console->link : NULL;
}

/* postern console --serve: a console that belongs to no instance. */

static void on_link_asked(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    const char *link = console_link(context);
    AUTO_FD int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0)
        send(fd, link, strlen(link), MSG_NOSIGNAL);
}

static void on_stop_signal(evutil_socket_t number, short what, void *loop)
{
    (void)number, (void)what;
    event_base_loopbreak(loop);
}

static void serve_until_signal(struct console *console, int listener)
{
    struct event_base *loop = console->loop;
    struct event *events[] = {
        event_new(loop, listener, EV_READ | EV_PERSIST, on_link_asked, console),
        evsignal_new(loop, SIGINT, on_stop_signal, loop),
        evsignal_new(loop, SIGTERM, on_stop_signal, loop),
    };
    for (size_t i = 0; i < COUNT_OF(events); i++)
        event_add(mem_check(events[i]), NULL);
    /* Any other output may be a file or a log, where the token must not be. */
    if (isatty(STDOUT_FILENO))
        puts(console->link);
    event_base_dispatch(loop);
    for (size_t i = 0; i < COUNT_OF(events); i++)
        event_free(events[i]);
}

static bool serve_console(const struct arguments *arguments, struct error *err)
{
    const char *address = arguments_value(arguments, "serve");
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    json_auto_t *settings = mem_check(json_object());
    TRY(state && document_set(settings, "address", address[0] ? address : "127.0.0.1:0", err));

    /* This makes the state directory, and checks that it is private. */
    struct instance *instance = instance_open(state, err);
    TRY(instance);
    instance_close(&instance);

    AUTO_FREE char *path = state_path(state, LINK_SOCKET);
    AUTO_FD int listener = state_listen(path, 0600, err);
    if (listener < 0 && errno == EADDRINUSE)
        return FAIL(err, "a console is already running for %s; `postern console` prints its link",
                    state);
    TRY(listener >= 0);

    struct event_base *loop = mem_check(event_base_new());
    struct console *console = open_console(loop, state, NULL, settings, err);
    bool has_served = console != NULL;
    if (has_served)
        serve_until_signal(console, listener);
    unlink(path);
    console_stop(console);
    event_base_free(loop);
    return has_served;
}

/* postern console: prints the link that logs in to each live console. */

#define NOT_FOUND 404

/* An instance that has no console adds nothing, and that is no failure. */
static bool add_link(json_t *links, const struct admin_client *admin, const char *instance)
{
    const struct client_request request = {"GET", "/v1/console"};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;

    if (admin_call(admin->state, instance, &request, &answer, &err) == STATUS_GOOD)
        return json_array_append(links, answer.body) == 0;
    if (answer.status != NOT_FOUND)
        log_line("%s", err.text);
    return answer.status == NOT_FOUND;
}

/* The link of `postern console --serve`, if that is running. */
static bool add_own_link(json_t *links, const char *state)
{
    const struct timeval timeout = {START_TIMEOUT_SECONDS};
    AUTO_FREE char *path = state_path(state, LINK_SOCKET);
    AUTO_BUF struct buf link = {0};
    struct error err;
    AUTO_FD int fd = state_connect(path, &err);

    if (fd < 0 && (errno == ENOENT || errno == ECONNREFUSED))
        return true;
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
        file_read_fd(fd, KIB, &link, &err) && buf_len(&link))
        return json_array_append_new(links,
                                     json_pack("{sn ss}", "instance", "url", buf_text(&link))) == 0;
    log_line("`postern console --serve` does not answer at %s; resume it or start it again", path);
    return false;
}

static void print_links(const json_t *links)
{
    size_t count = json_array_size(links);
    for (size_t i = 0; i < count; i++) {
        const json_t *link = json_array_get(links, i);
        if (count > 1)
            printf("%-*s  ", STATE_ID_LENGTH, json_text(link, "instance") ?: "-");
        puts(document_text(link, "url"));
    }
}

static enum status print_all_links(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    if (!admin_client_open(&admin, arguments, err))
        return STATUS_FAILED;

    json_auto_t *links = mem_check(json_array());
    bool is_complete = arguments_has(arguments, "instance") || add_own_link(links, admin.state);
    for (size_t i = 0; i < admin.instances.count; i++)
        is_complete &= add_link(links, &admin, admin.instances.items[i]);
    if (is_complete && json_array_size(links) == 0)
        return FAIL_STATUS(STATUS_FAILED, err,
                           "no console is on for %s; start `postern console --serve`, give `run` "
                           "--console, or set `listen: {console: \"127.0.0.1:8791\"}` for `serve`",
                           admin.state);
    if (arguments_has(arguments, "json"))
        document_print(links, 0);
    else
        print_links(links);
    return is_complete ? STATUS_GOOD : STATUS_FAILED;
}

static enum status run_console(const struct arguments *arguments, struct error *err)
{
    if (!arguments_has(arguments, "serve"))
        return print_all_links(arguments, err);
    if (arguments_has(arguments, "json") || arguments_has(arguments, "instance"))
        return FAIL_STATUS(STATUS_USAGE, err,
                           "--serve shows all instances and prints no JSON; leave out --instance "
                           "and --json");
    return serve_console(arguments, err) ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_console = {
    .name = "console",
    .summary = "Print the link that logs in to the console, or serve one",
    .details = "Whoever has the link can approve requests, allow hosts and end sessions, in every\n"
               "instance of the state directory, until the console stops.",
    .flags =
        (const struct flag[]){
            {"serve", "[ADDR:PORT]", "Serve a console on loopback until it is interrupted"}, {0}},
    .takes_json = true,
    .takes_instance = true,
    .run = run_console,
};
