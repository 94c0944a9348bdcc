/* postern login. postern-broker does the work, since only it opens the store. */
#include "cli/client/broker_command.h"
#include "cli/cmdline/command.h"

static enum status run(const struct arguments *arguments, struct error *err)
{
    bool wants_device = arguments_has(arguments, "device");
    bool wants_browser = arguments_has(arguments, "browser");
    if (wants_device && wants_browser)
        return FAIL_STATUS(STATUS_USAGE, err, "--device and --browser are two flows; choose one");
    const char *flow = wants_browser ? "browser" : NULL;
    json_t *request =
        json_pack("{s:s, s:s?, s:b}", "credential", arguments->operands[0], "flow",
                  wants_device ? "device" : flow, "opens", !arguments_has(arguments, "no-open"));
    if (!request)
        return FAIL_STATUS(STATUS_USAGE, err,
                           "this is not the name of a credential; `postern check` lists them");
    return broker_command_exec(arguments, request, err);
}

const struct command command_login = {
    .name = "login",
    .operands = "CREDENTIAL",
    .summary = "Grant an oauth2 credential as yourself, and keep the grant in the store",
    .flags =
        (const struct flag[]){
            {"device", NULL, "Enter a code in any browser; the default if there is a device_url"},
            {"browser", NULL, "Use a browser on this machine"},
            {"no-open", NULL, "Only print the browser's link"},
            {0},
        },
    .run = run,
};
