/* What each door leads to, and the handlers that only report or pass a call on. */
#include "broker/api/router.h"
#include "broker/metrics.h"
#include "broker/reload.h"
#include "broker/session/records.h"
#include "broker/session/scope.h"
#include "broker/session/storage.h"
#include "common/json.h"

static json_t *describe_rules(const struct rule_set *set)
{
    return json_pack("{s:o, s:o, s:o}", "allow",
                     set->allows_rest ? json_null() : scope_to_json(set), "ask",
                     scope_list_to_json(&set->items[VERDICT_ASK]), "deny",
                     scope_list_to_json(&set->items[VERDICT_DENY]));
}

static json_t *describe_grants(const struct agent *agent)
{
    json_t *list = mem_check(json_array());
    for (size_t i = 0; i < agent->credential_count; i++) {
        const struct credential *credential = agent->credentials[i];
        json_array_append_new(list, json_pack("{s:s, s:o, s:f}", "name", credential->name, "hosts",
                                              scope_to_json(&credential->hosts), "max_ttl",
                                              (double)credential->max_ttl / (double)CLOCK_SECOND));
    }
    return list;
}

static bool show_own_session(struct api_call *call)
{
    static const struct agent removed;
    const struct session *session = call->session;
    const struct agent *agent = session->agent ?: &removed;
    json_auto_t *settings = saved_settings(session);

    json_t *answer = json_pack(
        "{s:s, s:s, s:s?, s:o, s:o?, s:O, s:o, s:o, s:b}", "id", session->id, "agent",
        session->agent_name, "role", session->role_name, "rules", describe_rules(&agent->rules),
        "role_rules", session->role ? describe_rules(&session->role->rules) : NULL, "scopes",
        json_object_get(settings, "scopes"), "credentials", describe_grants(agent), "expires_at",
        json_time(session->expires_at), "paused", session->is_paused);
    return api_answer(call, 200, mem_check(answer));
}

static bool show_fault(struct api_call *call, const char *fault)
{
    if (fault)
        return API_FAIL(call, REFUSAL_UNAVAILABLE, "%s", fault);

    json_auto_t *failing = health_failing_credentials(call->broker, SECRET_STAGE_REFRESH);
    json_t *answer = json_pack("{s:s, s:O*}", "status", "ok", "failing_credentials",
                               json_array_size(failing) ? failing : NULL);
    return api_answer(call, 200, mem_check(answer));
}

/* The log's own reason names files, which only the operator may hear of. */
static bool show_health(struct api_call *call)
{
    return show_fault(call,
                      audit_failure(call->broker->audit) ?: health_why_unhealthy(call->broker));
}

static bool show_readiness(struct api_call *call)
{
    return show_fault(call, health_why_unready(call->broker));
}

static bool show_metrics(struct api_call *call)
{
    metrics_write(&call->answer, call->broker);
    call->content_type = METRICS_CONTENT_TYPE;
    return api_answer(call, 200, NULL);
}

static bool show_instance(struct api_call *call)
{
    const struct broker *broker = call->broker;
    json_t *answer = json_pack("{s:s, s:s, s:s?, s:s, s:s?, s:o, s:I}", "id",
                               broker->options.instance, "mode", broker->options.mode, "listen",
                               broker->shared_port.bound, "version", POSTERN_VERSION, "config",
                               broker->options.config, "started_at", json_time(broker->started_at),
                               "sessions", (json_int_t)broker->sessions.by_id.count);
    json_auto_t *unapplied = config_unapplied(broker);
    if (json_array_size(unapplied))
        json_object_set(answer, "unapplied", unapplied);
    return api_answer(call, 200, mem_check(answer));
}

static bool show_console(struct api_call *call)
{
    const struct broker *broker = call->broker;
    if (!broker->console_link)
        return API_FAIL(call, API_NOT_FOUND, "this instance has no console");
    json_t *answer =
        json_pack("{s:s, s:s}", "instance", broker->options.instance, "url", broker->console_link);
    return api_answer(call, 200, mem_check(answer));
}

