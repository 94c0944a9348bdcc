#include "broker/api/router.h"

#include "broker/authz/authorize.h"
#include "common/json.h"
#include "common/log.h"
#include "common/text.h"
#include "common/token.h"

/* What an agent pays for the body of a call: its JSON, and the rules that it may hold. */
#define FREE_BODY_SIZE ((size_t)256)
#define STEPS_PER_BODY_BYTE 12

#define NOT_SAVED "this has taken effect, but a restart of Postern may undo it"

bool api_answer(struct api_call *call, unsigned status, json_t *value)
{
    call->status = status;
    if (value)
        json_add_line(&call->answer, value);
    json_decref(value);
    return true;
}

bool api_failed(struct api_call *call, unsigned failure)
{
    call->failure = failure;
    return false;
}

bool api_fail_to_record(struct api_call *call)
{
    return API_FAIL(call, REFUSAL_UNAVAILABLE,
                    "the audit log cannot be written, and nothing is granted unrecorded");
}

bool api_commit(struct api_call *call)
{
    return broker_settle(call->broker) || api_fail_to_record(call);
}

/* The operator's paths are not for an agent's eyes. */
bool api_fail_to_save(struct api_call *call)
{
    log_line("%s", call->err.text);
    if (call->session)
        error_format(&call->err, NOT_SAVED);
    return api_failed(call, REFUSAL_UNAVAILABLE);
}

int64_t api_ttl(const struct api_call *call, int64_t usual)
{
    const json_t *ttl = json_object_get(call->body, "ttl");
    if (!ttl)
        return usual;
    double ms = json_number_value(ttl) * (double)CLOCK_SECOND;
    return ms > (double)API_TTL_MAX ? API_TTL_MAX + 1 : MAX((int64_t)ms, 1);
}

static bool check_field(const struct api_field *field, const json_t *value, struct error *err)
{
    if (!value || (json_is_null(value) && field->type == API_TEXT))
        return !field->is_required || FAIL(err, "the body needs \"%s\"", field->key);

    switch (field->type) {
    case API_TEXT:
        return (json_string_length(value) > 0 && json_string_length(value) <= API_TEXT_MAX) ||
               FAIL(err, "\"%s\" must be a string of 1 to %zu bytes", field->key, API_TEXT_MAX);
    case API_LIST:
        return json_is_array(value) || FAIL(err, "\"%s\" must be a list", field->key);
    case API_OBJECT:
        return json_is_object(value) || FAIL(err, "\"%s\" must be an object", field->key);
    case API_SECONDS:
        return json_number_value(value) > 0 ||
               FAIL(err, "\"%s\" must be a number of seconds above 0", field->key);
    case API_COUNT:
        return json_integer_value(value) > 0 ||
               FAIL(err, "\"%s\" must be a whole number above 0", field->key);
    case API_FLAG:
        return json_is_boolean(value) || FAIL(err, "\"%s\" must be true or false", field->key);
    }
    return false;
}

/* A misspelt key would otherwise leave a token or session wider than was meant. */
static bool check_key(const struct api_field *fields, const char *key, struct error *err)
{
    for (const struct api_field *field = fields; field->key; field++) {
        if (strcmp(field->key, key) == 0)
            return true;
    }
    AUTO_BUF struct buf known = {0};
    for (const struct api_field *field = fields; field->key; field++)
        buf_printf(&known, "%s%s", field == fields ? "" : ", ", field->key);
    return FAIL(err, "\"%.64s\" is not a key of this call, which takes %s", key,
                fields->key ? buf_text(&known) : "none");
}

static bool read_body(struct api_call *call, const struct api_field *fields, struct span text)
{
    if (text.len > API_BODY_MAX)
        return API_FAIL(call, REFUSAL_BODY_TOO_LARGE, "the body is over %zu bytes", API_BODY_MAX);
    span_take_prefix(&text, SPAN("\xef\xbb\xbf"));
    REQUIRE(call->body = text.len ? json_read(text, &call->err) : mem_check(json_object()));
    if (!json_is_object(call->body))
        return FAIL(&call->err, "the body must be a JSON object");

    const char *key;
    const json_t *value;
    json_object_foreach (call->body, key, value)
        REQUIRE(check_key(fields, key, &call->err));
    for (const struct api_field *field = fields; field->key; field++)
        REQUIRE(check_field(field, json_object_get(call->body, field->key), &call->err));
    return true;
}

static bool path_fits(const char *route, struct span path, struct span *id)
{
    struct span after = span_of(route);
    REQUIRE(span_take_prefix(&path, span_take_until(&after, '*')));
    *id = span_take(&path, strchr(route, '*') ? span_find(path, '/') : 0);
    return span_equal(path, after);
}

