#include "cli/console/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/file.h"
#include "common/spawn.h"
#include "ipc/message.h"
#include "sandbox/workspace/copy/copy.h"

#define INSTANCES_PATH "/v1/instances/"
/* Between two updates of the page. */
#define TICK CLOCK_SECOND
/* One instance that hangs must not hold up the page's view of the others. */
#define INSTANCE_TIMEOUT (2 * CLOCK_SECOND)
#define COMMAND_TIMEOUT (60 * CLOCK_SECOND)
#define COMMAND_OUTPUT_MAX MIB

void console_fail(struct console_call *call, unsigned status, const char *code, const char *message)
{
    call->status = status;
    call->answer = mem_check(
        json_pack("{ss so}", "error", code, "message", document_string(span_of(message))));
}

/* Takes `answer`. If that is NULL, `err` says why. */
static void answer_with(struct console_call *call, json_t *answer, const struct error *err)
{
    call->status = 200;
    call->answer = answer;
    if (!answer)
        console_fail(call, 503, "unavailable", err->text);
}

bool console_await_end(int timeout)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){CHANNEL_FD, POLLIN}, 1, timeout)) > 0;
}

/* The page always has one of these open, so it hears of a clean end before the server goes. */
static void await_tick(struct console_call *call)
{
    answer_with(call, mem_check(json_pack("{sb}", "has_ended", console_await_end(TICK))), NULL);
}

static void search(struct console_call *call)
{
    struct error err;
    answer_with(call, console_history_search(call->context->history, call->body, &err), &err);
}

static void list_runs(struct console_call *call)
{
    struct error err;
    answer_with(call, console_history_runs(call->context->history, call->body, &err), &err);
}

/* Live instances. */

/* Sets `key` to the answer, whatever its status. Without an answer, it says why and fails. */
static bool ask_instance(json_t *instance, const char *socket, const char *key, const char *path)
{
    const struct client_request request = {"GET", path, .timeout = INSTANCE_TIMEOUT};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;
    AUTO_FD int fd = state_connect(socket, &err);

    if (fd < 0 && (errno == ENOENT || errno == ECONNREFUSED)) {
        json_object_set_new(instance, "has_no_broker", json_true());
        return false;
    }
    if (fd < 0 || !client_call(fd, &request, &answer, &err) ||
        (client_answer_status(&answer, &err) != STATUS_GOOD && !string_equal(key, "ready"))) {
        json_object_set_new(instance, "error", document_string(span_of(err.text)));
        return false;
    }
    json_object_set(instance, key, answer.body);
    return true;
}

static void list_instances(struct console_call *call)
{
    static const char *const parts[][2] = {{"about", "/v1/instance"},
                                           {"ready", "/readyz"},
                                           {"sessions", "/v1/sessions"},
                                           {"approvals", "/v1/approvals"}};
    const struct console_context *context = call->context;
    AUTO_STRLIST struct strlist ids = {0};
    struct error err;

    if (!state_list_live(context->state, &ids, &err)) {
        answer_with(call, NULL, &err);
        return;
    }
    json_t *instances = mem_check(json_array());
    for (size_t i = 0; i < ids.count; i++) {
        AUTO_FREE char *socket =
            state_instance_path(context->state, ids.items[i], STATE_ADMIN_SOCKET);
        json_auto_t *instance = mem_check(json_pack("{ss}", "id", ids.items[i]));
        for (size_t part = 0; part < COUNT_OF(parts) &&
                              ask_instance(instance, socket, parts[part][0], parts[part][1]);)
            part++;
        if (state_is_live(context->state, ids.items[i]))
            json_array_append(instances, instance);
    }
    answer_with(call,
                mem_check(json_pack("{so ss? sI so}", "state", json_any_text(context->state),
                                    "owner", context->instance, "now", (json_int_t)clock_wall(),
                                    "instances", instances)),
                NULL);
}

/* Sends /v1/instances/ID/REST to that instance's admin socket, as /v1/REST. */
static void forward(struct console_call *call)
{
    struct span rest = span_of(call->path + strlen(INSTANCES_PATH));
    AUTO_FREE char *instance = span_dup(span_take_until(&rest, '/'));
    AUTO_FREE char *path = mem_format("/v1/%.*s", SPAN_ARGS(rest));
    const struct client_request request = {call->route->method, path, call->body};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;

    if (!state_is_live(call->context->state, instance)) {
        console_fail(call, 404, "not_found", "that instance has ended");
        return;
    }
    admin_call(call->context->state, instance, &request, &answer, &err);
    call->status = answer.status;
    call->answer = TAKE(answer.body);
    /* Not 503, which the broker uses too: this call may yet be carried out. */
    if (!answer.status)
        console_fail(call, 504, "unavailable", err.text);
}

/* Copies. `postern workspace` compares them, in a process of its own that can be stopped. */

