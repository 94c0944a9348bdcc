#include "cli/audit/request_counts.h"

#include "common/json.h"
#include "common/table.h"
#include "ipc/message.h"

struct request_counter {
    struct request_counts *counts;
    struct table by_key;
    struct table open, asked; /* by request's id */
    struct table narrowed;    /* by session's id */
    struct address *own;      /* this host's */
    size_t own_count;
};

static struct request_group *new_group(json_t *record, bool is_narrowed, bool was_asked)
{
    struct request_group *group = NEW(struct request_group);
    *group = (struct request_group){
        json_incref(record),       json_text(record, "agent"), json_text(record, "credential"),
        json_text(record, "rule"), json_text(record, "error"), .is_narrowed = is_narrowed,
        .was_asked = was_asked,
    };
    if (!audit_record_target(record, &group->target))
        group->target = (struct target){group->target.method};
    for (struct span methods = span_of(json_text(record, "overrides")); methods.len;) {
        struct target *target = APPEND(group->overrides, group->override_count);
        *target = group->target;
        target->method = span_take_until(&methods, ',');
    }
    return group;
}

static void count_request(struct request_counter *counter, json_t *record)
{
    static const char *const keys[] = {"agent",     "method", "scheme",     "host",
                                       "path",      "error",  "credential", "rule",
                                       "overrides", "grant",  "suggestion"};
    struct request_counts *counts = counter->counts;
    bool is_narrowed = table_get(&counter->narrowed, span_of(json_text(record, "session"))) ||
                       json_text(record, "by");
    bool was_asked = table_remove(&counter->asked, span_of(json_text(record, "id")));
    bool is_unlisted = json_is_true(json_object_get(record, "unlisted"));
    bool is_granted = !json_text(record, "error") && (is_unlisted || json_text(record, "grant"));
    was_asked &= !is_unlisted && !is_granted;
    AUTO_BUF struct buf key = {0};

    /* No rule governs the agent's API, and an unauthenticated client is no agent. */
    if (!json_text(record, "agent") ||
        span_equal(span_of(json_text(record, "host")), SPAN(API_HOST)))
        return;
    buf_printf(&key, "%d %d %d %lld", is_narrowed, was_asked, is_granted,
               json_integer_value(json_object_get(record, "port")));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        buf_printf(&key, "%c%s", '\0', json_text(record, keys[i]) ?: "");

    struct request_group *group = table_get(&counter->by_key, buf_span(&key));
    if (!group && counts->count == REQUEST_GROUPS_MAX) {
        counts->left_out++;
        return;
    }
    if (!group) {
        group = *APPEND(counts->groups, counts->count) = new_group(record, is_narrowed, was_asked);
        group->is_granted = is_granted;
        group->is_private =
            group->target.host.is_this_machine ||
            (group->target.host.is_address &&
             address_restriction(&group->target.host.address, counter->own, counter->own_count));
        table_put(&counter->by_key, buf_span(&key), group);
    }
    group->count++;
    if (!group->error)
        table_put(&counter->open, span_of(json_text(record, "id")), group);
}

static void count_failure(struct request_group *group, const char *code)
{
    size_t i = 0;
    while (i < group->failure_kinds && strcmp(group->failures[i].code, code) != 0)
        i++;
    if (i == group->failure_kinds)
        *APPEND(group->failures, group->failure_kinds) = (struct request_failures){code};
    group->failures[i].count++;
}

