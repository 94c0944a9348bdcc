#include "broker/api/router.h"

#include "common/json.h"
#include "common/token.h"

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

static bool read_body(struct api_call *call, const struct api_field *fields, struct span text,
                      struct error *err)
{
    if (text.len > API_BODY_MAX)
        return API_FAIL(call, REFUSAL_BODY_TOO_LARGE, err, "the body is over %zu bytes",
                        API_BODY_MAX);
    span_take_prefix(&text, SPAN("\xef\xbb\xbf"));
    TRY(call->body = text.len ? json_read(text, err) : mem_check(json_object()));
    if (!json_is_object(call->body))
        return FAIL(err, "the body must be a JSON object");

    const char *key;
    const json_t *value;
    json_object_foreach (call->body, key, value)
        TRY(check_key(fields, key, err));
    for (const struct api_field *field = fields; field->key; field++)
        TRY(check_field(field, json_object_get(call->body, field->key), err));
    return true;
}

static bool path_fits(const char *route, struct span path, struct api_call *call)
{
    struct span after = span_of(route);
    struct span *ids[] = {&call->id, &call->inner_id};
    for (size_t i = 0; i < COUNT_OF(ids) && span_contains(after, '*'); i++) {
        REQUIRE(span_take_prefix(&path, span_take_until(&after, '*')));
        *ids[i] = span_take(&path, span_find(path, '/'));
    }
    return span_equal(path, after);
}

static bool dispatch(struct api_call *call, const struct api_route *const *tables,
                     struct span method, struct span path, struct span body, struct error *err)
{
    AUTO_BUF struct buf others = {0};

    for (; *tables; tables++) {
        for (const struct api_route *route = *tables; route->path; route++) {
            if (!path_fits(route->path, path, call))
                continue;
            if (span_equal(method, span_of(route->method)))
                return read_body(call, route->fields, body, err) && route->handle(call, err);
            buf_printf(&others, "%s%s", buf_len(&others) ? ", " : "", route->method);
        }
    }
    buf_add(&call->allow, buf_span(&others));
    if (buf_len(&others))
        return API_FAIL(call, API_WRONG_METHOD, err, "this path does not take that method; try %s",
                        buf_text(&others));
    return API_FAIL(call, API_NOT_FOUND, err, "the %s API has no such path",
                    call->agent ? "agent's" : "admin");
}

static void answer_failure(struct api_call *call, struct error *err)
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
    token_mask(err->text, strlen(err->text));
    api_answer(call, info->status,
               mem_check(json_pack("{s:s, s:o}", "error", info->code, "message",
                                   json_any_text(err->text))));
}

bool api_route(struct api_call *call, const struct api_route *const *tables, struct span method,
               struct span path, struct span body, struct error *err)
{
    bool is_handled = dispatch(call, tables, method, path, body, err);
    if (!is_handled)
        answer_failure(call, err);
    runtime_commit(call->api->runtime);
    return is_handled;
}

void api_call_free(struct api_call *call)
{
    json_decref(call->body);
    buf_free(&call->answer);
    buf_free(&call->allow);
}
