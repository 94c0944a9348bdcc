#include "broker/api/google_endpoint.h"

#include "broker/api/router.h"
#include "broker/authz/authorize.h"
#include "broker/session/records.h"
#include "common/json.h"
#include "policy/google_token.h"

#define TOKEN_TTL_MAX (CLOCK_SECOND * 60 * 60)

static void record(struct broker *broker, const struct request *request, size_t size)
{
    char id[REQUEST_ID_SIZE];
    ledger_name_request(&broker->ledger, id);
    records_request(broker->audit, id, request, span_of(request->target.host.name),
                    &(struct decision){0});
    records_response(broker->audit, id,
                     &(struct message_report){.status = 200, .bytes_received = size},
                     clock_steady() - request->time);
}

static void reply(struct broker *broker, uint64_t id, const struct request *request,
                  struct span minted, json_int_t seconds)
{
    struct error unused;
    AUTO_BUF struct buf body = {0};
    json_auto_t *fields = mem_check(json_read(minted, &unused));
    json_auto_t *answer =
        mem_check(json_pack("{s:s, s:s, s:I}", "access_token", json_text(fields, "token"),
                            "token_type", "Bearer", "expires_in", seconds));
    json_add_line(&body, answer);
    record(broker, request, buf_len(&body));
    proxy_link_send(&broker->proxy,
                    &(struct message){MESSAGE_REPLY, .reply = {id, 200, buf_span(&body)}});
}

bool google_door_answer(struct broker *broker, uint64_t id, const struct request *request)
{
    const struct credential *credential =
        google_token_credential(request->session->agent, &request->target);
    AUTO_DECISION struct decision decision = {0};
    REQUIRE(credential);
    if (!judge_google_token(request, credential, &decision)) {
        authorize_refuse(broker, id, request, SPAN(""), &decision);
        return true;
    }

    json_int_t seconds = MIN(credential->max_ttl, TOKEN_TTL_MAX) / CLOCK_SECOND;
    json_auto_t *terms =
        mem_check(json_pack("{s:s, s:I}", "credential", credential->name, "ttl", seconds));
    AUTO_BUF struct buf body = {0};
    AUTO_CALL struct api_call call = {broker, request->session};
    json_add_line(&body, terms);
    api_route(&call, api_agent_routes, SPAN("POST"), SPAN("/v1/tokens"), buf_span(&body));

    if (call.failure) {
        decision_refuse(&decision, call.failure, "%s", call.err.text);
        authorize_refuse(broker, id, request, SPAN(""), &decision);
    } else {
        reply(broker, id, request, buf_span(&call.answer), seconds);
    }
    return true;
}
