/* postern doctor: tries each control for real, and says how to mend what fails. */
#include <stdio.h>

#include "cli/cmdline/document.h"
#include "cli/doctor/host_checks.h"
#include "cli/run/settings.h"
#include "common/text.h"

static enum outcome try_users(struct error *why)
{
    return backend_users.examine(why) ? OUTCOME_OK : OUTCOME_FAILED;
}

static const struct {
    const char *name, *promise;
    enum outcome (*try)(struct error *why);
    const struct backend *backend; /* or NULL for any */
} checks[] = {
    {"secret_memory", "secrets stay in locked memory", trial_secret_memory},
    {"proxy", "the proxy is confined by Landlock and seccomp", trial_proxy},
    {"sandbox", "namespaces, mounts, no capabilities, seccomp", trial_sandbox, &backend_bwrap},
    {"terminal", "the sandbox has a terminal of its own", trial_terminal, &backend_bwrap},
    {"host_sockets", "the host's Unix sockets are out of reach", trial_host_sockets,
     &backend_bwrap},
    {"memory", "--memory can be applied", trial_memory, &backend_bwrap},
    {"pids", "--pids can be applied", trial_pids, &backend_bwrap},
    {"copy", "--workspace copy can be used", trial_copy, &backend_bwrap},
    {"users", "the capabilities, a network of its own, and nftables", try_users, &backend_users},
};

static const char *const outcome_names[] = {
    [OUTCOME_OK] = "ok", [OUTCOME_LIMITED] = "limited", [OUTCOME_FAILED] = "failed"};

static enum status run(const struct arguments *arguments, struct error *err)
{
    const struct backend *backend = settings_find_backend(NULL, err);
    if (!backend)
        return STATUS_FAILED;
    AUTO_JSON json_t *results = mem_check(json_array());
    bool wants_json = arguments_has(arguments, "json"), is_well = true;

    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        if (checks[i].backend && checks[i].backend != backend)
            continue;
        AUTO_BUF struct buf detail = {0};
        struct error why = {""};
        enum outcome outcome = checks[i].try(&why);

        is_well &= outcome != OUTCOME_FAILED;
        text_add_escaped(&detail, span_of(outcome == OUTCOME_OK ? checks[i].promise : why.text));
        json_array_append_new(results,
                              json_pack("{ssssss}", "name", checks[i].name, "status",
                                        outcome_names[outcome], "detail", buf_text(&detail)));
        if (!wants_json)
            printf("%-8s %-14s %s\n", outcome_names[outcome], checks[i].name, buf_text(&detail));
    }
    AUTO_JSON json_t *report = mem_check(json_pack("{sbsO}", "ok", is_well, "checks", results));
    if (wants_json)
        document_print(report);
    return is_well ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "Try each control on this machine, and say how to mend what fails",
    .details = "\"limited\" means that `postern run` works, but without that feature. The exit\n"
               "status is 1 if anything has \"failed\".",
    .takes_json = true,
    .run = run,
};
