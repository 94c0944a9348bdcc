/* postern enter: becomes a command, in the session whose directory another container has filled. */
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <libgen.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/client/http_call.h"
#include "cli/cmdline/document.h"
#include "cli/serve/declared.h"
#include "common/file.h"
#include "common/log.h"
#include "common/process.h"
#include "common/quantity.h"
#include "common/session_directory.h"
#include "common/state.h"
#include "sandbox/backends/users/firewall.h"
#include "sandbox/bridge.h"
#include "sandbox/control/exit_status.h"

#define DEFAULT_DIR "/session"
#define DEFAULT_WAIT (60 * CLOCK_SECOND)
#define RETRY_MS 50
#define HOME_FILE_MAX MIB
#define NO_DESCRIPTOR_PAUSE_MS 10

/*
 * The bridge: a port on loopback that leads to the session's Unix socket, for clients that can name
 * a proxy only by its address. It copies bytes without parsing them, and holds no secret.
 */

struct gateway_port {
    struct bridge bridge;
    const char *socket_path;
};

static void on_client(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    struct gateway_port *port = context;
    struct error err;

    AUTO_FD int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (client < 0) {
        if (errno == EMFILE || errno == ENFILE)
            poll(NULL, 0, NO_DESCRIPTOR_PAUSE_MS);
        return;
    }
    int gateway = state_connect(port->socket_path, &err);
    if (gateway < 0) {
        log_line("cannot reach the gateway: %s", err.text);
        return;
    }
    bridge_join(&port->bridge, file_take(&client), gateway);
}

static void on_owner_gone(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
    _exit(0);
}

static _Noreturn void serve(const char *socket_path, int listener, int owner)
{
    /* Standard input and output are the command's, and so is Ctrl-C, which it may survive. */
    setsid();
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    process_allow_descriptors();

    struct event_base *loop = mem_check(event_base_new());
    struct gateway_port port = {{loop}, socket_path};
    struct event *clients =
        mem_check(event_new(loop, listener, EV_READ | EV_PERSIST, on_client, &port));
    if (event_add(clients, NULL) == 0 &&
        event_base_once(loop, owner, EV_READ, on_owner_gone, NULL, NULL) == 0)
        event_base_dispatch(loop);
    log_fatal("the bridge to the gateway failed");
}

/* Starts a process that serves `*port` until this process ends, even after an exec. */
static bool bridge_start(const char *socket_path, uint16_t *port, struct error *err)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    AUTO_FD int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) < 0 ||
        listen(listener, SOMAXCONN) < 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) < 0)
        return FAIL_ERRNO(err, "cannot listen on 127.0.0.1");
    *port = ntohs(address.sin_port);

    AUTO_FD int owner = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (owner < 0)
        return FAIL_ERRNO(err, "cannot open a pidfd, which needs Linux 5.3");

    /* The bridge is a grandchild, since the command may wait for all of its children. */
    pid_t middle = fork();
    if (middle == 0) {
        pid_t last = fork();
        if (last == 0)
            serve(socket_path, listener, owner);
        _exit(last < 0);
    }
    int status = 0;
    if (middle < 0 || (waitpid(middle, &status, 0) == middle && status != 0))
        return FAIL(err, "cannot start a process for the bridge; raise the limit on processes");
    return true;
}

/* The session. */

struct mounted_session {
    char *dir, *socket;
    json_t *saved;
};

static void mounted_session_free(struct mounted_session *session)
{
    mem_free(session->dir);
    mem_free(session->socket);
    json_decref(session->saved);
}

/* The directory may hold an earlier session's file, so the gateway must confirm the id. */
static bool find_session(struct mounted_session *session, struct error *err)
{
    json_decref(session->saved);
    session->saved = declared_read(session->dir, err);
    TRY(session->saved);

    AUTO_ANSWER struct client_answer answer = {0};
    AUTO_FD int fd = state_connect(session->socket, err);
    TRY(fd >= 0 && client_call(fd, &(struct client_request){"GET", "/v1/session"}, &answer, err));
    TRY(client_answer_status(&answer, err) == STATUS_GOOD);
    return strcmp(document_text(answer.body, "id"), document_text(session->saved, "id")) == 0 ||
           FAIL(err, "the directory's variables are those of another session");
}

