#include "broker/request/lease.h"

#include "broker/broker.h"
#include "broker/inquiry/inquiry.h"
#include "broker/kinds/aws.h"
#include "broker/records.h"
#include "broker/request/gates.h"
#include "broker/request/judge.h"
#include "broker/request/premises.h"
#include "broker/session/guarded.h"
#include "common/encode.h"

struct injection {
    struct swap swaps[MESSAGE_SWAPS_MAX];
    struct addition additions[MESSAGE_SWAPS_MAX];
    struct url_token url_tokens[MESSAGE_SWAPS_MAX];
    struct buf values[MESSAGE_SWAPS_MAX];
    char signing_key[AWS_KEY_SIZE];
};

/*
 * A server may hand back a URL with the key in it, as for the second step of an upload. Without a
 * placeholder to put there, the request's own token serves.
 */
static void offer_url_token(struct message_lease *lease, const struct session *session,
                            const struct use *use)
{
    const char *placeholder = tokens_placeholder_text(&session->wallet, use->holding);
    struct span token = placeholder ? span_of(placeholder) : use->claim.token;
    if (token.len && use->holding->secret.number)
        lease->url_tokens[lease->url_token_count++] =
            (struct url_token){use->holding->secret.number, token};
}

static void inject(struct message_lease *lease, struct injection *room,
                   const struct passage *passage, const struct use *use)
{
    struct span secret = span_of(use->holding->secret.text);
    if (use->holding->credential->recipe.kind == RECIPE_AWS) {
        /* A reload can make a credential one of AWS while its request waits. */
        if (passage->signing_scope)
            lease->signing =
                aws_signing(use->holding, span_of(passage->signing_scope), room->signing_key);
        return;
    }
    if (use->token) {
        room->swaps[lease->swap_count++] =
            (struct swap){use->claim.kind, use->claim.name, use->claim.token, secret};
        return;
    }
    const struct added_header *add = &use->holding->credential->add;
    struct buf *value = &room->values[lease->addition_count];
    *value = (struct buf){0};
    buf_add_text(value, add->before);
    buf_add(value, secret);
    buf_add_text(value, add->after);
    room->additions[lease->addition_count++] =
        (struct addition){span_of(add->name), buf_span(value)};
}

/* An answer that a company's proxy makes itself, as to plain HTTP, could quote its password. */
static void go_via(struct broker *broker, struct session *session, const struct target *target,
                   struct message_lease *lease, struct buf *authorization)
{
    const struct via *via = &broker->policy->network.via;
    lease->dial_host = span_of(via->host.name);
    lease->via_port = via->port;
    if (!via->user)
        return;

    struct holding *holding = keyring_holding(&broker->keyring, VIA_CREDENTIAL);
    AUTO_FREE char *login = mem_format("%s:%s", via->user, holding->secret.text);
    keyring_use(&session->used, holding);
    buf_add_text(authorization, "Basic ");
    base64_encode(authorization, span_of(login));
    lease->via_authorization = buf_span(authorization);
    lease->scrub |= target->scheme == SCHEME_HTTP;
}

void lease_grant(struct broker *broker, struct passage *passage)
{
    /* Another session's request may have spent the steps since this one was judged. */
    judge_begin(1);

    struct session *session = passage->request.session;
    const struct target *target = &passage->request.target;
    const struct pin *pin = policy_pin(broker->policy, &target->host, target->port);
    struct injection room;
    AUTO_BUF struct buf via_authorization = {0};
    struct message_lease lease = {
        .id = passage->id,
        .session = session->number,
        .request_id = span_of(passage->request_id),
        .dial_host = span_of(pin ? pin->host.name : NULL),
        .dial_port = pin && pin->port ? pin->port : target->port,
        .any_address = policy_lifts_guard(broker->policy, session->agent, target),
        .scrub = target->scheme != SCHEME_TCP &&
                 guarded_visit(session, &target->host, passage->is_guarded),
        .drop_cookies = passage->is_guarded && !passage->allows_foreign,
        .swaps = room.swaps,
        .additions = room.additions,
        .url_tokens = room.url_tokens,
    };

    inquiry_order(passage, &lease);
    if (!pin && via_carries(&broker->policy->network.via, &target->host))
        go_via(broker, session, target, &lease, &via_authorization);
    for (size_t i = 0; i < passage->use_count; i++) {
        keyring_use(&session->used, passage->uses[i].holding);
        passage->uses[i].version = passage->uses[i].holding->version;
        inject(&lease, &room, passage, &passage->uses[i]);
        offer_url_token(&lease, session, &passage->uses[i]);
    }
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_LEASE, .lease = lease});
    explicit_bzero(room.signing_key, sizeof room.signing_key);
    for (size_t i = 0; i < lease.addition_count; i++)
        buf_free(&room.values[i]);
}

static void refuse_unrecorded(struct ruling *ruling)
{
    ruling_refuse(ruling, REFUSAL_UNAVAILABLE,
                  "the audit log cannot be written, and no request leaves unrecorded");
    ruling_hint(ruling, "Postern's own output tells the operator why");
}

void lease_withhold(struct broker *broker, struct passage *passage)
{
    AUTO_RULING struct ruling ruling = {0};
    refuse_unrecorded(&ruling);
    ruling_send(&ruling, &broker->proxy, MESSAGE_REFUSE, passage->id, passage->request_id);
    ledger_close(&broker->ledger, passage);
}

static void abort_passage(struct broker *broker, struct passage *passage, struct ruling *ruling)
{
    if (passage->state == PASSAGE_HELD) {
        ruling->culprit = (struct use){0};
        gates_refuse(broker, passage, ruling);
        return;
    }
    ruling_send(ruling, &broker->proxy, MESSAGE_ABORT, passage->id, passage->request_id);
    inquiry_withdraw(passage);
    ledger_abort(passage, ruling->refusal);
}

