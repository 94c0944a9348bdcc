/* postern console: prints the link that logs in to each live console. */
#include <stdio.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/log.h"

#define NOT_FOUND 404

/* An instance that has no console adds nothing, and that is no failure. */
static bool add_link(json_t *links, const struct admin_client *admin, const char *instance)
{
    const struct client_request request = {"GET", "/v1/console"};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;

    if (admin_call(admin->state, instance, &request, &answer, &err) == STATUS_GOOD)
        return json_array_append(links, answer.body) == 0;
    if (answer.status != NOT_FOUND)
        log_line("%s", err.text);
    return answer.status == NOT_FOUND;
}

static void print_links(const json_t *links)
{
    size_t count = json_array_size(links);
    for (size_t i = 0; i < count; i++) {
        const json_t *link = json_array_get(links, i);
        if (count > 1)
            printf("%s  ", document_text(link, "instance"));
        puts(document_text(link, "url"));
    }
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    if (!admin_client_open_live(&admin, arguments, err))
        return STATUS_FAILED;

    json_auto_t *links = mem_check(json_array());
    bool is_complete = true;
    for (size_t i = 0; i < admin.instances.count; i++)
        is_complete &= add_link(links, &admin, admin.instances.items[i]);
    if (is_complete && json_array_size(links) == 0) {
        error_format(err, "no console is on; set `listen: {console: \"127.0.0.1:8791\"}` in the "
                          "policy and restart `serve`, or give `run` --console");
        return STATUS_FAILED;
    }
    if (arguments_has(arguments, "json"))
        document_print(links, 0);
    else
        print_links(links);
    return is_complete ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_console = {
    .name = "console",
    .summary = "Print the link that logs in to the live console",
    .details =
        "Whoever has the link can approve requests and end sessions until the instance stops.",
    .takes_json = true,
    .takes_instance = true,
    .run = run,
};
