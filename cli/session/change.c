/* The commands that change one session, in whichever instance has it. */
#include <poll.h>

#include "cli/client/agent_api.h"
#include "cli/client/seek.h"
#include "cli/cmdline/document.h"
#include "common/clock.h"
#include "common/log.h"

#define FREEZE_TIMEOUT (30 * CLOCK_SECOND)
#define FREEZE_POLL 10

static enum status change_session(const struct arguments *arguments, struct client_request change,
                                  struct client_answer *answer, struct error *err)
{
    static const struct seek_kind sessions = {"/v1/sessions", "session", "session list"};
    return seek_change(arguments, &sessions, change, answer, err);
}

static enum status renew(const struct arguments *arguments, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    AUTO_ANSWER struct client_answer answer = {0};

    if (!document_set_ttl(body, arguments, err))
        return STATUS_USAGE;
    enum status status =
        change_session(arguments, (struct client_request){"POST", "/renew", body}, &answer, err);
    if (status == STATUS_GOOD && arguments_has(arguments, "json"))
        document_print(answer.body);
    else if (status == STATUS_GOOD)
        log_line("session %s lasts until %s", arguments->operands[0],
                 document_text(answer.body, "expires_at"));
    return status;
}

static enum status narrow(const struct arguments *arguments, struct error *err)
{
    AUTO_JSON json_t *body = json_pack("{s[]}", "scope");
    AUTO_ANSWER struct client_answer answer = {0};

    if (!document_set_scope(body, arguments, err))
        return STATUS_USAGE;
    if (!arguments->operand_count && arguments_has(arguments, "instance")) {
        error_format(err, "--instance needs a session's ID; `postern session list` shows them");
        return STATUS_USAGE;
    }
    const struct client_request change = {"POST", "/narrow", body};
    enum status status = arguments->operand_count
                             ? change_session(arguments, change, &answer, err)
                             : agent_api_post("/v1/session/narrow", body, &answer, err);
    if (status == STATUS_GOOD && !arguments_has(arguments, "scope"))
        log_line("the session's network is closed");
    return status;
}

/* The broker has only passed the wish on to the run's launcher. */
static enum status await_freeze(const struct arguments *arguments, struct error *err)
{
    for (int64_t deadline = clock_steady() + FREEZE_TIMEOUT; clock_steady() < deadline;
         poll(NULL, 0, FREEZE_POLL)) {
        AUTO_ANSWER struct client_answer answer = {0};
        enum status status =
            change_session(arguments, (struct client_request){"GET", ""}, &answer, err);
        if (status != STATUS_GOOD || json_is_true(json_object_get(answer.body, "frozen")))
            return status;
        const char *cause = document_text(answer.body, "freeze_error");
        if (cause[0]) {
            error_format(err, "the session is paused, but its processes go on: %s", cause);
            return STATUS_FAILED;
        }
    }
    error_format(err, "the session is paused, but `postern run` has not frozen its processes yet; "
                      "is it suspended? `postern session list` shows when it has");
    return STATUS_FAILED;
}

static enum status pause_session(const struct arguments *arguments, struct error *err)
{
    bool freezes = arguments_has(arguments, "freeze");
    AUTO_JSON json_t *body = freezes ? json_pack("{sb}", "freeze", true) : NULL;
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

static enum status end(const struct arguments *arguments, struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    return change_session(arguments, (struct client_request){"DELETE", ""}, &answer, err);
}

const struct command command_session_renew = {
    .name = "session renew",
    .operands = "ID",
    .least = 1,
    .most = 1,
    .summary = "Give a session a new lifetime, from now",
    .flags = (const struct flag[]){{"ttl", "DURATION", "How long it lasts from now"}, {0}},
    .takes_json = true,
    .takes_instance = true,
    .run = renew,
};

const struct command command_session_narrow = {
    .name = "session narrow",
    .operands = "[ID]",
    .most = 1,
    .summary = "Limit what a session may reach, for good",
    .details = "With no --scope it closes the session's network. With no ID it narrows its own\n"
               "session, through POSTERN_SOCKET or else HTTP_PROXY.",
    .flags =
        (const struct flag[]){
            {"scope", "RULE", "Leave only these requests possible", .repeats = true},
            {0},
        },
    .takes_instance = true,
    .run = narrow,
};

const struct command command_session_pause = {
    .name = "session pause",
    .operands = "ID",
    .least = 1,
    .most = 1,
    .summary = "Stop a session's requests until it is resumed",
    .flags = (const struct flag[]){{"freeze", NULL, "Stop the processes of its sandbox too"}, {0}},
    .takes_instance = true,
    .run = pause_session,
};

const struct command command_session_resume = {
    .name = "session resume",
    .operands = "ID",
    .least = 1,
    .most = 1,
    .summary = "Let a paused session go on",
    .takes_instance = true,
    .run = resume_session,
};

const struct command command_session_end = {
    .name = "session end",
    .operands = "ID",
    .least = 1,
    .most = 1,
    .summary = "End a session, with its tokens and connections",
    .takes_instance = true,
    .run = end,
};
