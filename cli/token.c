/* postern token: an agent mints a token for one operation. */
#include "cli/client/agent_api.h"
#include "cli/cmdline/document.h"

static bool describe(json_t *body, const struct arguments *arguments, struct error *err)
{
    const char *text = arguments_value(arguments, "uses");
    uint64_t uses = 0;
    if (text && (!span_to_number(span_of(text), INT64_MAX, &uses) || uses == 0))
        return FAIL(err, "--uses %s: give a whole number, 1 or more", text);
    if (text)
        json_object_set_new(body, "uses", json_integer((json_int_t)uses));
    return document_set(body, "credential", arguments->operands[0], err) &&
           document_set_scope(body, arguments, err) && document_set_ttl(body, arguments, err);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    json_auto_t *body = json_object();
    AUTO_ANSWER struct client_answer answer = {0};

    if (!describe(body, arguments, err))
        return STATUS_USAGE;
    enum status status = agent_api_post("/v1/tokens", body, &answer, err);
    if (status != STATUS_GOOD)
        return status;

    struct span token = span_of(document_text(answer.body, "token"));
    if (!token.len || !span_all(token, ascii_is_name_char))
        return FAIL_STATUS(STATUS_FAILED, err,
                           "the answer holds no token; is this a session of Postern's?");
    if (arguments_has(arguments, "json"))
        document_print(answer.body, 0);
    else
        puts(token.ptr);
    return STATUS_GOOD;
}

const struct command command_token = {
    .name = "token",
    .operands = "CREDENTIAL",
    .summary = "Mint a short-lived token and print it (for agents)",
    .details = "Reaches its own session through POSTERN_SOCKET, or else HTTP_PROXY.",
    .flags =
        (const struct flag[]){
            {"scope", "RULE", "Make it valid only for these requests", .repeats = true},
            {"ttl", "DURATION", "How long it lasts (60s)"},
            {"uses", "N", "How many requests it is good for"},
            {0},
        },
    .takes_json = true,
    .run = run,
};
