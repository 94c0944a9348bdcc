#include "broker/run.h"

#include "broker/api/router.h"
#include "broker/session/exports.h"
#include "broker/session/records.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/state.h"

/* The launcher makes this directory and mounts it while the broker starts. */
#define SESSION_DIRECTORY "session"

bool run_open(struct broker *broker, struct error *err)
{
    const struct broker_options *options = &broker->options;
    const struct session_terms terms = {.agent = broker->policy->run_agent->name,
                                        .role = json_text(options->run, "role"),
                                        .principal = json_text(options->run, "principal"),
                                        .mount_at = options->mount_at};
    AUTO_FREE char *directory =
        state_instance_path(options->state, options->instance, SESSION_DIRECTORY);
    AUTO_FREE char *proxy = mem_format("http://%s", options->proxy);
    AUTO_SESSION struct session *session = session_new(broker, &terms, err);

    TRY(session && session_open_directory(session, options->dir ?: directory, err) &&
        session_fill_directory(session, err));
    session->created_at = clock_wall();
    session_set_expiry(session, session->created_at + API_TTL_MAX);

    broker->run.ready = api_describe_session(session);
    json_object_set_new(broker->run.ready, "session", json_string(session->id));
    env_describe(broker->run.ready, session, proxy);
    records_new_session(session, broker->run.ready);
    sessions_add(session);
    broker->run.session = TAKE(session)->number;
    return broker_settle(broker) ||
           FAIL(err, "the audit log cannot be written, and nothing runs unrecorded");
}

struct session *run_session(const struct broker *broker)
{
    return table_get(&broker->sessions.by_number, TABLE_KEY(broker->run.session));
}

bool run_can_follow(struct broker *broker, struct policy *next, struct error *err)
{
    struct error cause;
    if (!broker->run.sandbox)
        return FAIL(err, "the run is still starting; reload again in a moment");
    return sandbox_check_reload(broker->run.sandbox, broker->options.config, broker->policy, next,
                                &cause) ||
           FAIL(err,
                "the running sandbox cannot follow this policy, so none of it applies to the run, "
                "not even its rules: %s. Then reload again, or start a new run",
                cause.text);
}

void run_note_frozen(struct broker *broker, struct span text)
{
    json_auto_t *document = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    const char *error = json_text(document, "error"), *reason = json_text(document, "reason");
    struct session *session = run_session(broker);
    struct broker_run *run = &broker->run;
    struct error err;

    mem_free(run->freeze_error);
    run->freeze_error = error ? mem_strdup(error) : NULL;
    /* Without a reason it answers the operator, who may have resumed the session since. */
    if (error || reason)
        run->wants_freeze = run->has_asked_to_freeze = !error;
    run->is_frozen = run->wants_freeze;
    if (!session || !run->is_frozen)
        return;
    if (!sessions_pause(session, &err))
        log_line("%s", err.text);
    records_begin(broker->audit, "session_freeze", session);
    audit_text(broker->audit, "reason", reason ?: "the operator asked for it");
    audit_end(broker->audit);
}

json_t *run_take_news(struct broker *broker)
{
    struct broker_run *run = &broker->run;
    bool has_ended = run->has_asked_to_freeze && !run_session(broker);
    run->wants_freeze &= !has_ended;
    if (run->wants_freeze == run->has_asked_to_freeze)
        return NULL;
    run->has_asked_to_freeze = run->wants_freeze;
    run->is_frozen = false;
    return mem_check(
        json_pack("{s:b}", has_ended ? "ended" : "freeze", has_ended || run->wants_freeze));
}

static void announce(struct broker *broker, const struct run_listener *listener)
{
    struct message_listen listen = {broker->run.session, listener->kind, span_of(listener->host)};
    proxy_link_send(&broker->proxy,
                    &(struct message){MESSAGE_LISTEN, listener->fd, .listen = listen});
    proxy_link_flush(&broker->proxy);
}

void run_adopt(struct broker *broker, int fd, const struct message_listen *listen)
{
    struct broker_run *run = &broker->run;
    if (!run_session(broker)) {
        file_close(&fd);
        return;
    }
    struct run_listener *listener = APPEND(run->listeners, run->listener_count);
    *listener = (struct run_listener){fd, listen->kind, span_dup(listen->host)};
    announce(broker, listener);
}

void run_announce(const struct session *session)
{
    for (size_t i = 0; i < session->broker->run.listener_count; i++)
        announce(session->broker, &session->broker->run.listeners[i]);
}

void run_drop_listeners(struct broker_run *run)
{
    while (run->listener_count) {
        struct run_listener *listener = &run->listeners[--run->listener_count];
        file_close(&listener->fd);
        mem_free(listener->host);
    }
    mem_free(TAKE(run->listeners));
}

void run_close(struct broker *broker)
{
    struct session *session = run_session(broker);
    struct error err;
    if (session && !sessions_end(session, "ended", &err))
        log_line("%s", err.text);
    mem_free(broker->run.freeze_error);
    json_decref(broker->run.ready);
    sandbox_check_free(broker->run.sandbox);
}