static void count_response(struct request_counter *counter, const json_t *record)
{
    struct request_group *group = table_remove(&counter->open, span_of(json_text(record, "id")));
    struct span error = span_of(json_text(record, "error"));

    /* Many a server ends a connection with a reset, as PostgreSQL does under TLS. */
    if (group && group->target.scheme == SCHEME_TCP &&
        json_integer_value(json_object_get(record, "bytes_received")) &&
        span_equal(error, span_of(refusal_info(REFUSAL_UPSTREAM_FAILED)->code)))
        error = SPAN("");
    bool has_left_early = span_equal(error, span_of(refusal_info(REFUSAL_CLIENT_CLOSED)->code)) &&
                          json_integer_value(json_object_get(record, "status"));
    if (group && (!error.len || has_left_early))
        group->has_succeeded = true;
    /* CLIENT_CLOSED and UNAVAILABLE say only that the client or the instance went away. */
    for (enum refusal code = REFUSAL_NONE + 1; group && code < REFUSAL_COUNT; code++) {
        if (code != REFUSAL_CLIENT_CLOSED && code != REFUSAL_UNAVAILABLE &&
            span_equal(error, span_of(refusal_info(code)->code)))
            count_failure(group, refusal_info(code)->code);
    }
}

static void count_record(struct request_counter *counter, json_t *record, const char *session)
{
    struct span event = span_of(json_text(record, "event"));
    struct span its_session = span_of(json_text(record, "session"));

    if (span_equal(event, SPAN("response")))
        count_response(counter, record);
    if (!its_session.len || (session && !span_equal(its_session, span_of(session))))
        return;
    counter->counts->has_session = true;
    if (span_equal(event, SPAN("request")))
        count_request(counter, record);
    else if (span_equal(event, SPAN("approval")))
        table_put(&counter->asked, span_of(json_text(record, "request_id")), counter);
    else if (span_equal(event, SPAN("session_new")))
        json_object_update(counter->counts->variables, json_object_get(record, "variables"));

    if (span_equal(event, SPAN("session_narrow")) ||
        json_array_size(json_object_get(record, "scopes")))
        table_put(&counter->narrowed, its_session, counter);
}

bool request_counts_read(struct request_counts *counts, const char *state, const char *instance,
                         const char *session, struct error *err)
{
    struct audit_reader *reader = audit_reader_new(state, instance);
    struct request_counter counter = {counts};
    struct audit_record record;

    counts->variables = mem_check(json_object());
    bool is_good = address_list_own(&counter.own, &counter.own_count)
                       ? audit_reader_scan(reader, err)
                       : FAIL_ERRNO(err, "cannot list this host's addresses");
    while (is_good && (is_good = audit_reader_next(reader, &record, err)) && record.fields)
        count_record(&counter, record.fields, session);

    audit_reader_free(reader);
    mem_free(counter.own);
    table_free(&counter.by_key, NULL);
    table_free(&counter.open, NULL);
    table_free(&counter.asked, NULL);
    table_free(&counter.narrowed, NULL);
    return is_good;
}

void request_counts_free(struct request_counts *counts)
{
    for (size_t i = 0; i < counts->count; i++) {
        json_decref(counts->groups[i]->record);
        mem_free(counts->groups[i]->failures);
        mem_free(counts->groups[i]->overrides);
        mem_free(counts->groups[i]);
    }
    mem_free(counts->groups);
    json_decref(counts->variables);
}

bool request_group_has_error(const struct request_group *group, const char *code)
{
    return group->error && strcmp(group->error, code) == 0;
}

bool request_group_lacks_rule(const struct request_group *group)
{
    /* It was held as unlisted, and ended before there was an answer. */
    if (group->error && json_object_get(group->record, "unlisted") &&
        !json_text(group->record, "reason"))
        return !group->is_private;
    /* A record of release 0.1.0 has neither key. */
    if (json_text(group->record, "reason"))
        return json_text(group->record, "suggestion") &&
               !(group->is_private && group->target.host.is_address);
    return request_group_has_error(group, "not_allowed") && !group->is_narrowed &&
           !group->is_private;
}

void request_group_list_targets(const struct request_group *group, const struct target ***targets,
                                size_t *count)
{
    *APPEND(*targets, *count) = &group->target;
    for (size_t i = 0; i < group->override_count; i++)
        *APPEND(*targets, *count) = &group->overrides[i];
}
