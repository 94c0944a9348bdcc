/* postern reload: has live instances read their policy files again. */
#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/log.h"

static void report_failing(const json_t *credentials)
{
    for (size_t i = 0; i < json_array_size(credentials); i++) {
        const json_t *credential = json_array_get(credentials, i);
        log_line("warning: requests that need credential %s get 503 until this is fixed: %s",
                 document_text(credential, "name"), document_text(credential, "error"));
    }
}

static void report_unapplied(const struct admin_client *admin, const char *instance)
{
    const struct client_request request = {"GET", "/v1/instance"};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;

    if (admin_call(admin->state, instance, &request, &answer, &err) != STATUS_GOOD)
        log_line("%s", err.text);
    else if (!json_text(answer.body, "config"))
        log_line("instance %s started with no policy file, so only later runs read one", instance);
    const json_t *lines = json_object_get(answer.body, "unapplied");
    for (size_t i = 0; i < json_array_size(lines); i++)
        log_line("warning: %s", json_string_value(json_array_get(lines, i)));
}

static enum status reload(const struct admin_client *admin, const char *instance)
{
    const struct client_request request = {"POST", "/v1/reload"};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;

    enum status status = admin_call(admin->state, instance, &request, &answer, &err);
    if (status != STATUS_GOOD)
        log_line("%s", err.text);
    if (answer.status)
        log_line("instance %s %s", instance,
                 status == STATUS_GOOD ? "has reloaded its policy" : "keeps its old policy");
    report_failing(json_object_get(answer.body, "failing_credentials"));
    if (status == STATUS_GOOD)
        report_unapplied(admin, instance);
    return status;
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    if (!admin_client_open_live(&admin, arguments, err))
        return STATUS_FAILED;

    enum status worst = STATUS_GOOD;
    for (size_t i = 0; i < admin.instances.count; i++) {
        enum status status = reload(&admin, admin.instances.items[i]);
        worst = MAX(worst, status);
    }
    return worst;
}

const struct command command_reload = {
    .name = "reload",
    .summary = "Apply the policy file to running instances",
    .details = "Each instance reads the file that it started with. A bad file changes nothing. A\n"
               "secret that cannot be read fails only the requests that need it.",
    .takes_instance = true,
    .run = run,
};
