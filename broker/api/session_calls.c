/* Showing and changing sessions. new_session.c makes them. */
#include <stdlib.h>

#include "broker/api/router.h"
#include "broker/session/records.h"
#include "broker/session/scope.h"
#include "broker/session/storage.h"

#define DEFAULT_TTL (CLOCK_SECOND * 60 * 60 * 8)

bool api_session_ttl(struct api_call *call, int64_t *ttl)
{
    *ttl = api_ttl(call, DEFAULT_TTL);
    return *ttl <= API_TTL_MAX || FAIL(&call->err, "a session's ttl is at most ten years");
}

json_t *api_describe_session(const struct session *session)
{
    AUTO_FREE char *socket = mem_format("%s/" DIRECTORY_SOCKET, session->directory.path);
    json_t *description = saved_settings(session);

    json_object_set_new(description, "dir", json_string(session->directory.path));
    json_object_set_new(description, "socket", json_string(socket));

    const struct broker_run *run = &session->broker->run;
    json_object_set_new(description, "frozen", json_boolean(run->is_frozen));
    if (run->freeze_error)
        json_object_set_new(description, "freeze_error", json_string(run->freeze_error));
    return description;
}

/* An agent's call is always about its own session. */
static struct session *subject(struct api_call *call)
{
    struct session *session = call->session ?: sessions_find(&call->broker->sessions, call->id);
    if (!session)
        API_FAIL(call, API_NOT_FOUND, "there is no session %.*s; `postern session list` shows all",
                 SPAN_ARGS(span_head(call->id, 64)));
    return session;
}

static int compare_age(const void *a, const void *b)
{
    const struct session *first = *(struct session *const *)a;
    const struct session *second = *(struct session *const *)b;
    if (first->created_at != second->created_at)
        return first->created_at < second->created_at ? -1 : 1;
    return first->number < second->number ? -1 : 1;
}

bool api_list_sessions(struct api_call *call)
{
    const struct sessions *sessions = &call->broker->sessions;
    AUTO_FREE struct session **live = mem_array(sessions->by_id.count, sizeof(void *));
    struct table_cursor cursor = {0};
    size_t count = 0;

    for (struct session *session; (session = table_next(&sessions->by_id, &cursor));) {
        if (sessions_find(sessions, span_of(session->id)))
            live[count++] = session;
    }
    qsort(live, count, sizeof(void *), compare_age);

    json_t *list = mem_check(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, api_describe_session(live[i]));
    return api_answer(call, 200, list);
}

bool api_show_session(struct api_call *call)
{
    const struct session *session = subject(call);
    return session && api_answer(call, 200, api_describe_session(session));
}

bool api_renew_session(struct api_call *call)
{
    struct session *session = subject(call);
    int64_t ttl;
    REQUIRE(session && api_session_ttl(call, &ttl));

    int64_t before = session->expires_at;
    int64_t after = clock_wall() + ttl;
    records_begin(call->broker->audit, "session_renew", session);
    audit_time(call->broker->audit, "expires_at", after);
    audit_end(call->broker->audit);
    REQUIRE(api_commit(call));

    session_set_expiry(session, after);
    if (!saved_write(session, &call->err)) {
        session_set_expiry(session, before);
        return api_failed(call, REFUSAL_UNAVAILABLE);
    }
    return api_answer(call, 200, api_describe_session(session));
}

bool api_narrow_session(struct api_call *call)
{
    struct session *session = subject(call);
    REQUIRE(session);
    struct rule_set *scope = scope_parse_asked(json_object_get(call->body, "scope"), &call->err);
    REQUIRE(scope);

    /* A closed network cannot be narrowed, and each narrowing costs a write to the disk. */
    if (session->scope_count &&
        scope_rules(session->scopes[session->scope_count - 1])->count == 0) {
        scope_free(scope);
        return api_answer(call, 204, NULL);
    }
    broker_settle(call->broker);
    if (!session_add_scope(session, scope, &call->err))
        return api_failed(call, API_CONFLICT);
    if (!sessions_narrowed(session, call->session ? "agent" : "operator", &call->err))
        return api_fail_to_save(call);
    return api_answer(call, 204, NULL);
}

bool api_pause_session(struct api_call *call)
{
    struct session *session = subject(call);
    REQUIRE(session);
    if (json_is_true(json_object_get(call->body, "freeze"))) {
        if (!call->broker->options.run)
            return API_FAIL(call, API_CONFLICT,
                            "only a session of `postern run` has a sandbox to freeze; pause this "
                            "one without --freeze");
        call->broker->run.wants_freeze = true;
        mem_free(TAKE(call->broker->run.freeze_error));
    }
    return sessions_pause(session, &call->err) ? api_answer(call, 204, NULL)
                                               : api_fail_to_save(call);
}

bool api_resume_session(struct api_call *call)
{
    struct session *session = subject(call);
    REQUIRE(session);
    if (!session->is_paused)
        return api_answer(call, 204, NULL);

    records_begin(call->broker->audit, "session_resume", session);
    audit_end(call->broker->audit);
    REQUIRE(api_commit(call));
    session->is_paused = call->broker->run.wants_freeze = false;
    return saved_write(session, &call->err) ? api_answer(call, 204, NULL) : api_fail_to_save(call);
}

bool api_end_session(struct api_call *call)
{
    struct session *session = subject(call);
    REQUIRE(session);
    return sessions_end(session, "ended", &call->err) ? api_answer(call, 204, NULL)
                                                      : api_fail_to_save(call);
}
