#include "tests/fuzz/instance.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "audit/journal.h"
#include "broker/api/routes.h"
#include "broker/authz/approvals.h"
#include "broker/broker.h"
#include "broker/dispatch.h"
#include "common/clock.h"
#include "common/json.h"
#include "common/log.h"
#include "common/state.h"
#include "common/work.h"
#include "tests/fuzz/oracle.h"

#define INSTANCE "0123456789ab"
#define MINUTE (60 * CLOCK_SECOND)
/* 2030-01-02T03:04:05Z, the day of the seeds' AWS signatures. */
#define WALL_AT_START (INT64_C(1893553445) * CLOCK_SECOND)

static struct broker *broker;
static int ends[2] = {-1, -1};
static int64_t steady = CLOCK_SECOND, steady_at_start;
static bool disk_is_full;
static unsigned policy_number;
static size_t works;
static char *session_ids[SESSION_COUNT];

STAND_IN(clock_steady);
STAND_IN(clock_wall);
STAND_IN(fdatasync);
STAND_IN(fsync);
STAND_IN(journal_append);
STAND_IN(log_line);
STAND_IN(port_open);
STAND_IN(posix_spawn);
STAND_IN(posix_spawnp);
STAND_IN(socket);
STAND_IN(work_abandon);
STAND_IN(work_detach);
STAND_IN(work_start);
__typeof__(journal_append) __real_journal_append;
__typeof__(socket) __real_socket;

int64_t __wrap_clock_steady(void)
{
    return __atomic_load_n(&steady, __ATOMIC_RELAXED);
}

int64_t __wrap_clock_wall(void)
{
    return WALL_AT_START + clock_steady() - steady_at_start;
}

int __wrap_fdatasync(int fd)
{
    (void)fd;
    return 0;
}

int __wrap_fsync(int fd)
{
    (void)fd;
    return 0;
}

/* The oracle gets the records in the file's place, so a long run fills no disk. */
bool __wrap_journal_append(struct journal *journal, struct buf *lines, struct error *err)
{
    if (disk_is_full)
        return FAIL(err, "the disk is full");
    if (!broker)
        return __real_journal_append(journal, lines, err);
    oracle_note_records(buf_span(lines));
    return true;
}

PRINTF_LIKE(1, 2) void __wrap_log_line(const char *format, ...)
{
    char line[4 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    oracle_check_no_secret(span_of(line));
}

bool __wrap_port_open(struct port *port, const char *text, struct error *err)
{
    (void)err;
    *port = (struct port){-1, mem_strdup(text), mem_strdup(text)};
    return true;
}

int __wrap_posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *settings, char *const words[], char *const env[])
{
    (void)pid, (void)path, (void)actions, (void)settings, (void)words, (void)env;
    fuzz_fail(__FILE__, __LINE__, "no message starts a program");
}

int __wrap_posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *settings, char *const words[], char *const env[])
{
    return __wrap_posix_spawn(pid, name, actions, settings, words, env);
}

int __wrap_socket(int domain, int type, int protocol)
{
    CHECK(domain == AF_UNIX);
    return __real_socket(domain, type, protocol);
}

/* With no thread, an input does the same each time. */
struct work {
    void (*done)(void *);
    void *context;
    struct event *event;
};

void __wrap_work_abandon(struct work *work)
{
    if (!work)
        return;
    works--;
    event_free(work->event);
    mem_free(work);
}

void __wrap_work_detach(struct work *work, void (*discard)(void *))
{
    if (work)
        discard(work->context);
    __wrap_work_abandon(work);
}

static void finish_work(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct work ended = *(struct work *)context;
    __wrap_work_abandon(context);
    ended.done(ended.context);
}

struct work *__wrap_work_start(struct event_base *loop, void (*run)(void *), void (*done)(void *),
                               void *context, struct error *err)
{
    (void)err;
    struct work *work = NEW(struct work);
    *work = (struct work){done, context, mem_check(event_new(loop, -1, 0, finish_work, work))};
    works++;
    run(context);
    event_active(work->event, EV_TIMEOUT, 0);
    return work;
}

/* Gives the status. The caller takes `*answer`, unless that is NULL. */
static unsigned admin(const char *method, const char *path, const char *body, json_t **answer)
{
    AUTO_CALL struct api_call call = {&broker->api};
    api_call_admin(&call, span_of(method), span_of(path), span_of(body));
    oracle_check_no_secret(buf_span(&call.answer));
    if (answer)
        *answer = json_loadb(buf_span(&call.answer).ptr, buf_len(&call.answer), 0, NULL);
    return call.status;
}

static unsigned admin_on(const char *method, const char *kind, const char *id, const char *verb,
                         const char *body)
{
    AUTO_FREE char *path = mem_format("/v1/%s/%s%s", kind, id ?: "none", verb);
    return admin(method, path, body, NULL);
}

