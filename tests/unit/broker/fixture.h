/* A real broker in the test's process, with the test in the proxy's place. Nothing is dialled. */
#pragma once

#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "broker/api/routes.h"
#include "broker/broker.h"
#include "broker/dispatch.h"
#include "common/json.h"
#include "common/state.h"
#include "tests/unit/unit.h"

#define INSTANCE "0123456789ab"
#define KEY "made-up-key"

#define CREDENTIALS                                                                    \
    "version: 1\n"                                                                     \
    "credentials:\n"                                                                   \
    "  main: {from: 'env:RIG_KEY', hosts: ['GET,POST api.test/v1/**'], env: MAIN,\n"   \
    "         foreign_ok: [api.test/v1/uploads/**]}\n"                                 \
    "  query: {from: 'env:RIG_KEY', hosts: [query.test], env: QUERY,\n"                \
    "          places: ['query:key', 'header:X-Own-Key']}\n"                           \
    "  named: {from: 'env:RIG_KEY', hosts: [git.test], env: NAMED, user: robot}\n"     \
    "  added: {from: 'env:RIG_KEY', hosts: [add.test], add: 'X-Added: k={secret};'}\n" \
    "roles: {careful: {deny: [other.test]}}\n"
#define AGENT(grants)                                                     \
    "agents:\n"                                                           \
    "  coder:\n"                                                          \
    "    credentials: [" grants "]\n"                                     \
    "    allow: [api.test, query.test, git.test, add.test, other.test]\n" \
    "    ask: [api.test/v1/refunds]\n"                                    \
    "    deny: [api.test/v1/admin/**]\n"
#define POLICY CREDENTIALS AGENT("main, query, named, added")

static struct rig {
    char directory[32];
    char *config;
    struct event_base *loop;
    struct broker *broker;
    struct channel *proxy;
    bool is_dropped;
    uint64_t last_id;
    json_t *kept; /* every answer, until the test ends */

    /* The broker's messages in the last rig_turn. */
    unsigned heard[MESSAGE_TYPE_COUNT];
    struct buf said; /* the values of a lease, the texts of a refusal or the body of a reply */
    enum refusal refusal;
    unsigned status;
    size_t refused_items;
    bool scrub, drop_cookies, any_address;

    json_t *session; /* the answer that made the session in use */
    struct caller caller;
    struct buf audit_log;
} rig;

static inline bool rig_hear(void *context, const struct message *message, struct error *err)
{
    (void)context, (void)err;
    const struct message_lease *lease = &message->lease;

    rig.heard[message->type]++;
    if (message_carries_fd(message->type))
        close(message->fd);
    if (message->type == MESSAGE_REFUSE || message->type == MESSAGE_ABORT) {
        rig.refusal = message->refuse.refusal;
        rig.status = refusal_info(rig.refusal)->status;
        buf_printf(&rig.said, "%.*s|%.*s", SPAN_ARGS(message->refuse.message),
                   SPAN_ARGS(message->refuse.hint));
    }
    if (message->type == MESSAGE_REPLY) {
        rig.status = message->reply.status;
        buf_add(&rig.said, message->reply.body);
    }
    for (size_t i = 0; message->type == MESSAGE_INSPECTED && i < message->inspected.result_count;
         i++)
        rig.refused_items += message->inspected.results[i].refusal != REFUSAL_NONE;
    if (message->type == MESSAGE_LEASE) {
        rig.scrub = lease->scrub;
        rig.any_address = lease->route.any_address;
        rig.drop_cookies = lease->drop_cookies;
        for (size_t i = 0; i < lease->auth_count; i++)
            buf_add(&rig.said, secret_reveal(lease->auths[i].secret));
    }
    return true;
}

static inline void rig_dropped(void *context, const char *why)
{
    (void)context, (void)why;
    rig.is_dropped = true;
}

static inline void rig_turn(void)
{
    memset(rig.heard, 0, sizeof rig.heard);
    buf_clear(&rig.said);
    rig.refusal = REFUSAL_NONE;
    rig.refused_items = 0;
    channel_flush(rig.proxy);
    /* A read ends at each descriptor, so one turn is not always enough. */
    for (int i = 0; i < 4; i++) {
        event_base_loop(rig.loop, EVLOOP_NONBLOCK);
        broker_end_turn(rig.broker);
    }
}

static inline void rig_send(const struct message *message)
{
    channel_send(rig.proxy, message);
    rig_turn();
}

static inline void rig_attach(void)
{
    struct channel_owner owner = {PROCESS_PROXY, PROCESS_BROKER, rig_hear, rig_dropped};
    int ends[2];

    channel_free(rig.proxy);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    dispatch_attach(rig.broker, ends[0]);
    rig.proxy = channel_new(rig.loop, ends[1], &owner);
    rig.is_dropped = false;
}

static inline void rig_greet(void)
{
    rig_attach();
    rig_send(&(struct message){MESSAGE_HELLO});
}

static inline void rig_write(const char *path, const char *text)
{
    struct error err;
    assert_true(file_replace(path, span_of(text), 0600, &err));
}

static inline void rig_restart(void)
{
    struct broker_options options = {"serve", INSTANCE, rig.directory, rig.config, "127.0.0.1:0"};
    struct error err;
    bool bad_policy;

    broker_free(rig.broker);
    rig.broker = broker_new(rig.loop, &options, &bad_policy, &err);
    if (!rig.broker)
        fail_msg("%s", err.text);
    rig_greet();
}

static inline json_t *rig_keep(struct span body)
{
    json_t *value = json_loadb(body.ptr, body.len, 0, NULL);
    json_array_append_new(rig.kept, value);
    return value;
}

