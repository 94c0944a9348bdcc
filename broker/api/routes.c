#include "broker/api/routes.h"

#include <errno.h>
#include <stdlib.h>

#include "broker/authz/approvals.h"
#include "broker/authz/quota.h"
#include "broker/session/mint.h"
#include "broker/session/scope.h"
#include "common/json.h"
#include "common/log.h"
#include "common/text.h"

#define DEFAULT_SESSION_TTL (CLOCK_SECOND * 60 * 60 * 8)

/* The body's `ttl` in milliseconds, or 0 if it has none. */
static int64_t ttl_of(const struct api_call *call)
{
    const json_t *ttl = json_object_get(call->body, "ttl");
    if (!ttl)
        return 0;
    double ms = json_number_value(ttl) * (double)CLOCK_SECOND;
    return ms > (double)SESSION_TTL_MAX ? SESSION_TTL_MAX + 1 : MAX((int64_t)ms, 1);
}

static enum session_actor actor_of(const struct api_call *call)
{
    return call->agent ? BY_AGENT : BY_OPERATOR;
}

/* Answers a change that has taken effect. The cause of a failure names the operator's files. */
static bool answer_change(struct api_call *call, bool is_saved, struct error *err)
{
    if (is_saved)
        return api_answer(call, 204, NULL);
    log_line("%s", err->text);
    if (call->agent)
        error_format(err, API_NOT_SAVED);
    return api_failed(call, REFUSAL_UNAVAILABLE);
}

/* Tokens */

/* An agent may mint for each request. With jansson here, `make bench` mints 7% fewer tokens. */
static void describe_minted(struct buf *json, const struct minting *minting)
{
    buf_add_text(json, "{\"id\":");
    text_add_json(json, span_of(minting->token->id));
    buf_add_text(json, ",\"token\":");
    text_add_json(json, buf_span(&minting->text));
    buf_add_text(json, ",\"expires_at\":\"");
    clock_format(json, minting->expires_at);
    buf_add_text(json, "\",\"scope\":");
    buf_add(json, buf_span(&minting->scope));
    buf_add_text(json, ",\"uses\":");
    if (minting->limits.uses)
        buf_add_number(json, minting->limits.uses);
    else
        buf_add_text(json, "null");
    buf_add_text(json, "}\n");
}

static bool mint(struct api_call *call, struct error *err)
{
    const json_t *rules = json_object_get(call->body, "scope");
    AUTO_MINTING struct minting minting = {
        .credential = json_text(call->body, "credential"),
        .limits.ttl = ttl_of(call),
        .limits.uses = (uint64_t)json_integer_value(json_object_get(call->body, "uses")),
        .budget = REQUEST_BUDGET,
    };
    TRY(!rules || (minting.limits.scope = scope_parse(rules, SCOPE_OF_ANYONE, err)));

    bool is_minted = mint_token(call->api->runtime, call->agent->session, &minting, err);
    quota_charge_budget(call->agent->quota, &minting.budget);
    if (!is_minted)
        return api_failed(call, minting.refusal);
    describe_minted(&call->answer, &minting);
    return api_answer(call, 201, NULL);
}

static bool revoke_token(struct api_call *call, struct error *err)
{
    struct token *token = token_find_by_id(sessions_token_index(call->api->sessions), call->id);
    if (!token || (call->agent && token->session != call->agent->session)) /* P4 */
        return API_FAIL(call, API_NOT_FOUND, err,
                        "there is no token with that id; give the \"id\" that minting returned");
    return answer_change(call, session_revoke(token, actor_of(call), err), err);
}

/* New sessions */

static json_t *add_sandbox(const struct api *api, json_t *description)
{
    json_object_set_new(description, "frozen", json_boolean(api->freeze && api->freeze->is_frozen));
    if (api->freeze && api->freeze->error)
        json_object_set_new(description, "freeze_error", json_string(api->freeze->error));
    if (api->launch)
        json_object_update(description, api->launch);
    return description;
}

static bool read_session_ttl(const struct api_call *call, int64_t *ttl, struct error *err)
{
    *ttl = ttl_of(call) ?: DEFAULT_SESSION_TTL;
    return *ttl <= SESSION_TTL_MAX || FAIL(err, "a session's ttl is at most ten years");
}

/* A path ends up in KEY=VALUE lines. */
static bool check_path(const json_t *body, const char *key, struct error *err)
{
    const char *path = json_text(body, key);
    return !path || (path[0] == '/' && span_all(span_of(path), ascii_is_not_control)) ||
           FAIL(err, "\"%s\" must be an absolute path with no control character", key);
}