/* Reads both pipes to their ends, unless there is too much or time runs out. */
static const char *read_outputs(struct pollfd pipes[2], struct buf outputs[2])
{
    for (int64_t deadline = clock_steady() + COMMAND_TIMEOUT;
         pipes[0].fd >= 0 || pipes[1].fd >= 0;) {
        if (poll(pipes, 2, (int)MAX(deadline - clock_steady(), 0)) <= 0)
            return "time";
        for (size_t i = 0; i < 2; i++) {
            if (!pipes[i].revents)
                continue;
            ssize_t count = read(pipes[i].fd, buf_reserve(&outputs[i], 64 * KIB), 64 * KIB);
            buf_commit(&outputs[i], (size_t)MAX(count, 0));
            if (count <= 0)
                pipes[i].fd = -1;
            if (buf_len(&outputs[i]) > COMMAND_OUTPUT_MAX)
                return "size";
        }
    }
    return NULL;
}

/* A new {"output", "messages", "is_good", "cut_by"}, or NULL. */
static json_t *run_command(const struct console_context *context, const char *const *words,
                           const char *directory, struct error *err)
{
    AUTO_STRLIST struct strlist argv = {0};
    int out[2] = {-1, -1}, messages[2] = {-1, -1};
    pid_t pid = -1;

    STRLIST_ADD(&argv, context->program, "workspace", words[0], "--state", context->state);
    strlist_add_all(&argv, words + 1);
    if (pipe2(out, O_CLOEXEC) < 0 || pipe2(messages, O_CLOEXEC) < 0)
        error_format_errno(err, "cannot make a pipe");
    else
        pid = spawn_process(
            &(struct spawn_options){context->program,
                                    argv.items,
                                    context->environment.items,
                                    directory,
                                    {[STDOUT_FILENO] = out[1], [STDERR_FILENO] = messages[1]},
                                    SIGKILL},
            err);
    AUTO_FD int out_end = out[0];
    AUTO_FD int messages_end = messages[0];
    file_close(&out[1]);
    file_close(&messages[1]);
    if (pid < 0)
        return NULL;

    struct buf outputs[2] = {0};
    const char *cut_by =
        read_outputs((struct pollfd[]){{out_end, POLLIN}, {messages_end, POLLIN}}, outputs);
    int status = -1;
    if (cut_by)
        kill(-pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    json_t *result =
        json_pack("{so so sb ss?}", "output",
                  document_string(span_head(buf_span(&outputs[0]), COMMAND_OUTPUT_MAX)), "messages",
                  document_string(buf_span(&outputs[1])), "is_good", status == 0, "cut_by", cut_by);
    buf_free(&outputs[0]);
    buf_free(&outputs[1]);
    return mem_check(result);
}

static void list_copies(struct console_call *call)
{
    struct error err;
    answer_with(call,
                run_command(call->context, (const char *[]){"list", "--json", NULL}, "/", &err),
                &err);
}

static void show_changes(struct console_call *call)
{
    const char *name = document_text(call->body, "name");
    const char *stat = json_is_true(json_object_get(call->body, "stat")) ? "--stat" : NULL;
    AUTO_STRLIST struct strlist names = {0};
    struct error err;

    /* The command would take any other text for a flag, or for a path in the latest copy. */
    if (!copy_list(call->context->state, &names, &err) || !strlist_has(&names, name)) {
        console_fail(call, 404, "not_found", "there is no such copy; it may have been discarded");
        return;
    }
    /* The command names paths from its working directory. */
    AUTO_COPY struct copy *copy = copy_open(call->context->state, name, COPY_PEEK, &err);
    const char *top = copy && access(copy->roots.items[0], X_OK) == 0 ? copy->roots.items[0] : "/";
    answer_with(call,
                run_command(call->context, (const char *[]){"diff", name, stat, NULL}, top, &err),
                &err);
}

/* Of the admin API, the console reaches only this. No call here makes a session or shows a token.
 */
static const struct console_route routes[] = {
    {"GET", "/v1/tick", await_tick, true},
    {"POST", "/v1/search", search},
    {"POST", "/v1/runs", list_runs},
    {"GET", "/v1/copies", list_copies, true},
    {"POST", "/v1/changes", show_changes, true},
    {"GET", "/v1/instances", list_instances, true},
    {"DELETE", INSTANCES_PATH "*/sessions/*", forward, true},
    {"POST", INSTANCES_PATH "*/sessions/*/pause", forward, true},
    {"POST", INSTANCES_PATH "*/sessions/*/resume", forward, true},
    {"POST", INSTANCES_PATH "*/sessions/*/grants", forward, true},
    {"DELETE", INSTANCES_PATH "*/sessions/*/grants/*", forward, true},
    {"POST", INSTANCES_PATH "*/approvals/*/approve", forward, true},
    {"POST", INSTANCES_PATH "*/approvals/*/reject", forward, true},
};

/* A `*` stands for letters and digits only, since the path goes into a new request line. */
static bool route_matches(struct span pattern, struct span path)
{
    while (span_contains(pattern, '*')) {
        REQUIRE(span_take_prefix(&path, span_take_until(&pattern, '*')));
        REQUIRE(span_take_while(&path, ascii_is_alnum).len);
    }
    return span_equal(path, pattern);
}

const struct console_route *console_find_route(const char *method, const char *path)
{
    const struct console_route *found = NULL;
    for (const struct console_route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (route_matches(span_of(route->path), span_of(path)) &&
            (!found || strcmp(method, route->method) == 0))
            found = route;
    }
    return found;
}