static bool reload(struct api_call *call)
{
    REQUIRE(config_reload(call->broker, &call->err));
    json_auto_t *failing = health_failing_credentials(call->broker, SECRET_STAGE_FETCH);
    if (!json_array_size(failing))
        return api_answer(call, 204, NULL);
    return api_answer(call, 200, mem_check(json_pack("{s:O}", "failing_credentials", failing)));
}

/*
 * Records what the launcher of a run says, which is the three `keys` of the body. The launcher
 * starts the agent's command only once this has been answered.
 */
static bool record_for_run(struct api_call *call, const char *event, const char *const keys[3])
{
    struct broker *broker = call->broker;
    const struct session *session = run_session(broker);
    if (!session)
        return API_FAIL(call, API_CONFLICT, "only the session of a `postern run` has a sandbox");

    records_begin(broker->audit, event, session);
    for (size_t i = 0; i < 3; i++)
        audit_json(broker->audit, keys[i], json_object_get(call->body, keys[i]));
    audit_end(broker->audit);
    return api_commit(call) && api_answer(call, 204, NULL);
}

static bool record_sandbox(struct api_call *call)
{
    return record_for_run(call, "sandbox", (const char *[]){"backend", "requested", "applied"});
}

static bool record_verify(struct api_call *call)
{
    return record_for_run(call, "verify", (const char *[]){"backend", "result", "layers"});
}

#define REQUIRED true

const struct api_route api_agent_routes[] = {
    {"POST",
     "/v1/tokens",
     api_mint,
     {{"credential", API_TEXT, REQUIRED},
      {"scope", API_LIST},
      {"ttl", API_SECONDS},
      {"uses", API_COUNT}}},
    {"DELETE", "/v1/tokens/*", api_revoke},
    {"GET", "/v1/session", show_own_session},
    {"POST", "/v1/session/narrow", api_narrow_session, {{"scope", API_LIST, REQUIRED}}},
    {0},
};

const struct api_route api_admin_routes[] = {
    {"GET", "/healthz", show_health},
    {"GET", "/readyz", show_readiness},
    {"GET", "/metrics", show_metrics},
    {"GET", "/v1/instance", show_instance},
    {"POST", "/v1/reload", reload},
    {"GET", "/v1/console", show_console},
    {"POST",
     "/v1/sessions",
     api_new_session,
     {{"agent", API_TEXT, REQUIRED},
      {"ttl", API_SECONDS},
      {"scope", API_LIST},
      {"role", API_TEXT},
      {"principal", API_TEXT},
      {"listen", API_TEXT},
      {"from", API_TEXT},
      {"dir", API_TEXT},
      {"mount_at", API_TEXT}}},
    {"POST",
     "/v1/sandbox",
     record_sandbox,
     {{"requested", API_OBJECT, REQUIRED},
      {"applied", API_OBJECT, REQUIRED},
      {"backend", API_TEXT}}},
    {"POST",
     "/v1/verify",
     record_verify,
     {{"backend", API_TEXT, REQUIRED},
      {"result", API_TEXT, REQUIRED},
      {"layers", API_LIST, REQUIRED}}},
    {"GET", "/v1/sessions", api_list_sessions},
    {"GET", "/v1/sessions/*", api_show_session},
    {"DELETE", "/v1/sessions/*", api_end_session},
    {"POST", "/v1/sessions/*/renew", api_renew_session, {{"ttl", API_SECONDS}}},
    {"POST", "/v1/sessions/*/pause", api_pause_session, {{"freeze", API_FLAG}}},
    {"POST", "/v1/sessions/*/resume", api_resume_session},
    {"GET", "/v1/approvals", api_list_approvals},
    {"POST", "/v1/approvals/*/approve", api_approve, {{"session", API_FLAG}}},
    {"POST", "/v1/approvals/*/reject", api_reject},
    {"POST", "/v1/sessions/*/narrow", api_narrow_session, {{"scope", API_LIST, REQUIRED}}},
    {"DELETE", "/v1/tokens/*", api_revoke},
    {0},
};
