#include "cli/console/exchange.h"

#include "cli/cmdline/document.h"
#include "common/clock.h"
#include "policy/rules/target.h"

#define CHECKS_MAX 32
#define LOCAL_TIME_LENGTH (sizeof "2030-01-02T03:04:05" - 1)

static bool has(const json_t *record, const char *key, const char *value)
{
    return string_equal(json_text(record, key), value);
}

static bool is_check(const json_t *record)
{
    return has(record, "event", "mcp_call") || has(record, "event", "git_push") ||
           has(record, "event", "scan");
}

const char *exchange_id_of(const json_t *record)
{
    if (has(record, "event", "approval"))
        return json_text(record, "request_id");
    return has(record, "event", "request") || has(record, "event", "response") || is_check(record)
               ? json_text(record, "id")
               : NULL;
}

static void keep(json_t **place, json_t *record)
{
    json_decref(*place);
    *place = json_incref(record);
}

static bool is_approval(const json_t *record)
{
    return has(record, "outcome", "approved") || has(record, "outcome", "covered");
}

/* A request can wait several times, once for each tool call. Any "no" ends it. */
static int weight_of(const json_t *approval)
{
    return !approval ? 0 : has(approval, "outcome", "held") ? 1 : is_approval(approval) ? 2 : 3;
}

static void add_check(struct logged_exchange *exchange, json_t *record)
{
    exchange->checks = exchange->checks ?: mem_check(json_array());
    if (exchange->check_count++ < CHECKS_MAX)
        json_array_append(exchange->checks, record);
    if (has(record, "verdict", "deny"))
        keep(&exchange->failed_check, record);
    exchange->has_sent_item |= has(record, "verdict", "allow") && !has(record, "event", "scan");
}

void exchange_add(struct logged_exchange *exchange, json_t *record)
{
    if (has(record, "event", "request")) {
        keep(&exchange->request, record);
    } else if (has(record, "event", "response")) {
        keep(&exchange->response, record);
    } else if (is_check(record)) {
        add_check(exchange, record);
    } else {
        const char *id = document_text(record, "approval_id");
        exchange->waits = exchange->waits ?: mem_check(json_object());
        json_object_set_new(
            exchange->waits, id,
            json_boolean(has(record, "outcome", "held") && !json_object_get(exchange->waits, id)));
        if (weight_of(record) > weight_of(exchange->approval))
            keep(&exchange->approval, record);
    }
}

void exchange_free(struct logged_exchange *exchange)
{
    json_decref(exchange->request);
    json_decref(exchange->response);
    json_decref(exchange->approval);
    json_decref(exchange->waits);
    json_decref(exchange->checks);
    json_decref(exchange->failed_check);
}

json_t *exchange_subject(const struct logged_exchange *exchange)
{
    return exchange->request ?: exchange->approval;
}

/* The outcome. */

bool exchange_is_waiting(const struct logged_exchange *exchange)
{
    const char *id;
    const json_t *is_waiting;
    json_object_foreach (exchange->waits, id, is_waiting) {
        if (json_is_true(is_waiting))
            return true;
    }
    return false;
}

static bool is_approved(const struct logged_exchange *exchange)
{
    return is_approval(exchange->approval) || json_text(exchange->request, "approval_id");
}

/* After the rules have allowed a request, these mean that Postern cut it off. */
static bool is_cut_off(const char *error)
{
    static const struct span codes[] = {
        SPAN_INIT("not_allowed"),     SPAN_INIT("denied"),           SPAN_INIT("token_invalid"),
        SPAN_INIT("token_scope"),     SPAN_INIT("session_paused"),   SPAN_INIT("session_required"),
        SPAN_INIT("approval_denied"), SPAN_INIT("approval_timeout"), SPAN_INIT("content_blocked"),
    };
    return SPAN_IS_LISTED(span_of(error), codes);
}

const char *exchange_outcome(const struct logged_exchange *exchange, bool may_be_open)
{
    const json_t *response = exchange->response, *check = exchange->failed_check;
    const char *error = json_text(exchange->request, "error") ?: json_text(response, "error");
    bool has_sent =
        exchange->has_sent_item || json_integer_value(json_object_get(response, "bytes_sent")) > 0;

    if (string_equal(error, "client_closed") && !has_sent &&
        (has(exchange->request, "verdict", "deny") ||
         has(exchange->approval, "outcome", "withdrawn")))
        return "withdrawn";
    if (has(exchange->request, "verdict", "deny") || string_equal(error, "address_blocked"))
        return "refused";
    if (has(check, "direction", "response") || string_equal(error, "secret_in_response"))
        return "blocked";
    if (check)
        return has_sent ? "stopped" : "refused";
    if (!response && !may_be_open)
        return "unknown";
    if (!response)
        return exchange_is_waiting(exchange) ? "held" : "open";
    if (error)
        return is_cut_off(error) ? "stopped" : "failed";
    return is_approved(exchange) ? "approved" : "allowed";
}

