#include "broker/authz/authorize.h"

#include "broker/api/google_endpoint.h"
#include "broker/authz/gates.h"
#include "broker/authz/judge.h"
#include "broker/authz/slots.h"
#include "broker/broker.h"
#include "broker/metrics.h"
#include "broker/session/records.h"

bool authorize_caller(const struct request *request, struct decision *decision)
{
    if (request->session)
        return allowance_admit(request->session->allowance, request->time ?: clock_steady(),
                               decision);
    decision_refuse(decision, REFUSAL_SESSION_REQUIRED,
                    "no live session has these proxy credentials, from this address");
    return decision_hint(decision, "use the HTTPS_PROXY that `postern session new` prints");
}

static bool earns_records(struct broker *broker, const struct session *session,
                          enum refusal refusal)
{
    return session ? allowance_admit_refusal(session->allowance, clock_steady(), refusal)
                   : records_admit_stranger(&broker->strangers);
}

void authorize_refuse(struct broker *broker, uint64_t id, const struct request *request,
                      struct span host, struct decision *decision)
{
    struct message_report report = {
        .status = (uint16_t)refusal_info(decision->refusal)->status,
        .error = (uint8_t)decision->refusal,
    };
    char request_id[REQUEST_ID_SIZE];

    if (request->target.host.name[0])
        host = span_of(request->target.host.name);
    ledger_name_request(&broker->ledger, request_id);
    if (earns_records(broker, request->session, decision->refusal)) {
        records_request(broker->audit, request_id, request, host, decision);
        records_response(broker->audit, request_id, &report, 0);
    } else {
        metrics_count_request(decision->refusal);
        metrics_count_response(&report, 0);
    }
    decision_send(decision, &broker->proxy, MESSAGE_REFUSE, id, request_id);
}

static bool read_host(struct target *target, struct span host, struct error *err)
{
    if (!host_parse(&target->host, host, err)) {
        target->host.name[0] = '\0';
        return false;
    }
    return target->port || FAIL(err, "0 is not a port");
}

static bool check_form(const struct request *request, struct error *err)
{
    if (request->target.scheme >= SCHEME_COUNT)
        return FAIL(err, "the scheme is unknown");
    /* Nothing in a tunnel is read, so nothing there is a claim or a path. */
    if (request->target.scheme == SCHEME_TCP &&
        (request->slot_count || request->override_count || request->target.path.len))
        return FAIL(err, "a tunnel has only a host and a port");
    for (size_t i = 0; i < request->override_count; i++) {
        if (!request->overrides[i].len || !span_all(request->overrides[i], ascii_is_tchar))
            return FAIL(err, "a method-override header does not name one method");
    }
    return target_check(&request->target, err);
}

static bool read_request(struct broker *broker, const struct message_authorize *asked,
                         struct request *request, struct decision *decision)
{
    struct error err;
    *request = (struct request){
        .time = clock_steady(),
        .target = {asked->method, asked->scheme, .port = asked->port, .path = asked->path},
        .overrides = asked->overrides,
        .override_count = asked->override_count,
        .slots = asked->slots,
        .slot_count = asked->slot_count,
    };
    request->session = sessions_identify(&broker->sessions, &asked->caller, request->time);

    bool has_host = read_host(&request->target, asked->host, &err);
    bool is_admitted = authorize_caller(request, decision);
    /* It counts like any request, but keeps its refusal, by which the proxy ends a connection. */
    if (asked->problem) {
        decision_free(decision);
        return decision_refuse(decision, asked->problem, "%.*s", SPAN_ARGS(asked->problem_text));
    }
    REQUIRE(is_admitted);
    return (has_host && check_form(request, &err)) ||
           decision_refuse(decision, REFUSAL_BAD_REQUEST, "%s", err.text);
}