static bool dispatch(struct api_call *call, const struct api_route *routes, struct span method,
                     struct span path, struct span body)
{
    AUTO_BUF struct buf others = {0};

    for (const struct api_route *route = routes; route->path; route++) {
        if (!path_fits(route->path, path, &call->id))
            continue;
        if (span_equal(method, span_of(route->method)))
            return read_body(call, route->fields, body) && route->handle(call);
        buf_printf(&others, "%s%s", buf_len(&others) ? ", " : "", route->method);
    }
    buf_add(&call->allow, buf_span(&others));
    if (buf_len(&others))
        return API_FAIL(call, API_WRONG_METHOD, "this path does not take that method; try %s",
                        buf_text(&others));
    return API_FAIL(call, API_NOT_FOUND, "the %s API has no such path",
                    call->session ? "agent's" : "admin");
}

static void write_failure(struct api_call *call)
{
    static const struct refusal_info own[] = {
        [API_NOT_FOUND - REFUSAL_COUNT] = {"not_found", 404},
        [API_WRONG_METHOD - REFUSAL_COUNT] = {"method_not_allowed", 405},
        [API_CONFLICT - REFUSAL_COUNT] = {"conflict", 409},
    };

    call->failure = call->failure ?: REFUSAL_BAD_REQUEST;
    const struct refusal_info *info = call->failure < REFUSAL_COUNT
                                          ? refusal_info(call->failure)
                                          : &own[call->failure - REFUSAL_COUNT];
    call->status = info->status;
    token_mask(call->err.text, strlen(call->err.text));
    buf_printf(&call->answer, "{\"error\":\"%s\",\"message\":", info->code);
    text_add_json(&call->answer, span_of(call->err.text));
    buf_add_text(&call->answer, "}\n");
}

void api_route(struct api_call *call, const struct api_route *routes, struct span method,
               struct span path, struct span body)
{
    if (!dispatch(call, routes, method, path, body))
        write_failure(call);
    /* Whoever gets an answer finds its record in the log. */
    broker_settle(call->broker);
}

void api_call_free(struct api_call *call)
{
    json_decref(call->body);
    buf_free(&call->answer);
    buf_free(&call->allow);
}

static void acknowledge(struct broker *broker, uint64_t id, bool is_safe)
{
    if (is_safe) {
        proxy_link_send(&broker->proxy, &(struct message){MESSAGE_REPLY, .reply = {id, 204}});
        return;
    }
    AUTO_DECISION struct decision decision = {0};
    char request_id[REQUEST_ID_SIZE];
    ledger_name_request(&broker->ledger, request_id);
    decision_refuse(&decision, REFUSAL_UNAVAILABLE, NOT_SAVED);
    decision_send(&decision, &broker->proxy, MESSAGE_REFUSE, id, request_id);
}

void api_answer_agent(struct broker *broker, const struct message_call *asked)
{
    struct request request = {
        .session = sessions_identify(&broker->sessions, &asked->caller, clock_steady()),
        .target = {asked->method, SCHEME_HTTP, .port = 80, .path = asked->path},
    };
    AUTO_DECISION struct decision decision = {0};
    AUTO_CALL struct api_call call = {broker, request.session};

    if (!authorize_caller(&request, &decision)) {
        authorize_refuse(broker, asked->id, &request, SPAN(API_HOST), &decision);
        return;
    }
    size_t charged = span_skip(asked->body, FREE_BODY_SIZE).len;
    allowance_charge_steps(request.session->allowance, STEPS_PER_BODY_BYTE * charged);
    api_route(&call, api_agent_routes, asked->method, asked->path, asked->body);

    if (buf_len(&call.answer) > MESSAGE_MAX / 2)
        API_FAIL(&call, REFUSAL_UNAVAILABLE, "the answer would be over %zu bytes", MESSAGE_MAX / 2);

    /* A failure that has a refusal's code is sent and recorded like any other. */
    if (call.failure && call.failure < REFUSAL_COUNT) {
        decision_refuse(&decision, call.failure, "%s", call.err.text);
        authorize_refuse(broker, asked->id, &request, SPAN(API_HOST), &decision);
        return;
    }
    /* A narrowing or a revocation, perhaps one that repeats an earlier and so has written nothing.
     */
    if (call.status == 204) {
        saved_await(request.session, acknowledge, asked->id);
        return;
    }
    struct message_reply reply = {asked->id, (uint16_t)call.status, buf_span(&call.answer),
                                  buf_span(&call.allow)};
    proxy_link_send(&broker->proxy, &(struct message){MESSAGE_REPLY, .reply = reply});
}
