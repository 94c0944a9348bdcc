/* postern approve and reject: each answers one request that waits, in whichever instance. */
#include "cli/approval/card.h"
#include "cli/client/seek.h"
#include "cli/cmdline/document.h"
#include "common/log.h"

static const struct seek_kind approvals = {"/v1/approvals", "waiting request", "approvals"};

/* A new reference, or NULL. Whatever goes wrong here, the answer itself reports. */
static json_t *look_up(const struct arguments *arguments)
{
    AUTO_ADMIN struct admin_client admin = {0};
    AUTO_JSON json_t *all = json_array();
    struct error ignored;

    if (admin_client_open(&admin, arguments, &ignored) && !seek_all(all, &admin, approvals.path))
        log_line("not every instance has said what waits in it");
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (strcmp(document_text(json_array_get(all, i), "id"), arguments->operands[0]) == 0)
            return json_incref(json_array_get(all, i));
    }
    return NULL;
}

static enum status approve(const struct arguments *arguments, struct error *err)
{
    bool for_session = arguments_has(arguments, "session");
    AUTO_JSON json_t *approval = look_up(arguments);
    AUTO_JSON json_t *body = json_pack("{sb}", "session", for_session);
    AUTO_ANSWER struct client_answer answer = {0};
    enum status status = seek_change(
        arguments, &approvals, (struct client_request){"POST", "/approve", body}, &answer, err);
    if (status != STATUS_GOOD)
        return status;

    /* One that has only just come is not listed yet. */
    AUTO_FREE char *summary = approval ? approval_card_summary(approval) : NULL;
    printf("Approved %s.\n", summary ?: arguments->operands[0]);
    if (approval && for_session)
        approval_card_print_cover(approval);
    return STATUS_GOOD;
}

static enum status reject(const struct arguments *arguments, struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    return seek_change(arguments, &approvals, (struct client_request){"POST", "/reject"}, &answer,
                       err);
}

const struct command command_approve = {
    .name = "approve",
    .operands = "ID",
    .least = 1,
    .most = 1,
    .summary = "Let a request that waits go",
    .flags =
        (const struct flag[]){
            {"session", NULL, "Also its session's later requests under the same rule"},
            {0},
        },
    .takes_instance = true,
    .run = approve,
};

const struct command command_reject = {
    .name = "reject",
    .operands = "ID",
    .least = 1,
    .most = 1,
    .summary = "Refuse a request that waits",
    .takes_instance = true,
    .run = reject,
};