static inline json_t *admin(unsigned status, const char *method, const char *path, const char *body)
{
    AUTO_CALL struct api_call call = {&rig.broker->api};
    api_call_admin(&call, span_of(method), span_of(path), span_of(body));
    if (call.status != status)
        fail_msg("%s %s gave %u %s", method, path, call.status, buf_text(&call.answer));
    rig_turn();
    return rig_keep(buf_span(&call.answer));
}

static inline void rig_call(const char *method, const char *path, const char *body)
{
    struct message_call call = {++rig.last_id, rig.caller, span_of(method), span_of(path),
                                span_of(body)};
    rig_send(&(struct message){MESSAGE_CALL, .call = call});
}

/* An answer may wait for the disk. */
static inline void rig_await_answer(void)
{
    while (!rig.heard[MESSAGE_REPLY] && !rig.heard[MESSAGE_REFUSE]) {
        event_base_loop(rig.loop, EVLOOP_ONCE);
        broker_end_turn(rig.broker);
    }
}

static inline json_t *agent(unsigned status, const char *method, const char *path, const char *body)
{
    rig_call(method, path, body);
    rig_await_answer();
    if (rig.status != status)
        fail_msg("%s %s %s gave %u %s", method, path, body ?: "", rig.status, buf_text(&rig.said));
    return rig_keep(buf_span(&rig.said));
}

/* PREFIX/ID, with the id that an answer holds. */
static inline const char *path_of_id(const char *prefix, const json_t *answer)
{
    static char path[128];
    snprintf(path, sizeof path, "%s/%s", prefix, json_text(answer, "id"));
    return path;
}

static inline const char *env_of(const char *name)
{
    return json_text(json_object_get(rig.session, "env"), name);
}

/* From here on the test calls as a new session, on the shared port. */
static inline void rig_new_session(const char *body)
{
    rig.session = admin(201, "POST", "/v1/sessions", body);
    struct span url = span_skip(span_of(env_of("HTTPS_PROXY")), strlen("http://"));
    rig.caller = (struct caller){0, span_take_until(&url, '@'), SPAN("127.0.0.1")};
}

static inline void rig_reload(unsigned status, const char *policy)
{
    rig_write(rig.config, policy);
    admin(status, "POST", "/v1/reload", NULL);
}

static inline struct message authorize_message(const char *method, const char *url)
{
    struct span path = span_of(url);
    struct span host = span_take(&path, span_find(path, '/'));
    return (struct message){
        MESSAGE_AUTHORIZE,
        .authorize = {++rig.last_id, rig.caller, span_of(method), SCHEME_HTTPS, host, 443, path}};
}

static inline enum refusal ask(const struct message *message)
{
    rig_send(message);
    assert_int_equal(rig.heard[MESSAGE_LEASE] + rig.heard[MESSAGE_REFUSE], 1);
    return rig.refusal;
}

static inline enum refusal get_with(const char *url, struct auth_slot *slots, size_t count)
{
    struct message message = authorize_message("GET", url);
    message.authorize.slots = slots;
    message.authorize.slot_count = count;
    return ask(&message);
}

static inline struct auth_slot bearer(const char *token)
{
    return (struct auth_slot){PLACE_HEADER, SLOT_TOKEN, SPAN("Authorization"), span_of(token)};
}

/* The exchange stays open. `token` may be NULL. */
static inline enum refusal get(const char *url, const char *token)
{
    struct auth_slot slot = bearer(token);
    return get_with(url, &slot, token != NULL);
}

static inline struct session *rig_session(void)
{
    return sessions_find(rig.broker->sessions, span_of(json_text(rig.session, "id")));
}

/* The session's, which is charged one request for this. */
static inline struct quota *rig_quota(void)
{
    AUTO_DECISION struct decision decision = DECISION_INIT;
    struct access_request request = {0};
    assert_true(authz_identify(rig.broker->authz, &rig.caller, &request, &decision));
    return request.quota;
}

/* The whole audit log so far. It lasts until the next call. */
static inline const char *rig_audit_log(void)
{
    AUTO_FREE char *pattern = state_path(rig.directory, STATE_AUDIT "/*.jsonl");
    struct error err;
    glob_t files;

    buf_clear(&rig.audit_log);
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        assert_true(file_read(files.gl_pathv[i], 16 * MIB, &rig.audit_log, &err));
    globfree(&files);
    return buf_text(&rig.audit_log);
}

static inline int rig_start(void **state)
{
    (void)state;
    struct error err;

    rig = (struct rig){"/tmp/postern-unit-XXXXXX", .loop = event_base_new(), .kept = json_array()};
    assert_non_null(mkdtemp(rig.directory));
    AUTO_FREE char *instance = state_instance_path(rig.directory, INSTANCE, NULL);
    assert_true(file_make_directory(instance, 0700, &err));
    rig.config = state_path(rig.directory, "postern.yaml");
    rig_write(rig.config, POLICY);
    setenv("RIG_KEY", KEY, 1);
    signal(SIGXFSZ, SIG_IGN);
    rig_restart();
    rig_new_session("{\"agent\":\"coder\"}");
    return 0;
}

static inline int rig_remove(const char *path, const struct stat *status, int kind,
                             struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline int rig_stop(void **state)
{
    (void)state;
    broker_free(rig.broker);
    channel_free(rig.proxy);
    event_base_free(rig.loop);
    json_decref(rig.kept);
    buf_free(&rig.said);
    buf_free(&rig.audit_log);
    mem_free(rig.config);
    return nftw(rig.directory, rig_remove, 8, FTW_DEPTH | FTW_PHYS);
}

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_start, rig_stop)
