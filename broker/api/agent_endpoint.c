#include "broker/api/agent_endpoint.h"

#include "broker/api/routes.h"
#include "broker/authz/judge.h"
#include "broker/authz/quota.h"
#include "broker/session/mint.h"
#include "common/json.h"
#include "policy/google_token.h"

/* An agent pays in matching steps for the body of a call: its JSON, and any rules in it. */
#define FREE_BODY_SIZE ((size_t)256)
#define STEPS_PER_BODY_BYTE 12
#define ANSWER_MAX (MESSAGE_MAX / 2)

#define GOOGLE_TOKEN_TTL_MAX (CLOCK_SECOND * 60 * 60)

static void send_reply(const struct api *api, struct message_reply reply)
{
    proxy_link_send(api->runtime->proxy, &(struct message){MESSAGE_REPLY, .reply = reply});
}

/* A 204 that waits until the change is saved. */
struct pending_reply {
    struct api *api;
    uint64_t proxy_generation, id;
};

static void on_saved(void *context, bool is_durable)
{
    AUTO_FREE struct pending_reply *pending = context;
    struct proxy_link *proxy = pending->api->runtime->proxy;
    AUTO_DECISION struct decision decision = DECISION_INIT;
    char request_id[REQUEST_ID_SIZE];

    if (pending->proxy_generation != proxy_link_generation(proxy))
        return;
    if (is_durable) {
        send_reply(pending->api, (struct message_reply){pending->id, 204});
        return;
    }
    request_log_new_id(authz_log(pending->api->authz), request_id);
    decision_refuse(&decision, REFUSAL_UNAVAILABLE, API_NOT_SAVED);
    decision_send(&decision, proxy, MESSAGE_REFUSE, pending->id, request_id);
}

/* Sends the answer, unless the call fails with a refusal's code. */
static bool run_call(struct api *api, const struct access_request *request,
                     const struct message_call *asked, struct decision *decision)
{
    static const struct api_route *const tables[] = {api_agent_routes, NULL};
    AUTO_CALL struct api_call call = {api, request};
    struct error err;

    quota_charge_steps(request->quota,
                       STEPS_PER_BODY_BYTE * span_skip(asked->body, FREE_BODY_SIZE).len);
    if (!api_route(&call, tables, asked->method, asked->path, asked->body, &err) &&
        call.failure < REFUSAL_COUNT)
        return decision_refuse(decision, call.failure, "%s", err.text);
    if (buf_len(&call.answer) > ANSWER_MAX)
        return decision_refuse(decision, REFUSAL_UNAVAILABLE, "the answer would be over %zu bytes",
                               ANSWER_MAX);
    if (call.status != 204) {
        send_reply(api, (struct message_reply){asked->id, (uint16_t)call.status,
                                               buf_span(&call.answer), buf_span(&call.allow)});
        return true;
    }
    /* A narrowing or a revocation. One that repeats an earlier one waits for that one's save. */
    struct pending_reply *pending = NEW(struct pending_reply);
    *pending = (struct pending_reply){api, proxy_link_generation(api->runtime->proxy), asked->id};
    session_await_saved(request->session, on_saved, pending);
    return true;
}

void agent_endpoint_answer(struct api *api, const struct message_call *asked)
{
    struct access_request request = {
        .target = {asked->method, SCHEME_HTTP, {API_HOST}, .port = 80, .path = asked->path}};
    AUTO_DECISION struct decision decision = DECISION_INIT;

    if (!authz_identify(api->authz, &asked->caller, &request, &decision) ||
        !run_call(api, &request, asked, &decision))
        authz_refuse(api->authz, asked->id, &request, &decision);
}

static bool mint_for_google(struct api *api, const struct access_request *request,
                            const struct credential *credential, struct buf *body,
                            struct decision *decision)
{
    int64_t seconds = MIN(credential->max_ttl, GOOGLE_TOKEN_TTL_MAX) / CLOCK_SECOND;
    AUTO_MINTING struct minting minting = {credential->name, {.ttl = seconds * CLOCK_SECOND}};
    struct rule_chain chain;
    struct error err;

    REQUIRE(judge_session(request, decision));
    judge_list_sets(request, &chain);
    REQUIRE(judge_accept(request, &chain,
                         google_token_judge(chain.sets, chain.length, &request->target, credential,
                                            &decision->budget),
                         decision));
    if (!mint_token(api->runtime, request->session, &minting, &err))
        return decision_refuse(decision, minting.refusal, "%s", err.text);

    json_auto_t *answer =
        mem_check(json_pack("{s:s, s:s, s:I}", "access_token", buf_text(&minting.text),
                            "token_type", "Bearer", "expires_in", (json_int_t)seconds));
    json_add_line(body, answer);
    return true;
}

bool agent_endpoint_answer_google(struct api *api, uint64_t id,
                                  const struct access_request *request)
{
    const struct credential *credential = google_token_credential(request->agent, &request->target);
    REQUIRE(credential);

    AUTO_DECISION struct decision decision = DECISION_INIT;
    AUTO_BUF struct buf body = {0};
    bool is_minted = mint_for_google(api, request, credential, &body, &decision);
    quota_charge_budget(request->quota, &decision.budget);
    if (!is_minted) {
        authz_refuse(api->authz, id, request, &decision);
        return true;
    }

    struct request_log *log = authz_log(api->authz);
    char request_id[REQUEST_ID_SIZE];
    request_log_new_id(log, request_id);
    request_log_decision(log, request_id, request, &DECISION_INIT);
    request_log_response(log, request_id,
                         &(struct message_report){.status = 200, .bytes_received = buf_len(&body)},
                         clock_steady() - request->time);
    send_reply(api, (struct message_reply){id, 200, buf_span(&body)});
    return true;
}