static bool await_session(struct mounted_session *session, const char *wait, struct error *err)
{
    int64_t timeout = DEFAULT_WAIT;
    if (wait && !quantity_parse_duration(span_of(wait), &timeout, err))
        return FAIL_WITHIN(err, "--wait");

    for (int64_t deadline = clock_steady() + timeout; !find_session(session, err);) {
        if (clock_steady() >= deadline)
            return FAIL_WITHIN(err,
                               "no session in %s; mount the --session-dir of a running `postern "
                               "serve --session` there",
                               session->dir);
        poll(NULL, 0, RETRY_MS);
    }
    return true;
}

/* The gateway wrote its own proxy address and its own path of the directory; ours differ. */
static bool set_variables(const struct mounted_session *session, uint16_t port, struct error *err)
{
    json_t *env = json_object_get(session->saved, "env");
    AUTO_FREE char *their_dir = mem_format("%s/", document_text(session->saved, "dir"));
    const char *name;
    json_t *given;

    json_object_foreach (env, name, given) {
        struct span text = span_of(json_string_value(given));
        AUTO_FREE char *value = NULL;
        if (json_equal(given, json_object_get(env, "HTTPS_PROXY")))
            value = mem_format("http://127.0.0.1:%u", port);
        else if (span_take_prefix(&text, span_of(their_dir)))
            value = mem_format("%s/%.*s", session->dir, SPAN_ARGS(text));
        else
            value = span_dup(text);
        if (setenv(name, value, 1) < 0)
            return FAIL_ERRNO(err, "cannot set the variable \"%s\"", name);
    }
    return true;
}

/* P8: a file that is there already may be the user's own, so it is never replaced. */
static bool place_file(const char *name, const char *text, struct error *err)
{
    const char *home = getenv("HOME");
    if (!home || home[0] != '/')
        return FAIL(err, "HOME is not set");
    AUTO_FREE char *path = mem_format("%s/%s", home, name);
    AUTO_FREE char *above = mem_strdup(path);
    AUTO_BUF struct buf present = {0};

    if (!file_read(path, HOME_FILE_MAX, &present, err))
        return errno == ENOENT && file_make_directory(dirname(above), S_IRWXU, err) &&
               file_replace(path, span_of(text), S_IRUSR | S_IWUSR, err);
    if (!span_equal(buf_span(&present), span_of(text)))
        log_line("%s is kept as it is, though the session has other contents for it", path);
    return true;
}

static bool place_files(const struct mounted_session *session, struct error *err)
{
    const char *name;
    json_t *text;
    json_object_foreach (json_object_get(session->saved, "files"), name, text) {
        if (!place_file(name, json_string_value(text), err))
            return FAIL_WITHIN(err, "the session needs a writable HOME for ~/%s", name);
    }
    return true;
}

static bool join_session(const struct arguments *arguments, struct error *err)
{
    AUTO(mounted_session_free) struct mounted_session session = {0};
    uint16_t port;

    if (arguments_has(arguments, "fenced") && !firewall_try(err))
        return FAIL(err, "no fence holds user %u; run `postern fence` first, and do not exempt it",
                    geteuid());
    session.dir = state_absolute(arguments_value(arguments, "dir") ?: DEFAULT_DIR, err);
    TRY(session.dir);
    session.socket = mem_format("%s/" DIRECTORY_SOCKET, session.dir);
    return await_session(&session, arguments_value(arguments, "wait"), err) &&
           place_files(&session, err) && bridge_start(session.socket, &port, err) &&
           set_variables(&session, port, err);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    if (!join_session(arguments, err))
        return SANDBOX_FAILED;

    AUTO_FREE char **words = mem_array(arguments->operand_count + 1, sizeof *words);
    memcpy(words, arguments->operands, arguments->operand_count * sizeof *words);
    signal(SIGPIPE, SIG_DFL);
    execvp(words[0], words);
    error_format_errno(err, "cannot run %s", words[0]);
    return (enum status)status_of_exec_error(errno);
}

const struct command command_enter = {
    .name = "enter",
    .operands = "COMMAND...",
    .summary = "Run a command in the session of a gateway in another container",
    .details =
        "Sets the session's variables, and leads a port on loopback to its socket. It is no\n"
        "sandbox: give the container no network or a fenced one, and none of the real keys.",
    .flags =
        (const struct flag[]){
            {"dir", "DIR", "The --session-dir of `serve`, as mounted here (" DEFAULT_DIR ")"},
            {"wait", "DURATION", "How long to wait for the gateway (60s)"},
            {"fenced", NULL, "Refuse to start unless `postern fence` holds this user"},
            {0},
        },
    .wraps = true,
    .run = run,
};
