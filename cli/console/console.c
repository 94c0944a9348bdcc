/* The supervisor's side of the console: starts the server process, and replaces it if it dies. */
#include "cli/console/console.h"

#include <signal.h>
#include <stdio.h>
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
    log_line("going on without the console: %s", err.text);
}

struct console *console_start(struct event_base *loop, const struct instance *instance,
                              const json_t *settings, struct error *err)
{
    struct console *console = NEW(struct console);
    *console = (struct console){loop, spawn_own_path(err), .channel = -1};
    console->settings =
        mem_check(json_pack("{ssss}", "state", instance->state, "instance", instance->id));
    json_object_update(console->settings, (json_t *)settings);

    if (!console->program || !start_server(console, err)) {
        error_format_prefix(err, "the console");
        console_stop(console);
        return NULL;
    }
    const char *url = json_text(console->settings, "url");
    console->link = mem_format("%s/#token=%s", url, json_text(console->settings, "token"));
    log_line("the console is at %s; `postern console --instance %s` prints the link that logs in",
             url, instance->id);
    return console;
}

void console_stop(struct console *console)
{
    if (!console)
        return;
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

static void print_links(const json_t *links)
{
    size_t count = json_array_size(links);
    for (size_t i = 0; i < count; i++) {
        const json_t *link = json_array_get(links, i);
        if (count > 1)
            printf("%s  ", document_text(link, "instance"));
        puts(document_text(link, "url"));
    }
}

static enum status print_all_links(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    if (!admin_client_open_live(&admin, arguments, err))
        return STATUS_FAILED;

    json_auto_t *links = mem_check(json_array());
    bool is_complete = true;
    for (size_t i = 0; i < admin.instances.count; i++)
        is_complete &= add_link(links, &admin, admin.instances.items[i]);
    if (is_complete && json_array_size(links) == 0)
        return FAIL_STATUS(STATUS_FAILED, err,
                           "no console is on; set `listen: {console: \"127.0.0.1:8791\"}` in the "
                           "policy and restart `serve`, or give `run` --console");
    if (arguments_has(arguments, "json"))
        document_print(links, 0);
    else
        print_links(links);
    return is_complete ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_console = {
    .name = "console",
    .summary = "Print the link that logs in to the live console",
    .details =
        "Whoever has the link can approve requests and end sessions until the instance stops.",
    .takes_json = true,
    .takes_instance = true,
    .run = print_all_links,
};