static void reload(unsigned number)
{
    scratch_write("postern.yaml", span_of(oracle_policy(number)));
    CHECK(admin("POST", "/v1/reload", NULL, NULL) == 204);
    oracle_note_policy(policy_number = number);
}

void instance_start(struct event_base *loop)
{
    const char *home = scratch_write("postern.yaml", span_of(oracle_policy(0)));
    static struct broker_options options = {"serve", INSTANCE};
    struct error err;
    bool is_bad_policy;

    options.state = state_path(home, "state");
    options.config = state_path(home, "postern.yaml");
    AUTO_FREE char *instance = state_instance_path(options.state, INSTANCE, NULL);
    AUTO_FREE char *roots = state_path(scratch_write("roots.pem", SPAN("")), "roots.pem");
    CHECK(file_make_directory(instance, 0700, &err));
    CHECK(setenv("HOME", home, 1) == 0 && setenv("SSL_CERT_FILE", roots, 1) == 0);
    oracle_export_secrets();
    signal(SIGPIPE, SIG_IGN);

    broker = broker_new(loop, &options, &is_bad_policy, &err);
    if (!broker)
        fuzz_fail(__FILE__, __LINE__, err.text);
}

int instance_attach(void)
{
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    dispatch_attach(broker, ends[0]);
    oracle_note_new_proxy();
    return ends[1];
}

bool instance_end_turn(void)
{
    broker_end_turn(broker);
    struct pollfd both[] = {{proxy_link_is_connected(broker->runtime.proxy) ? ends[0] : -1, POLLIN},
                            {ends[1], POLLIN}};
    bool has_input =
        poll(both, COUNT_OF(both), 0) > 0 && (both[0].revents | both[1].revents) & POLLIN;
    return has_input || works ||
           event_base_get_num_events(broker->runtime.loop, EVENT_BASE_COUNT_ACTIVE) > 0;
}

static void pass_time(int64_t time)
{
    __atomic_add_fetch(&steady, time, __ATOMIC_RELAXED);
}

void instance_begin_input(unsigned agent)
{
    pass_time(MINUTE);
    steady_at_start = clock_steady();
    oracle_begin_input();
    for (size_t i = 0; i < SESSION_COUNT; i++) {
        AUTO_FREE char *body = mem_format("{\"agent\":\"%s\"}", oracle_agent(i ? 0 : agent));
        json_auto_t *answer = NULL;
        CHECK(admin("POST", "/v1/sessions", body, &answer) == 201);
        session_ids[i] = mem_strdup(json_text(answer, "id"));
        oracle_note_session(i, sessions_find(broker->sessions, span_of(session_ids[i]))->number,
                            answer);
    }
}

void instance_end_input(void)
{
    disk_is_full = false;
    for (size_t i = 0; i < SESSION_COUNT; i++) {
        admin_on("DELETE", "sessions", session_ids[i], "", NULL);
        mem_free(TAKE(session_ids[i]));
    }
    if (policy_number)
        reload(0);
}

void instance_check_idle(void)
{
    CHECK(!sessions_count(broker->sessions) &&
          !token_index_count(sessions_token_index(broker->sessions)));
    CHECK(!authz_count_open(broker->authz) && !instance_has_approvals());
    oracle_end_input();
}

bool instance_has_approvals(void)
{
    return approvals_count_waiting(authz_approvals(broker->authz)) > 0;
}

static void answer_oldest(const char *verb, const char *body)
{
    json_auto_t *waiting = NULL;
    CHECK(admin("GET", "/v1/approvals", NULL, &waiting) == 200 && json_is_array(waiting));
    admin_on("POST", "approvals", json_text(json_array_get(waiting, 0), "id"), verb, body);
}

void instance_operate(unsigned letter)
{
    const char *id = session_ids[0];
    if (letter == 'y' || letter == 'Y') {
        answer_oldest("/approve", letter == 'Y' ? "{\"session\":true}" : NULL);
    } else if (letter == 'n') {
        answer_oldest("/reject", NULL);
    } else if (letter == 'p' || letter == 'P') {
        admin_on("POST", "sessions", id, letter == 'p' ? "/pause" : "/resume", NULL);
    } else if (letter == 'o') {
        admin_on("POST", "sessions", id, "/narrow", "{\"scope\":[\"" ONLY_RULE "\"]}");
    } else if (letter == 'e') {
        admin_on("DELETE", "sessions", id, "", NULL);
    } else if (letter == 'k') {
        admin_on("DELETE", "tokens", oracle_symbol('i'), "", NULL);
    } else if (letter == 'r') {
        reload(!policy_number);
    } else if (letter == 'R') {
        scratch_write("postern.yaml", SPAN("agnets: {}"));
        CHECK(admin("POST", "/v1/reload", NULL, NULL) != 204);
    } else if (letter == 'f') {
        disk_is_full = !disk_is_full;
    } else if (letter == 't') {
        pass_time(MINUTE);
    }
}
