/* postern session: starts a session in `serve`, and lists or changes those of any live instance. */
#include <poll.h>

#include "cli/client/admin_api.h"
#include "cli/client/agent_api.h"
#include "cli/cmdline/document.h"
#include "cli/supervisor/instance.h"
#include "common/log.h"
#include "common/text.h"

#define FREEZE_TIMEOUT (30 * CLOCK_SECOND)
#define FREEZE_POLL_MS 10

static bool describe_session(json_t *body, const struct arguments *arguments, struct error *err)
{
    static const struct {
        const char *flag, *key;
    } as_given[] = {
        {"role", "role"}, {"principal", "principal"}, {"listen", "listen"},
        {"from", "from"}, {"mount-at", "mount_at"},
    };
    for (size_t i = 0; i < COUNT_OF(as_given); i++)
        TRY(document_set(body, as_given[i].key, arguments_value(arguments, as_given[i].flag), err));

    const char *dir = arguments_value(arguments, "dir");
    if (dir && !dir[0])
        return FAIL(err, "--dir is empty; name a directory");
    AUTO_FREE char *absolute = dir ? state_absolute(dir, err) : NULL;
    TRY(absolute || !dir);
    return document_set(body, "dir", absolute, err) &&
           document_set(body, "agent", arguments->operands[0], err) &&
           document_set_scope(body, arguments, err) && document_set_ttl(body, arguments, err);
}

/* Quotes only where a shell needs it, because docker's env files keep quotes as text. */
static bool print_variables(json_t *variables, struct error *err)
{
    AUTO_BUF struct buf lines = {0};
    const char *name;
    json_t *value;

    json_object_foreach (variables, name, value) {
        if (!name[0] || !span_all(span_of(name), ascii_is_identifier_char) ||
            !json_is_string(value))
            return FAIL(err, "a shell cannot set the variable \"%s\"; use --json", name);
        buf_printf(&lines, "%s=", name);
        if (json_string_length(value))
            text_add_shell(&lines, span_of(json_string_value(value)));
        buf_add_byte(&lines, '\n');
    }
    fputs(buf_text(&lines), stdout);
    return true;
}

static enum status new_session(const struct arguments *arguments, struct error *err)
{
    json_auto_t *body = json_object();
    AUTO_ADMIN struct admin_client admin = {0};
    AUTO_ANSWER struct client_answer answer = {0};
    char serve[STATE_ID_LENGTH + 1];

    if (!describe_session(body, arguments, err))
        return STATUS_USAGE;
    if (!admin_client_open(&admin, arguments, err))
        return STATUS_FAILED;
    if (!instance_find_serve(admin.state, serve))
        return FAIL_STATUS(STATUS_FAILED, err,
                           "`postern serve` is not running for %s; start it, or check --state",
                           admin.state);
    const struct client_request request = {"POST", "/v1/sessions", body};
    const char *instance = arguments_has(arguments, "instance") ? admin.instances.items[0] : serve;
    enum status status = admin_call(admin.state, instance, &request, &answer, err);
    if (status != STATUS_GOOD)
        return status;

    if (arguments_has(arguments, "json")) {
        document_print(answer.body, 0);
        return STATUS_GOOD;
    }
    log_line("session %s lasts until %s", document_text(answer.body, "id"),
             document_text(answer.body, "expires_at"));
    return print_variables(json_object_get(answer.body, "env"), err) ? STATUS_GOOD : STATUS_FAILED;
}

static json_t *join_words(const json_t *words)
{
    AUTO_BUF struct buf line = {0};
    for (size_t i = 0; i < json_array_size(words); i++) {
        buf_add_text(&line, i ? " " : "");
        text_add_shell(&line, span_of(json_string_value(json_array_get(words, i))));
    }
    return document_string(buf_span(&line));
}

static enum status list_sessions(const struct arguments *arguments, struct error *err)
{
    /* Free text comes last, where its width moves no other column. */
    static const struct document_column columns[] = {{"ID", "id"},
                                                     {"INSTANCE", "instance"},
                                                     {"AGENT", "agent"},
                                                     {"ROLE", "role"},
                                                     {"EXPIRES", "expires_at"},
                                                     {"STATE", "state"},
                                                     {"PRINCIPAL", "principal"},
                                                     {"DIRECTORY", "directory"},
                                                     {"COMMAND", "command_line"},
                                                     {0}};
    AUTO_ADMIN struct admin_client admin = {0};
    json_auto_t *sessions = json_array();
    json_t *session;
    size_t i;

    if (!admin_client_open_live(&admin, arguments, err))
        return STATUS_FAILED;
    enum status status =
        admin_list_all(sessions, &admin, "/v1/sessions") ? STATUS_GOOD : STATUS_FAILED;
    if (arguments_has(arguments, "json")) {
        document_print(sessions, 0);
        return status;
    }
    json_array_foreach (sessions, i, session) {
        const char *state = !json_is_true(json_object_get(session, "paused"))  ? "active"
                            : json_is_true(json_object_get(session, "frozen")) ? "frozen"
                                                                               : "paused";
        json_object_set_new(session, "state", json_string(state));
        json_object_set_new(session, "command_line",
                            join_words(json_object_get(session, "command")));
    }
    document_print_table(sessions, columns);
    return status;
}

static enum status change_session(const struct arguments *arguments, struct client_request change,
                                  struct client_answer *answer, struct error *err)
{
    static const struct admin_collection sessions = {"/v1/sessions", "session", "session list"};
    return admin_call_item(arguments, &sessions, change, answer, err);
}

static enum status renew_session(const struct arguments *arguments, struct error *err)
{
    json_auto_t *body = json_object();
    AUTO_ANSWER struct client_answer answer = {0};

