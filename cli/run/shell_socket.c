#include "cli/run/shell_socket.h"

#include <sys/queue.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/control/sandbox_msg.h"

struct shell_client {
    struct pause *pause;
    struct event *question;
    LIST_ENTRY(shell_client) in_server;
};

struct shell_socket {
    struct sandbox *sandbox;
    struct pause *pause;
    struct event *connection;
    LIST_HEAD(, shell_client) clients;
};

static void close_event(struct event *event)
{
    int fd = event_get_fd(event);
    event_free(event);
    close(fd);
}

static void drop_client(struct shell_client *client)
{
    LIST_REMOVE(client, in_server);
    close_event(client->question);
    mem_free(client);
}

static void on_question(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct shell_client *client = context;
    const struct relay_gate gate = pause_gate(client->pause);
    char answer;

    if (recv(fd, &answer, 1, 0) != 1) {
        drop_client(client);
        return;
    }
    answer = (char)(!gate.is_open || gate.is_open(gate.context));
    send(fd, &answer, 1, MSG_NOSIGNAL);
}

static bool connect_to_init(const struct shell_socket *server, int client, struct error *err)
{
    int pair[2];
    if (pause_is_frozen(server->pause))
        return FAIL(err, "the sandbox is frozen; `postern session resume` lets it go on");
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel to the sandbox");
    AUTO_FD int for_init = pair[0];
    AUTO_FD int for_client = pair[1];
    return sandbox_add_shell(server->sandbox, for_init, err) &&
           SANDBOX_SEND(client, err, SANDBOX_MSG_SHELL, .fd = for_client);
}

static void on_connection(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    struct shell_socket *server = context;
    struct sandbox_msg failure = {SANDBOX_MSG_FAILED};
    struct error ignored;

    AUTO_FD int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    if (!connect_to_init(server, fd, &failure.error)) {
        (void)!sandbox_msg_send(fd, &failure, &ignored);
        return;
    }
    struct shell_client *client = NEW(struct shell_client);
    client->pause = server->pause;
    client->question = mem_check(event_new(event_get_base(server->connection), file_take(&fd),
                                           EV_READ | EV_PERSIST, on_question, client));
    event_add(client->question, NULL);
    LIST_INSERT_HEAD(&server->clients, client, in_server);
}

struct shell_socket *shell_socket_open(struct event_base *loop, const struct instance *instance,
                                       struct sandbox *sandbox, struct pause *pause,
                                       struct error *err)
{
    AUTO_FREE char *path = state_instance_path(instance->state, instance->id, SHELL_SOCKET);
    int fd = state_listen(path, 0600, err);
    if (fd < 0)
        return NULL;
    struct shell_socket *server = NEW(struct shell_socket);
    *server = (struct shell_socket){sandbox, pause};
    server->connection =
        mem_check(event_new(loop, fd, EV_READ | EV_PERSIST, on_connection, server));
    event_add(server->connection, NULL);
    return server;
}

void shell_socket_close(struct shell_socket *server)
{
    if (!server)
        return;
    for (struct shell_client *client = LIST_FIRST(&server->clients), *next; client; client = next) {
        next = LIST_NEXT(client, in_server);
        drop_client(client);
    }
    close_event(server->connection);
    mem_free(server);
}
