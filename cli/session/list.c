/* postern session list: the sessions of every live instance. */
#include "cli/client/seek.h"
#include "cli/cmdline/document.h"
#include "common/text.h"

/* Free text comes last, where its width moves nothing. */
static const struct {
    const char *title, *key;
} columns[] = {
    {"ID", "id"},
    {"INSTANCE", "instance"},
    {"AGENT", "agent"},
    {"ROLE", "role"},
    {"EXPIRES", "expires_at"},
    {"STATE", "paused"},
    {"PRINCIPAL", "principal"},
};

/* With no session, the cell is the title. */
static const char *cell(const json_t *session, size_t column)
{
    const json_t *value = json_object_get(session, columns[column].key);
    if (json_is_true(value) && json_is_true(json_object_get(session, "frozen")))
        return "frozen";
    if (json_is_boolean(value))
        return json_is_true(value) ? "paused" : "active";

    const char *text =
        session ? document_text(session, columns[column].key) : columns[column].title;
    return text[0] ? text : "-";
}

static void print_row(const json_t *session, const size_t *widths)
{
    AUTO_BUF struct buf line = {0};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        struct span text = span_of(cell(session, i));
        text_add_escaped(&line, text);
        if (i + 1 < COUNT_OF(columns))
            buf_printf(&line, "%*s", (int)(widths[i] - text.len + 2), "");
    }
    puts(buf_text(&line));
}

static void print_table(const json_t *sessions)
{
    size_t widths[COUNT_OF(columns)];
    size_t row;
    const json_t *session;

    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        widths[i] = strlen(cell(NULL, i));
        json_array_foreach (sessions, row, session)
            widths[i] = MAX(widths[i], strlen(cell(session, i)));
    }
    print_row(NULL, widths);
    json_array_foreach (sessions, row, session)
        print_row(session, widths);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    AUTO_JSON json_t *sessions = json_array();

    if (!admin_client_open(&admin, arguments, err) || !admin_require_any(&admin, err))
        return STATUS_FAILED;
    bool is_whole = seek_all(sessions, &admin, "/v1/sessions");
    if (arguments_has(arguments, "json"))
        document_print(sessions);
    else
        print_table(sessions);
    return is_whole ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_session_list = {
    .name = "session list",
    .summary = "List live sessions",
    .takes_json = true,
    .takes_instance = true,
    .run = run,
};
