#include "broker/instance_routes.h"

#include "broker/health.h"
#include "broker/metrics.h"
#include "broker/reload.h"
#include "broker/run_session.h"
#include "common/json.h"

static bool show_fault(struct api_call *call, const char *fault, struct error *err)
{
    if (fault)
        return API_FAIL(call, REFUSAL_UNAVAILABLE, err, "%s", fault);

    json_auto_t *failing = health_failing_credentials(call->api->instance, SECRET_STAGE_REFRESH);
    json_t *answer = json_pack("{s:s, s:O*}", "status", "ok", "failing_credentials",
                               json_array_size(failing) ? failing : NULL);
    return api_answer(call, 200, mem_check(answer));
}

/* The audit log's own reason names files, which only the operator may hear of. */
static bool show_health(struct api_call *call, struct error *err)
{
    const struct broker *broker = call->api->instance;
    return show_fault(call, audit_failure(broker->runtime.audit) ?: health_why_unhealthy(broker),
                      err);
}

static bool show_readiness(struct api_call *call, struct error *err)
{
    return show_fault(call, health_why_unready(call->api->instance), err);
}

static bool show_metrics(struct api_call *call, struct error *err)
{
    (void)err;
    metrics_write(&call->answer, call->api->instance);
    call->content_type = METRICS_CONTENT_TYPE;
    return api_answer(call, 200, NULL);
}

static bool show_instance(struct api_call *call, struct error *err)
{
    (void)err;
    const struct broker *broker = call->api->instance;
    json_auto_t *unapplied = reload_list_unapplied(broker);
    json_t *answer = json_pack("{s:s, s:s, s:s?, s:s, s:s?, s:o, s:I, s:O*}", "id",
                               broker->options.instance, "mode", broker->options.mode, "listen",
                               broker->shared_port.bound, "version", POSTERN_VERSION, "config",
                               broker->options.config, "started_at", json_time(broker->started_at),
                               "sessions", (json_int_t)sessions_count(broker->sessions),
                               "unapplied", json_array_size(unapplied) ? unapplied : NULL);
    return api_answer(call, 200, mem_check(answer));
}

static bool show_console(struct api_call *call, struct error *err)
{
    const struct broker *broker = call->api->instance;
    if (!broker->console_link)
        return API_FAIL(call, API_NOT_FOUND, err, "this instance has no console");
    json_t *answer =
        json_pack("{s:s, s:s}", "instance", broker->options.instance, "url", broker->console_link);
    return api_answer(call, 200, mem_check(answer));
}

static bool reload(struct api_call *call, struct error *err)
{
    TRY(reload_policy(call->api->instance, err));
    json_auto_t *failing = health_failing_credentials(call->api->instance, SECRET_STAGE_FETCH);
    if (!json_array_size(failing))
        return api_answer(call, 204, NULL);
    return api_answer(call, 200, mem_check(json_pack("{s:O}", "failing_credentials", failing)));
}

/*
 * Records some `keys` of the body, which comes from a run's launcher. They end with NULL. The
 * launcher starts the agent's command only once this has been answered.
 */
static bool record_for_run(struct api_call *call, const char *event, const char *const *keys,
                           struct error *err)
{
    const struct broker *broker = call->api->instance;
    struct session *session = broker->run ? run_session(broker->run) : NULL;
    if (!session)
        return API_FAIL(call, API_CONFLICT, err,
                        "only the session of a `postern run` has a sandbox");

    struct audit *audit = session_begin_record(session, event);
    for (size_t i = 0; keys[i]; i++)
        audit_json(audit, keys[i], json_object_get(call->body, keys[i]));
    audit_end(audit);
    return runtime_commit_grant(call->api->runtime, err) ? api_answer(call, 204, NULL)
                                                         : api_failed(call, REFUSAL_UNAVAILABLE);
}

/* The command's arguments may hold a prompt, so the log gets only the program. */
static bool record_sandbox(struct api_call *call, struct error *err)
{
    static const char *const keys[] = {"backend", "requested", "applied", "directory",
                                       "program", "copy",      NULL};
    json_t *command = json_object_get(call->body, "command");

    json_object_set_new(call->body, "program",
                        json_string(json_string_value(json_array_get(command, 0))) ?: json_null());
    TRY(record_for_run(call, "sandbox", keys, err));
    json_object_update_new(call->api->launch,
                           json_pack("{s:s*, s:O*}", "directory",
                                     json_text(call->body, "directory"), "command", command));
    return true;
}

static bool record_verify(struct api_call *call, struct error *err)
{
    return record_for_run(call, "verify", (const char *[]){"backend", "result", "layers", NULL},
                          err);
}

const struct api_route instance_routes[] = {
    {"GET", "/healthz", show_health},
    {"GET", "/readyz", show_readiness},
    {"GET", "/metrics", show_metrics},
    {"GET", "/v1/instance", show_instance},
    {"GET", "/v1/console", show_console},
    {"POST", "/v1/reload", reload},
    {"POST",
     "/v1/sandbox",
     record_sandbox,
     {{"requested", API_OBJECT, API_REQUIRED},
      {"applied", API_OBJECT, API_REQUIRED},
      {"backend", API_TEXT},
      {"directory", API_TEXT},
      {"command", API_LIST},
      {"copy", API_TEXT}}},
    {"POST",
     "/v1/verify",
     record_verify,
     {{"backend", API_TEXT, API_REQUIRED},
      {"result", API_TEXT, API_REQUIRED},
      {"layers", API_LIST, API_REQUIRED}}},
    {0},
};