static bool check_new_session(struct api_call *call, struct error *err)
{
    const struct api *api = call->api;
    const struct policy *policy = api->runtime->policy;
    const char *agent = json_text(call->body, "agent"), *role = json_text(call->body, "role");

    if (api->setup->is_sandboxed)
        return API_FAIL(call, API_CONFLICT, err, "a run has one session only; use `postern serve`");
    if (api->is_draining)
        return API_FAIL(call, REFUSAL_UNAVAILABLE, err, API_DRAINING "; ask again when it is back");
    if (!policy_agent(policy, span_of(agent)))
        return FAIL(err, "the policy has no agent %.128s; add it under `agents` and reload", agent);
    if (role && !policy_role(policy, span_of(role)))
        return FAIL(err, "the policy has no role %.128s; add it under `roles` and reload", role);
    TRY(check_path(call->body, "dir", err) && check_path(call->body, "mount_at", err));
    if (call->store_failure)
        return API_FAIL(call, REFUSAL_UNAVAILABLE, err, "%s", call->store_failure->text);
    if (sessions_count(api->sessions) >= policy->limits.items[LIMIT_SESSIONS])
        return API_FAIL(call, API_CONFLICT, err,
                        "there are as many sessions as limits.sessions allows; end some first");
    return true;
}

static bool set_limits(const struct api_call *call, struct session *session, struct error *err)
{
    int64_t ttl;
    TRY(read_session_ttl(call, &ttl, err));
    session_set_expiry(session, session->created_at + ttl);

    const json_t *rules = json_object_get(call->body, "scope");
    struct rule_set *scope = rules ? scope_parse(rules, SCOPE_OF_OPERATOR, err) : NULL;
    return !rules || (scope && session_add_scope(session, scope, err));
}

static bool open_endpoints(struct api_call *call, struct session *session, struct error *err)
{
    const char *listen = json_text(call->body, "listen"), *dir = json_text(call->body, "dir");

    if (listen && !port_open(&session->port, listen, err))
        return api_failed(call, errno == EINVAL ? REFUSAL_BAD_REQUEST : API_CONFLICT);
    if (!session_open_dir(call->api->setup, session, dir, err))
        return api_failed(call, dir ? REFUSAL_BAD_REQUEST : REFUSAL_UNAVAILABLE);
    if (session_dir_is_shared(session))
        return API_FAIL(call, API_CONFLICT, err,
                        "another session is using %s; give each its own directory",
                        session->dir.path);
    return true;
}

static bool new_session(struct api_call *call, struct error *err)
{
    TRY(check_new_session(call, err));
    AUTO_SESSION struct session *session = session_new(call->api->sessions, call->body, err);
    TRY(session && set_limits(call, session, err) && open_endpoints(call, session, err));

    json_t *description = session_start(call->api->setup, &session, err);
    return description ? api_answer(call, 201, add_sandbox(call->api, description))
                       : api_failed(call, REFUSAL_UNAVAILABLE);
}

/* Live sessions */

