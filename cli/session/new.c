/* postern session new: starts a session in the state directory's `serve`, and prints its variables.
 */
#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "cli/supervisor/instance.h"
#include "common/log.h"
#include "common/text.h"

static bool describe(json_t *body, const struct arguments *arguments, struct error *err)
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

static bool is_name_char(char c)
{
    return ascii_is_alnum(c) || c == '_';
}

/* Quotes only where a shell needs it, because docker's env files keep quotes as text. */
static bool print_variables(json_t *variables, struct error *err)
{
    AUTO_BUF struct buf lines = {0};
    const char *name;
    json_t *value;

    json_object_foreach (variables, name, value) {
        if (!name[0] || !span_all(span_of(name), is_name_char) || !json_is_string(value))
            return FAIL(err, "a shell cannot set the variable \"%s\"; use --json", name);
        buf_printf(&lines, "%s=", name);
        if (json_string_length(value))
            text_add_shell(&lines, span_of(json_string_value(value)));
        buf_add_byte(&lines, '\n');
    }
    fputs(buf_text(&lines), stdout);
    return true;
}

static bool find_serve(const char *state, char id[STATE_ID_LENGTH + 1], struct error *err)
{
    return instance_find_serve(state, id) ||
           FAIL(err, "`postern serve` is not running for %s; start it, or check --state", state);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    AUTO_ADMIN struct admin_client admin = {0};
    AUTO_ANSWER struct client_answer answer = {0};
    char serve[STATE_ID_LENGTH + 1];

    if (!describe(body, arguments, err))
        return STATUS_USAGE;
    if (!admin_client_open(&admin, arguments, err) || !find_serve(admin.state, serve, err))
        return STATUS_FAILED;
    const struct client_request request = {"POST", "/v1/sessions", body};
    const char *instance = arguments_has(arguments, "instance") ? admin.instances.items[0] : serve;
    enum status status = admin_call(&admin, instance, &request, &answer, err);
    if (status != STATUS_GOOD)
        return status;

    if (arguments_has(arguments, "json")) {
        document_print(answer.body);
        return STATUS_GOOD;
    }
    log_line("session %s lasts until %s", document_text(answer.body, "id"),
             document_text(answer.body, "expires_at"));
    return print_variables(json_object_get(answer.body, "env"), err) ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_session_new = {
    .name = "session new",
    .operands = "AGENT",
    .least = 1,
    .most = 1,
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
    .run = run,
};