    if (!document_set_ttl(body, arguments, err))
        return STATUS_USAGE;
    enum status status =
        change_session(arguments, (struct client_request){"POST", "/renew", body}, &answer, err);
    if (status == STATUS_GOOD && arguments_has(arguments, "json"))
        document_print(answer.body, 0);
    else if (status == STATUS_GOOD)
        log_line("session %s lasts until %s", arguments->operands[0],
                 document_text(answer.body, "expires_at"));
    return status;
}

static enum status narrow_session(const struct arguments *arguments, struct error *err)
{
    json_auto_t *body = json_pack("{s[]}", "scope");
    AUTO_ANSWER struct client_answer answer = {0};

    if (!document_set_scope(body, arguments, err))
        return STATUS_USAGE;
    if (!arguments->operand_count && arguments_has(arguments, "instance"))
        return FAIL_STATUS(STATUS_USAGE, err,
                           "--instance needs a session's ID; `postern session list` shows them");
    const struct client_request change = {"POST", "/narrow", body};
    enum status status = arguments->operand_count
                             ? change_session(arguments, change, &answer, err)
                             : agent_api_post("/v1/session/narrow", body, &answer, err);
    if (status == STATUS_GOOD && !arguments_has(arguments, "scope"))
        log_line("the session's network is closed");
    return status;
}

/* The broker only passes the request to freeze on to the run's launcher. */
static enum status await_freeze(const struct arguments *arguments, struct error *err)
{
    for (int64_t deadline = clock_steady() + FREEZE_TIMEOUT; clock_steady() < deadline;
         poll(NULL, 0, FREEZE_POLL_MS)) {
        AUTO_ANSWER struct client_answer answer = {0};
        enum status status =
            change_session(arguments, (struct client_request){"GET", ""}, &answer, err);
        if (status != STATUS_GOOD || json_is_true(json_object_get(answer.body, "frozen")))
            return status;
        const char *cause = document_text(answer.body, "freeze_error");
        if (cause[0])
            return FAIL_STATUS(STATUS_FAILED, err,
                               "the session is paused, but its processes go on: %s", cause);
    }
    return FAIL_STATUS(STATUS_FAILED, err,
                       "the session is paused, but `postern run` has not frozen its processes yet; "
                       "is it suspended? `postern session list` shows when it has");
}

static enum status pause_session(const struct arguments *arguments, struct error *err)
{
    bool freezes = arguments_has(arguments, "freeze");
    json_auto_t *body = freezes ? json_pack("{sb}", "freeze", true) : NULL;
    AUTO_ANSWER struct client_answer answer = {0};

    enum status status =
        change_session(arguments, (struct client_request){"POST", "/pause", body}, &answer, err);
    return status == STATUS_GOOD && freezes ? await_freeze(arguments, err) : status;
}

static enum status resume_session(const struct arguments *arguments, struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    return change_session(arguments, (struct client_request){"POST", "/resume"}, &answer, err);
}

static enum status end_session(const struct arguments *arguments, struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    return change_session(arguments, (struct client_request){"DELETE", ""}, &answer, err);
}

const struct command command_session_new = {
    .name = "session new",
    .operands = "AGENT",
    .summary = "Start a session and print its variables",
    .details = "Prints KEY=VALUE lines for an env file, or for a shell:\n\n"
               "  set -a; eval \"$(postern session new AGENT)\"; set +a",
    .flags =
        (const struct flag[]){
            {"ttl", "DURATION", "How long it lasts (8h)"},
            {"scope", "RULE", "Allow only these of the agent's requests", .repeats = true},
            {"role", "ROLE", "Apply this role's rules too"},
            {"principal", "WHO", "Whom the agent acts for, for the audit log"},
            {"listen", "ADDR:PORT", "Give it a port of its own that needs no password"},
            {"from", "CIDR", "Accept peers in this range, beside loopback"},
            {"dir", "DIR", "Put its socket and CA bundle in this directory"},
            {"mount-at", "PATH", "Print paths as seen with that directory mounted here"},
            {0},
        },
    .takes_json = true,
    .takes_instance = true,
    .run = new_session,
};

const struct command command_session_list = {
    .name = "session list",
    .summary = "List live sessions",
    .takes_json = true,
    .takes_instance = true,
    .run = list_sessions,
};

const struct command command_session_renew = {
    .name = "session renew",
    .operands = "ID",
    .summary = "Give a session a new lifetime, from now",
    .flags = (const struct flag[]){{"ttl", "DURATION", "How long it lasts from now"}, {0}},
    .takes_json = true,
    .takes_instance = true,
    .run = renew_session,
};

const struct command command_session_narrow = {
    .name = "session narrow",
    .operands = "[ID]",
    .summary = "Limit what a session may reach, for good",
    .details = "With no --scope it closes the session's network. With no ID it narrows its own\n"
               "session, through POSTERN_SOCKET or else HTTP_PROXY.",
    .flags =
        (const struct flag[]){
            {"scope", "RULE", "Leave only these requests possible", .repeats = true},
            {0},
        },
    .takes_instance = true,
    .run = narrow_session,
};

const struct command command_session_pause = {
    .name = "session pause",
    .operands = "ID",
    .summary = "Stop a session's requests until it is resumed",
    .flags = (const struct flag[]){{"freeze", NULL, "Stop the processes of its sandbox too"}, {0}},
    .takes_instance = true,
    .run = pause_session,
};

const struct command command_session_resume = {
    .name = "session resume",
    .operands = "ID",
    .summary = "Let a paused session go on",
    .takes_instance = true,
    .run = resume_session,
};

const struct command command_session_end = {
    .name = "session end",
    .operands = "ID",
    .summary = "End a session, with its tokens and connections",
    .takes_instance = true,
    .run = end_session,
};