/* P4: an agent's call is always about its own session. */
static struct session *find_session(struct api_call *call, struct error *err)
{
    struct session *session =
        call->agent ? call->agent->session : sessions_find(call->api->sessions, call->id);
    if (!session)
        API_FAIL(call, API_NOT_FOUND, err,
                 "there is no session %.*s; `postern session list` shows all",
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

static bool list_sessions(struct api_call *call, struct error *err)
{
    (void)err;
    const struct sessions *sessions = call->api->sessions;
    AUTO_FREE struct session **live = mem_array(sessions_count(sessions), sizeof(void *));
    struct table_cursor cursor = {0};
    size_t count = 0;

    for (struct session *session; (session = sessions_next(sessions, &cursor));) {
        if (sessions_find(sessions, span_of(session->id)))
            live[count++] = session;
    }
    qsort(live, count, sizeof(void *), compare_age);

    json_t *list = mem_check(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, add_sandbox(call->api, session_describe(live[i])));
    return api_answer(call, 200, list);
}

static bool show_session(struct api_call *call, struct error *err)
{
    const struct session *session = find_session(call, err);
    return session && api_answer(call, 200, add_sandbox(call->api, session_describe(session)));
}

static json_t *describe_rules(const struct rule_set *set)
{
    return json_pack("{s:o, s:o, s:o}", "allow",
                     set->allows_rest ? json_null() : scope_to_json(set), "ask",
                     scope_list_to_json(&set->items[VERDICT_ASK]), "deny",
                     scope_list_to_json(&set->items[VERDICT_DENY]));
}

static json_t *describe_credentials(const struct agent *agent)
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

static bool show_own_session(struct api_call *call, struct error *err)
{
    (void)err;
    static const struct agent removed;
    const struct session *session = call->agent->session;
    const struct agent *agent = session->agent ?: &removed;
    json_auto_t *description = session_describe(session);

    json_t *answer = json_pack(
        "{s:s, s:s, s:s?, s:o, s:o?, s:O, s:o, s:o, s:b}", "id", session->id, "agent",
        session->agent_name, "role", session->role_name, "rules", describe_rules(&agent->rules),
        "role_rules", session->role ? describe_rules(&session->role->rules) : NULL, "scopes",
        json_object_get(description, "scopes"), "credentials", describe_credentials(agent),
        "expires_at", json_time(session->expires_at), "paused", session->is_paused);
    json_object_set(mem_check(answer), "grants", json_object_get(description, "grants"));
    json_object_set_new(answer, "unlisted", json_string(agent->rules.asks_rest ? "ask" : "deny"));
    return api_answer(call, 200, answer);
}

static bool renew_session(struct api_call *call, struct error *err)
{
    struct session *session = find_session(call, err);
    int64_t ttl;
    TRY(session && read_session_ttl(call, &ttl, err));
    if (!session_renew(session, ttl, err))
        return api_failed(call, REFUSAL_UNAVAILABLE);
    return api_answer(call, 200, add_sandbox(call->api, session_describe(session)));
}

static bool narrow_session(struct api_call *call, struct error *err)
{
    struct session *session = find_session(call, err);
    TRY(session);
    AUTO_SCOPE struct rule_set *scope =
        scope_parse(json_object_get(call->body, "scope"), SCOPE_OF_ANYONE, err);
    TRY(scope);
    if (!session_has_room_for(session, scope, err))
        return api_failed(call, API_CONFLICT);
    return answer_change(call, session_narrow(session, TAKE(scope), actor_of(call), err), err);
}

static bool pause_session(struct api_call *call, struct error *err)
{
    struct sandbox_freeze *freeze = call->api->freeze;
    struct session *session = find_session(call, err);
    TRY(session);
    if (json_is_true(json_object_get(call->body, "freeze"))) {
        if (!freeze)
            return API_FAIL(call, API_CONFLICT, err,
                            "only a session of `postern run` has a sandbox to freeze; pause this "
                            "one without --freeze");
        freeze->is_wanted = true;
        mem_free(TAKE(freeze->error));
    }
    return answer_change(call, session_pause(session, err), err);
}

static bool resume_session(struct api_call *call, struct error *err)
{
    struct session *session = find_session(call, err);
    TRY(session);
    bool is_saved = session_resume(session, err);
    if (session->is_paused)
        return api_failed(call, REFUSAL_UNAVAILABLE);
    if (call->api->freeze)
        call->api->freeze->is_wanted = false;
    return answer_change(call, is_saved, err);
}

static bool end_session(struct api_call *call, struct error *err)
{
    struct session *session = find_session(call, err);
    return session && answer_change(call, session_end(session, "ended", err), err);
}

/* Grants */

static bool add_grant(struct api_call *call, struct error *err)
{
    struct session *session = find_session(call, err);
    TRY(session);
    const json_t *texts = json_object_get(call->body, "rules");
    if (!json_array_size(texts) || json_array_size(texts) > SCOPE_RULES_MAX)
        return FAIL(err, "a grant has 1 to %d rules", SCOPE_RULES_MAX);
    if (ttl_of(call) > SESSION_TTL_MAX)
        return FAIL(err, "a grant's ttl is at most ten years");

    AUTO_GRANT struct session_grant *grant = grant_new(NULL, GRANT_ALLOW, NEW(struct rule_set));
    for (size_t i = 0; i < json_array_size(texts); i++) {
        struct span text = span_of(json_string_value(json_array_get(texts, i)));
        const struct rule *rule = rule_set_add(grant->rules, VERDICT_ALLOW, text, err);
        TRY(rule);
        if (!session_check_grant(session, rule, err))
            return api_failed(call, API_CONFLICT);
    }
    if (!grants_have_room_for(&session->grants, grant, err))
        return api_failed(call, API_CONFLICT);
    if (ttl_of(call))
        grant_set_expiry(grant, grant->created_at + ttl_of(call));

    json_auto_t *description = grant_describe(grant);
    return session_grant(session, &grant, err) ? api_answer(call, 201, TAKE(description))
                                               : api_failed(call, REFUSAL_UNAVAILABLE);
}

static bool withdraw_grant(struct api_call *call, struct error *err)
{
    struct session *session = find_session(call, err);
    TRY(session);
    struct session_grant *grant = grants_find(&session->grants, call->inner_id);
    if (!grant)
        return API_FAIL(call, API_NOT_FOUND, err,
                        "the session has no grant %.*s; `postern allow --list` shows all",
                        SPAN_ARGS(span_head(call->inner_id, 64)));
    return answer_change(call, session_withdraw(session, grant, err), err);
}

/* Approvals */

static struct approval *find_approval(struct api_call *call, struct error *err)
{
    struct approval *approval = approvals_find(authz_approvals(call->api->authz), call->id);
    if (!approval)
        API_FAIL(call, API_NOT_FOUND, err, "no request %.*s waits; `postern approvals` shows all",
                 SPAN_ARGS(span_head(call->id, 64)));
    return approval;
}

static bool list_approvals(struct api_call *call, struct error *err)
{
    (void)err;
    return api_answer(call, 200, approvals_list(authz_approvals(call->api->authz)));
}

static bool approve(struct api_call *call, struct error *err)
{
    struct approval *approval = find_approval(call, err);
    TRY(approval);
    if (!approval_approve(approval, json_is_true(json_object_get(call->body, "session")), err))
        return api_failed(call, REFUSAL_UNAVAILABLE);
    return api_answer(call, 204, NULL);
}

static bool reject(struct api_call *call, struct error *err)
{
    struct approval *approval = find_approval(call, err);
    TRY(approval);
    approval_reject(approval);
    return api_answer(call, 204, NULL);
}

/* P4: an agent can only mint within its grants, look at its own rights, and give rights up. */
const struct api_route api_agent_routes[] = {
    {"POST",
     "/v1/tokens",
     mint,
     {{"credential", API_TEXT, API_REQUIRED},
      {"scope", API_LIST},
      {"ttl", API_SECONDS},
      {"uses", API_COUNT}}},
    {"DELETE", "/v1/tokens/*", revoke_token},
    {"GET", "/v1/session", show_own_session},
    {"POST", "/v1/session/narrow", narrow_session, {{"scope", API_LIST, API_REQUIRED}}},
    {0},
};

const struct api_route api_admin_routes[] = {
    {"POST",
     "/v1/sessions",
     new_session,
     {{"agent", API_TEXT, API_REQUIRED},
      {"ttl", API_SECONDS},
      {"scope", API_LIST},
      {"role", API_TEXT},
      {"principal", API_TEXT},
      {"listen", API_TEXT},
      {"from", API_TEXT},
      {"dir", API_TEXT},
      {"mount_at", API_TEXT}}},
    {"GET", "/v1/sessions", list_sessions},
    {"GET", "/v1/sessions/*", show_session},
    {"DELETE", "/v1/sessions/*", end_session},
    {"POST", "/v1/sessions/*/renew", renew_session, {{"ttl", API_SECONDS}}},
    {"POST", "/v1/sessions/*/narrow", narrow_session, {{"scope", API_LIST, API_REQUIRED}}},
    {"POST", "/v1/sessions/*/pause", pause_session, {{"freeze", API_FLAG}}},
    {"POST", "/v1/sessions/*/resume", resume_session},
    {"POST",
     "/v1/sessions/*/grants",
     add_grant,
     {{"rules", API_LIST, API_REQUIRED}, {"ttl", API_SECONDS}}},
    {"DELETE", "/v1/sessions/*/grants/*", withdraw_grant},
    {"DELETE", "/v1/tokens/*", revoke_token},
    {"GET", "/v1/approvals", list_approvals},
    {"POST", "/v1/approvals/*/approve", approve, {{"session", API_FLAG}}},
    {"POST", "/v1/approvals/*/reject", reject},
    {0},
};

void api_call_admin(struct api_call *call, struct span method, struct span path, struct span body)
{
    const struct api_route *tables[] = {api_admin_routes, call->api->instance_routes, NULL};
    struct error in_the_answer;
    api_route(call, tables, method, path, body, &in_the_answer);
}
