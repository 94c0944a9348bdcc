/* POST /v1/sessions. A session that cannot be made whole, saved and recorded leaves nothing behind.
 */
#include <errno.h>

#include "broker/api/router.h"
#include "broker/session/exports.h"
#include "broker/session/records.h"
#include "broker/session/scope.h"
#include "broker/session/storage.h"
#include "common/json.h"
#include "common/log.h"
#include "common/random.h"

/* A path ends up in KEY=VALUE lines. */
static bool check_path(const json_t *body, const char *key, struct error *err)
{
    const char *path = json_text(body, key);
    return !path || (path[0] == '/' && span_all(span_of(path), ascii_is_not_control)) ||
           FAIL(err, "\"%s\" must be an absolute path with no control character", key);
}

static bool check_terms(struct api_call *call, const struct session_terms *terms)
{
    const struct policy *policy = call->broker->policy;

    if (call->broker->options.run)
        return API_FAIL(call, API_CONFLICT, "a run has one session only; use `postern serve`");
    if (call->broker->drain.stage != DRAIN_NONE)
        return API_FAIL(call, REFUSAL_UNAVAILABLE, DRAIN_NOTICE "; ask again when it is back");
    if (!policy_agent(policy, span_of(terms->agent)))
        return FAIL(&call->err, "the policy has no agent %.128s; add it under `agents` and reload",
                    terms->agent);
    if (terms->role && !policy_role(policy, span_of(terms->role)))
        return FAIL(&call->err, "the policy has no role %.128s; add it under `roles` and reload",
                    terms->role);
    REQUIRE(check_path(call->body, "dir", &call->err) &&
            check_path(call->body, "mount_at", &call->err));
    if (call->store_failure)
        return API_FAIL(call, REFUSAL_UNAVAILABLE, "%s", call->store_failure->text);
    if (call->broker->sessions.by_id.count >= policy->limits.items[LIMIT_SESSIONS])
        return API_FAIL(call, API_CONFLICT,
                        "there are as many sessions as limits.sessions allows; end some first");
    return true;
}

static bool set_limits(struct api_call *call, struct session *session)
{
    int64_t ttl;
    REQUIRE(api_session_ttl(call, &ttl));
    session->created_at = clock_wall();
    session_set_expiry(session, session->created_at + ttl);

    const json_t *rules = json_object_get(call->body, "scope");
    struct rule_set *scope = rules ? scope_parse_typed(rules, &call->err) : NULL;
    return !rules || (scope && session_add_scope(session, scope, &call->err));
}

static bool open_doors(struct api_call *call, struct session *session)
{
    const char *listen = json_text(call->body, "listen");
    const char *dir = json_text(call->body, "dir");

    if (listen && !port_open(&session->port, listen, &call->err))
        return api_failed(call, errno == EINVAL ? REFUSAL_BAD_REQUEST : API_CONFLICT);
    if (!session_open_directory(session, dir, &call->err))
        return api_failed(call, dir ? REFUSAL_BAD_REQUEST : REFUSAL_UNAVAILABLE);
    if (session_directory_is_taken(session))
        return API_FAIL(call, API_CONFLICT,
                        "another session is using %s; give each its own directory",
                        session->directory.path);
    return true;
}

/* Sets the password, whose only copy is in the URL that this returns. */
static char *make_proxy_url(struct session *session)
{
    char password[SESSION_PASSWORD_LENGTH + 1];
    random_text(password, SESSION_PASSWORD_LENGTH);
    AUTO_FREE char *pair = mem_format("%s:%s", session->id, password);
    explicit_bzero(password, sizeof password);

    session->password = digest_of(span_of(pair));
    if (session->port.for_client)
        return mem_format("http://%s", session->port.for_client);
    return mem_format("http://%s@%s", pair, session->broker->shared_port.for_client);
}

static bool establish(struct api_call *call, struct session *session, const json_t *answer)
{
    if (!session_fill_directory(session, &call->err) || !saved_write(session, &call->err))
        return api_failed(call, REFUSAL_UNAVAILABLE);

    records_new_session(session, answer);
    return api_commit(call);
}

bool api_new_session(struct api_call *call)
{
    struct session_terms terms = session_terms_of(call->body);
    REQUIRE(check_terms(call, &terms));
    AUTO_SESSION struct session *session = session_new(call->broker, &terms, &call->err);
    REQUIRE(session && set_limits(call, session) && open_doors(call, session));

    json_auto_t *answer = api_describe_session(session);
    AUTO_FREE char *proxy = make_proxy_url(session);
    env_describe(answer, session, proxy);

    if (!establish(call, session, answer)) {
        struct error err;
        session_clear_directory(session);
        if (!saved_remove(session, &err))
            log_line("%s", err.text);
        return false;
    }
    sessions_add(TAKE(session));
    return api_answer(call, 201, TAKE(answer));
}
