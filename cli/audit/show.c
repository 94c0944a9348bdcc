/* postern audit: prints the log, for people or as JSON Lines. */
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/reader.h"
#include "cli/cmdline/document.h"
#include "common/log.h"
#include "common/state.h"
#include "common/text.h"

#define FOLLOW_INTERVAL 200

/* Fields that are shown first and without their names, each after a piece of punctuation. */
static const struct {
    const char *event, *before, *key;
} headlines[] = {
    {"request", " ", "verdict"}, {"request", " ", "method"}, {"request", " ", "host"},
    {"request", ":", "port"},    {"request", "", "path"},    {"response", " ", "status"},
};

/* Fields that link the chain, or that start the line already. */
static const char *const hidden_keys[] = {"time",     "event", "hash", "previous",
                                          "instance", "chain", "file", "version"};

static bool is_bare(char c)
{
    return c > ' ' && c <= '~' && c != '"' && c != '\\';
}

/* Text with spaces is quoted, so that an agent's words cannot pass for further fields. */
static void add_text(struct buf *out, struct span text)
{
    if (span_all(text, is_bare))
        buf_add(out, text);
    else
        text_add_json(out, text);
}

static void add_value(struct buf *out, const json_t *value)
{
    if (json_is_string(value))
        add_text(out, span_make(json_string_value(value), json_string_length(value)));
    else
        document_format(out, value, JSON_COMPACT);
}

static void add_readable(struct buf *out, const struct audit_record *record)
{
    json_t *fields = record->fields, *value;
    AUTO_FREE char *event = mem_strdup(json_string_value(json_object_get(fields, "event")));
    if (strcmp(event, "checkpoint") == 0)
        return;

    add_value(out, json_object_get(fields, "time"));
    buf_printf(out, " %.*s ", SPAN_ARGS(record->instance));
    add_text(out, span_of(event));
    for (size_t i = 0; i < COUNT_OF(hidden_keys); i++)
        json_object_del(fields, hidden_keys[i]);

    for (size_t i = 0; i < COUNT_OF(headlines); i++) {
        value = json_object_get(fields, headlines[i].key);
        if (strcmp(event, headlines[i].event) != 0 || !value || json_is_null(value))
            continue;
        buf_add_text(out, headlines[i].before);
        add_value(out, value);
        json_object_del(fields, headlines[i].key);
    }
    const char *key;
    json_object_foreach (fields, key, value) {
        if (json_is_null(value))
            continue;
        buf_add_byte(out, ' ');
        add_text(out, span_of(key));
        buf_add_byte(out, '=');
        add_value(out, value);
    }
}

static bool print_new_records(struct audit_reader *reader, bool as_json, struct error *err)
{
    AUTO_BUF struct buf line = {0};
    struct audit_record record;

    TRY(audit_reader_scan(reader, err));
    while (!ferror(stdout)) {
        TRY(audit_reader_next(reader, &record, err));
        if (!record.fields)
            break;
        buf_truncate(&line, 0);
        if (as_json)
            document_format(&line, record.fields, JSON_COMPACT);
        else
            add_readable(&line, &record);
        if (buf_len(&line))
            puts(buf_text(&line));
    }
    return true;
}

/* False once nobody reads the output, as after `| head`. */
static bool wait_for_more(void)
{
    return fflush(stdout) == 0 && !ferror(stdout) &&
           poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_INTERVAL) <= 0;
}

static bool print_log(struct audit_reader *reader, const struct arguments *arguments,
                      const char *state, struct error *err)
{
    const char *instance = arguments_value(arguments, "instance");
    bool follow = arguments_has(arguments, "follow");
    do
        TRY(print_new_records(reader, arguments_has(arguments, "json"), err));
    while (follow && wait_for_more());

    if (!follow && audit_reader_chains(reader) == 0) {
        if (instance)
            return FAIL(err, "%s has no audit log of an instance \"%s\"", state, instance);
        log_line("%s has no audit log yet", state);
    }
    return audit_reader_damage(reader) == 0;
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    if (!state)
        return STATUS_FAILED;
    struct audit_reader *reader = audit_reader_new(state, arguments_value(arguments, "instance"));
    bool printed = print_log(reader, arguments, state, err);
    audit_reader_free(reader);
    return printed ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_audit = {
    .name = "audit",
    .summary = "Print the audit log",
    .details = "The records of all instances, live or ended, are merged by time.\n"
               "This checks nothing: `postern audit verify` does.",
    .flags = (const struct flag[]){{"follow", NULL, "Then wait for new records"}, {0}},
    .takes_json = true,
    .takes_instance = true,
    .run = run,
};
