#include "cli/audit/request_counts.h"

#include "ipc/message.h"

struct tallying {
    struct tally *tally;
    struct table by_key, open, narrowed; /* the last two are by request's and by session's id */
};

static const char *text_at(const json_t *record, const char *key)
{
    return json_string_value(json_object_get(record, key));
}

static struct tally_entry *new_entry(json_t *record, bool is_narrowed)
{
    struct tally_entry *entry = NEW(struct tally_entry);
    struct target *target = &entry->target;
    struct error ignored;
    *entry = (struct tally_entry){
        json_incref(record),     text_at(record, "agent"), text_at(record, "credential"),
        text_at(record, "rule"), text_at(record, "error"), .is_narrowed = is_narrowed,
    };
    target->method = span_of(text_at(record, "method"));
    target->path = span_of(text_at(record, "path"));
    target->port = (uint16_t)json_integer_value(json_object_get(record, "port"));
    if (!scheme_parse(&target->scheme, span_of(text_at(record, "scheme"))) || !target->port ||
        !host_parse(&target->host, span_of(text_at(record, "host")), &ignored))
        *target = (struct target){target->method};
    return entry;
}

static void count_request(struct tallying *tallying, json_t *record)
{
    static const char *const keys[] = {"agent", "method", "scheme",    "host",
                                       "path",  "error",  "credential"};
    struct tally *tally = tallying->tally;
    bool is_narrowed = table_get(&tallying->narrowed, span_of(text_at(record, "session"))) ||
                       text_at(record, "by");
    AUTO_BUF struct buf key = {0};

    /* No rule governs the agent's API, and a stranger at the shared port is no agent. */
    if (!text_at(record, "agent") || span_equal(span_of(text_at(record, "host")), SPAN(API_HOST)))
        return;
    buf_printf(&key, "%d %lld", is_narrowed, json_integer_value(json_object_get(record, "port")));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        buf_printf(&key, "%c%s", '\0', text_at(record, keys[i]) ?: "");

    struct tally_entry *entry = table_get(&tallying->by_key, buf_span(&key));
    if (!entry && tally->count == TALLY_ENTRIES_MAX) {
        tally->left_out++;
        return;
    }
    if (!entry) {
        entry = *APPEND(tally->entries, tally->count) = new_entry(record, is_narrowed);
        table_put(&tallying->by_key, buf_span(&key), entry);
    }
    entry->count++;
    if (!entry->error)
        table_put(&tallying->open, span_of(text_at(record, "id")), entry);
}

static void count_failure(struct tally_entry *entry, const char *code)
{
    size_t i = 0;
    while (i < entry->failure_count && strcmp(entry->failures[i].code, code) != 0)
        i++;
    if (i == entry->failure_count)
        *APPEND(entry->failures, entry->failure_count) = (struct tally_failure){code};
    entry->failures[i].count++;
}

static void count_response(struct tallying *tallying, const json_t *record)
{
    struct tally_entry *entry = table_remove(&tallying->open, span_of(text_at(record, "id")));
    struct span error = span_of(text_at(record, "error"));

    /* These two say that the client, or the instance, went away. */
    for (enum refusal code = REFUSAL_NONE + 1; entry && code < REFUSAL_COUNT; code++) {
        if (code != REFUSAL_CLIENT_CLOSED && code != REFUSAL_UNAVAILABLE &&
            span_equal(error, span_of(refusal_info(code)->code)))
            count_failure(entry, refusal_info(code)->code);
    }
}

static void count_record(struct tallying *tallying, json_t *record, const char *session)
{
    struct span event = span_of(text_at(record, "event"));
    struct span its_session = span_of(text_at(record, "session"));

    if (span_equal(event, SPAN("response")))
        count_response(tallying, record);
    if (!its_session.len || (session && !span_equal(its_session, span_of(session))))
        return;
    tallying->tally->has_session = true;
    if (span_equal(event, SPAN("request")))
        count_request(tallying, record);
    else if (span_equal(event, SPAN("session_new")))
        json_object_update(tallying->tally->variables, json_object_get(record, "variables"));

    if (span_equal(event, SPAN("session_narrow")) ||
        json_array_size(json_object_get(record, "scopes")))
        table_put(&tallying->narrowed, its_session, tallying);
}

bool tally_read(struct tally *tally, const char *state, const char *instance, const char *session,
                struct error *err)
{
    struct audit_reader *reader = audit_reader_new(state, instance);
    struct tallying tallying = {tally};
    struct audit_record record;

    tally->variables = mem_check(json_object());
    bool is_good = audit_reader_scan(reader, err);
    while (is_good && (is_good = audit_reader_next(reader, &record, err)) && record.fields)
        count_record(&tallying, record.fields, session);

    audit_reader_free(reader);
    table_free(&tallying.by_key, NULL);
    table_free(&tallying.open, NULL);
    table_free(&tallying.narrowed, NULL);
    return is_good;
}

void tally_free(struct tally *tally)
{
    for (size_t i = 0; i < tally->count; i++) {
        json_decref(tally->entries[i]->record);
        mem_free(tally->entries[i]->failures);
        mem_free(tally->entries[i]);
    }
    mem_free(tally->entries);
    json_decref(tally->variables);
}

bool tally_has_error(const struct tally_entry *entry, const char *code)
{
    return entry->error && strcmp(entry->error, code) == 0;
}

void tally_add_origin(struct buf *out, const struct target *target)
{
    if (target->scheme != SCHEME_HTTPS)
        buf_printf(out, "%s://", scheme_name(target->scheme));
    host_format_authority(out, &target->host,
                          target->port == scheme_default_port(target->scheme) ? 0 : target->port);
}

bool tally_is_inward(const struct tally_entry *entry)
{
    const struct host *host = &entry->target.host;
    return entry->error && host->is_address && address_restriction(&host->address, NULL, 0);
}

bool tally_lacks_rule(const struct tally_entry *entry)
{
    return tally_has_error(entry, "not_allowed") && !entry->is_narrowed && !tally_is_inward(entry);
}