/* A token that stands in two places of one request is used once. */
static void spend_uses(const struct decision *decision)
{
    for (size_t i = 0; i < decision->use_count; i++) {
        size_t first = 0;
        while (decision->uses[first].token != decision->uses[i].token)
            first++;
        if (first == i && decision->uses[i].token)
            tokens_spend(decision->uses[i].token);
    }
}

void authorize_request(struct broker *broker, const struct message_authorize *asked)
{
    struct request request;
    AUTO_DECISION struct decision decision = {0};

    bool is_read = read_request(broker, asked, &request, &decision);
    if (is_read && google_door_answer(broker, asked->id, &request))
        return;
    bool is_allowed = is_read && judge_rules(&request, &decision) &&
                      claims_judge(broker, &request, &decision) &&
                      ledger_check_room(&broker->ledger, &request, &decision);
    if (!is_allowed) {
        authorize_refuse(broker, asked->id, &request, asked->host, &decision);
        return;
    }
    struct inflight *inflight = ledger_open(&broker->ledger, asked->id, &request, &decision);
    spend_uses(&decision);
    allowance_charge_response(request.session->allowance);
    gates_enter(broker, inflight, &decision);
}

/* Clients hide the body of a failed CONNECT, so on the usual ports a refusal comes from inside. */
static bool check_reach(const struct request *request, struct decision *decision)
{
    const struct target *target = &request->target;
    const struct agent *agent = request->session->agent;

    if (target->port == scheme_default_port(SCHEME_HTTPS) ||
        target->port == scheme_default_port(SCHEME_HTTP) ||
        strcmp(target->host.name, API_HOST) == 0 ||
        (agent && rule_set_reaches(&agent->rules, &target->host, target->port)))
        return true;

    host_format_authority(&decision->hint, &target->host, target->port);
    return decision_refuse(decision, REFUSAL_NOT_ALLOWED,
                           "no rule of agent %s allows port %u of %s", request->session->agent_name,
                           target->port, target->host.name);
}

static bool is_opaque(const struct request *request)
{
    const struct agent *agent = request->session->agent;
    struct target tunnel = request->target;
    tunnel.scheme = SCHEME_TCP;
    return agent && (rule_set_find(&agent->rules, VERDICT_ALLOW, &tunnel, UNLIMITED_BUDGET) ||
                     rule_set_find(&agent->rules, VERDICT_ASK, &tunnel, UNLIMITED_BUDGET));
}

static bool judge_connect(struct broker *broker, const struct message_open *asked,
                          struct request *request, struct buf *leaf, struct decision *decision)
{
    struct error err;
    bool has_host = read_host(&request->target, asked->host, &err);

    REQUIRE(authorize_caller(request, decision));
    if (!has_host)
        return decision_refuse(decision, REFUSAL_BAD_REQUEST, "%s", err.text);
    REQUIRE(check_reach(request, decision));
    if (!asked->wants_leaf || is_opaque(request))
        return true;
    REQUIRE(allowance_admit_leaf(request->session->allowance, request->time, decision));
    if (!ca_sign(broker->ca, buf_span(&broker->proxy.leaf_key), span_of(request->target.host.name),
                 clock_wall(), leaf, &err))
        return decision_refuse(decision, REFUSAL_UNAVAILABLE, "%s", err.text);
    return true;
}

void authorize_connect(struct broker *broker, const struct message_open *asked)
{
    int64_t now = clock_steady();
    struct request request = {
        .session = sessions_identify(&broker->sessions, &asked->caller, now),
        .time = now,
        .target = {SPAN("CONNECT"), SCHEME_HTTPS, .port = asked->port},
    };
    AUTO_DECISION struct decision decision = {0};
    AUTO_BUF struct buf leaf = {0};

    if (!judge_connect(broker, asked, &request, &leaf, &decision)) {
        authorize_refuse(broker, asked->id, &request, asked->host, &decision);
        return;
    }
    struct message_opened opened = {asked->id, request.session->number, is_opaque(&request),
                                    buf_span(&leaf)};
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_OPENED, .opened = opened});
}