/* A response that is not being scrubbed must not go on once a secret can be sent to its host. */
static bool check_guard(const struct policy *policy, const struct passage *passage,
                        struct ruling *ruling)
{
    const struct target *target = &passage->request.target;
    struct host_cursor cursor = host_cursor_at(&target->host);
    if (passage->is_guarded || target->scheme == SCHEME_TCP ||
        !policy_next_credential(policy, &target->host, &cursor))
        return true;
    return ruling_refuse(ruling, REFUSAL_UNAVAILABLE,
                         "the policy has just given %s a credential; send the request again",
                         target->host.name);
}

void lease_refuse_held(struct broker *broker, struct session *session)
{
    struct passage *next;
    for (struct passage *passage = LIST_FIRST(&session->passages.list); passage; passage = next) {
        AUTO_RULING struct ruling ruling = {0};
        next = LIST_NEXT(passage, in_session);
        if (passage->state != PASSAGE_HELD || premises_hold(broker->policy, passage))
            continue;
        ruling_refuse(&ruling, REFUSAL_UNAVAILABLE,
                      "a reload changed how this request is judged while it waited; send it again");
        gates_refuse(broker, passage, &ruling);
    }
}

static bool carries(const struct passage *passage, const struct token *token)
{
    for (size_t i = 0; i < passage->use_count; i++) {
        if (passage->uses[i].token == token)
            return true;
    }
    return false;
}

void lease_abort_carriers(struct broker *broker, struct session *session, struct token *token)
{
    AUTO_RULING struct ruling ruling = {0};
    struct passage *next;

    ruling_refuse(&ruling, REFUSAL_TOKEN_INVALID, "the token has been revoked");
    tokens_hold(token);
    for (struct passage *passage = LIST_FIRST(&session->passages.list); passage; passage = next) {
        next = LIST_NEXT(passage, in_session);
        if (carries(passage, token))
            abort_passage(broker, passage, &ruling);
    }
    tokens_release(token);
}

void lease_review(struct broker *broker, struct session *session)
{
    struct passage *next;
    judge_begin(session->passages.count);
    for (struct passage *passage = LIST_FIRST(&session->passages.list); passage; passage = next) {
        AUTO_RULING struct ruling ruling = {0};
        next = LIST_NEXT(passage, in_session);
        if (!judge_again(broker->policy, passage, &ruling) ||
            !check_guard(broker->policy, passage, &ruling) || !inquiry_review(passage, &ruling))
            abort_passage(broker, passage, &ruling);
    }
}

void lease_abort_all(struct broker *broker, struct session *session, enum refusal refusal,
                     const char *why)
{
    AUTO_RULING struct ruling ruling = {0};
    ruling_refuse(&ruling, refusal, "%s", why);
    while (!LIST_EMPTY(&session->passages.list))
        abort_passage(broker, LIST_FIRST(&session->passages.list), &ruling);
}

void lease_reject(struct broker *broker, uint64_t id)
{
    const struct passage *passage = ledger_find(&broker->ledger, id);
    for (size_t i = 0; passage && passage->state == PASSAGE_LEASED && i < passage->use_count; i++)
        holding_reject(passage->uses[i].holding, passage->uses[i].version);
}

void lease_resend(struct broker *broker, uint64_t id)
{
    /* One that is no longer leased has been sent an ABORT. */
    struct passage *passage = ledger_find(&broker->ledger, id);
    if (!passage || passage->state != PASSAGE_LEASED)
        return;

    const struct request *request = &passage->request;
    AUTO_RULING struct ruling ruling = {0};
    if (allowance_check_log(request->session->allowance, clock_steady(), &ruling)) {
        records_begin(broker->audit, "resend", request->session);
        audit_text(broker->audit, "request_id", passage->request_id);
        records_add_target(broker->audit, request, span_of(request->target.host.name));
        audit_end(broker->audit);
        if (!broker_settle(broker)) /* P6 */
            refuse_unrecorded(&ruling);
    }
    if (ruling.refusal)
        abort_passage(broker, passage, &ruling);
    else
        proxy_link_send(&broker->proxy, &(struct message){MESSAGE_RECORDED, .resend = {id}});
}

static void finish(struct broker *broker, struct passage *passage, struct message_report report)
{
    if (passage->state == PASSAGE_HELD) {
        AUTO_RULING struct ruling ruling = {0};
        ruling_refuse(&ruling, report.error ?: REFUSAL_CLIENT_CLOSED, "it ended while it waited");
        gates_refuse(broker, passage, &ruling);
        return;
    }
    if (passage->state == PASSAGE_ABORTED && report.error)
        report.error = (uint8_t)passage->aborted_for;
    inquiry_withdraw(passage);
    int64_t ended = report.ended ?: clock_steady();
    ended = MAX(ended, passage->request.time);
    records_response(broker->audit, passage->request_id, &report, ended - passage->request.time);
    ledger_close(&broker->ledger, passage);
}

void lease_finish(struct broker *broker, const struct message_report *report)
{
    /* A client may leave while a refusal is on its way, and then nothing is open. */
    struct passage *passage = ledger_find(&broker->ledger, report->id);
    if (passage && passage->state == PASSAGE_RECORDED) {
        broker_settle(broker);
        passage = ledger_find(&broker->ledger, report->id);
    }
    if (passage)
        finish(broker, passage, *report);
}

void lease_finish_all(struct broker *broker)
{
    struct table_cursor cursor = {0};
    for (struct passage *passage; (passage = table_next(&broker->ledger.by_id, &cursor));)
        finish(broker, passage, (struct message_report){.error = REFUSAL_UNAVAILABLE});
}