/* The filter. */

/* What a word is looked for in. Each value follows a newline, which no word has. */
struct search_text {
    struct buf anywhere;
    struct buf from_start; /* codes and ids: "allowed" is not in not_allowed, nor "200" in an id */
};

static void add_fields(struct search_text *text, const json_t *record)
{
    static const char *const anywhere[] = {"agent", "role", "principal", "credential", "also",
                                           "rule",  "tool", "ref",       "pattern"};
    static const char *const from_start[] = {"method", "overrides", "error",       "by",
                                             "id",     "session",   "approval_id", "request_id"};
    for (size_t i = 0; record && i < COUNT_OF(anywhere); i++)
        buf_printf(&text->anywhere, "\n%s", document_text(record, anywhere[i]));
    for (size_t i = 0; record && i < COUNT_OF(from_start); i++)
        buf_printf(&text->from_start, "\n%s", document_text(record, from_start[i]));
}

/* With its port, and also without if that is the scheme's own. */
static void add_urls(struct buf *out, const json_t *subject)
{
    const char *scheme = document_text(subject, "scheme"), *host = document_text(subject, "host");
    const char *path = document_text(subject, "path");
    json_int_t port = json_integer_value(json_object_get(subject, "port"));
    AUTO_FREE char *site = mem_format(strchr(host, ':') ? "%s://[%s]" : "%s://%s", scheme, host);
    enum scheme parsed;

    buf_printf(out, "\n%s:%" JSON_INTEGER_FORMAT "%s", site, port, path);
    if (scheme_parse(&parsed, span_of(scheme)) && port == scheme_default_port(parsed))
        buf_printf(out, "\n%s%s", site, path);
}

static void add_times(struct search_text *text, const char *utc, const json_t *offsets)
{
    AUTO_BUF struct buf local = {0};
    const json_t *offset;
    int64_t time;
    size_t i;

    buf_printf(&text->from_start, "\n%s", utc);
    if (!clock_parse(span_of(utc), &time))
        return;
    json_array_foreach (offsets, i, offset) {
        if (json_integer_value(json_array_get(offset, 0)) > time)
            continue;
        clock_format(&local, time + (int32_t)json_integer_value(json_array_get(offset, 1)));
        struct span clock = span_head(buf_span(&local), LOCAL_TIME_LENGTH);
        struct span date = span_take_until(&clock, 'T');
        buf_printf(&text->from_start, "\n%.*s\n%.*s", SPAN_ARGS(date), SPAN_ARGS(clock));
        return;
    }
}

static bool has_word(struct search_text *text, const json_t *spellings)
{
    const json_t *spelling;
    size_t i;
    json_array_foreach (spellings, i, spelling) {
        AUTO_FREE char *start = mem_format("\n%s", json_string_value(spelling) ?: "");
        if (strcasestr(buf_text(&text->anywhere), start + 1) ||
            strcasestr(buf_text(&text->from_start), start))
            return true;
    }
    return false;
}

static bool has_words(const struct logged_exchange *exchange, const char *outcome,
                      const json_t *filter)
{
    const json_t *subject = exchange_subject(exchange), *item;
    const json_t *status = json_object_get(exchange->response, "status");
    struct search_text text = {0};
    bool has_all = true;
    size_t i;

    buf_printf(&text.from_start, "\n%s\n%s", outcome, document_text(exchange->approval, "outcome"));
    if (is_approved(exchange))
        buf_add_text(&text.from_start, "\napproved");
    if (json_integer_value(status))
        buf_printf(&text.from_start, "\n%" JSON_INTEGER_FORMAT, json_integer_value(status));
    add_urls(&text.anywhere, subject);
    add_times(&text, document_text(subject, "time"), json_object_get(filter, "offsets"));
    add_fields(&text, subject);
    add_fields(&text, exchange->response);
    add_fields(&text, exchange->failed_check);
    json_array_foreach (exchange->checks, i, item)
        add_fields(&text, item);

    json_array_foreach (json_object_get(filter, "words"), i, item)
        has_all = has_all && has_word(&text, item);
    buf_free(&text.anywhere);
    buf_free(&text.from_start);
    return has_all;
}

bool exchange_matches(const struct logged_exchange *exchange, const char *outcome,
                      const json_t *filter)
{
    const char *session = json_text(filter, "session");
    REQUIRE(!json_text(filter, "outcome") || has(filter, "outcome", outcome));
    REQUIRE(!session || has(exchange_subject(exchange), "session", session));
    return !json_array_size(json_object_get(filter, "words")) ||
           has_words(exchange, outcome, filter);
}

json_t *exchange_describe(const struct logged_exchange *exchange)
{
    return mem_check(json_pack("{sO* sO* sO* sO* sO* sI}", "request", exchange_subject(exchange),
                               "response", exchange->response, "approval", exchange->approval,
                               "checks", exchange->checks, "failed_check", exchange->failed_check,
                               "check_count", exchange->check_count));
}
