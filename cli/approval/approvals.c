/* postern approvals, approve and reject: the requests that wait, in any live instance. */
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include "cli/approval/card.h"
#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/log.h"

#define APPROVALS "/v1/approvals"
#define POLL_MS 250
/* After a prompt is withdrawn, input is discarded for this long, lest it answer the next one. */
#define DISCARD_MS 1000
#define LINE_MAX_SIZE 4096

static const struct admin_collection collection = {APPROVALS, "waiting request", "approvals"};

static const struct approval_choice {
    const char *word, *call, *result;
    bool for_session;
} choices[] = {
    {"yes", "approve", "Approved."},
    {"session", "approve", "Approved for the session.", true},
    {"no", "reject", "Rejected."},
};

struct approval_watch {
    const struct arguments *arguments;
    struct admin_client admin;
    json_t *shown; /* the approval that the prompt is about, or NULL */
};

static void watch_free(struct approval_watch *watch)
{
    admin_client_close(&watch->admin);
    json_decref(watch->shown);
}

static enum status list(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    json_auto_t *approvals = json_array();

    if (!admin_client_open(&admin, arguments, err))
        return STATUS_FAILED;
    bool is_complete = admin_list_all(approvals, &admin, APPROVALS);
    if (arguments_has(arguments, "json")) {
        document_print(approvals, 0);
    } else if (!admin.instances.count) {
        log_line("nothing is running for %s", admin.state);
    } else if (is_complete && !json_array_size(approvals)) {
        log_line("no request waits");
    } else {
        for (size_t i = 0; i < json_array_size(approvals); i++) {
            fputs(i ? "\n" : "", stdout);
            approval_card_print(json_array_get(approvals, i));
        }
    }
    return is_complete ? STATUS_GOOD : STATUS_FAILED;
}

/* Discards typed-ahead input, which cannot be an answer to a prompt that was not yet shown. */
static bool prompt(const struct approval_watch *watch, struct error *err)
{
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    if (tcflush(STDIN_FILENO, TCIFLUSH) < 0)
        return FAIL_ERRNO(err, "cannot discard what was typed ahead");
    AUTO_FREE char *summary = approval_card_summary(watch->shown);
    printf("Approve %s, %s? [y]es, for the [s]ession, [n]o: ", document_text(watch->shown, "id"),
           summary);
    fflush(stdout);
    return true;
}

static json_t *find_again(const json_t *approvals, const json_t *shown)
{
    size_t i;
    json_t *approval;
    json_array_foreach (approvals, i, approval) {
        if (json_equal(json_object_get(approval, "id"), json_object_get(shown, "id")))
            return approval;
    }
    return NULL;
}

/* Shows the next waiting request, and withdraws the prompt if its request has changed or gone. */
static bool update_prompt(struct approval_watch *watch, struct error *err)
{
    json_auto_t *approvals = json_array();

    admin_client_close(&watch->admin);
    TRY(admin_client_open(&watch->admin, watch->arguments, err));
    if (!admin_list_all(approvals, &watch->admin, APPROVALS))
        poll(NULL, 0, DISCARD_MS);

    json_t *next =
        watch->shown ? find_again(approvals, watch->shown) : json_array_get(approvals, 0);
    if (json_equal(next, watch->shown))
        return true;
    if (watch->shown) {
        puts(next ? "\nMore of it has arrived." : "\nIt no longer waits.");
        fflush(stdout);
        poll(NULL, 0, next ? 0 : DISCARD_MS);
    }
    json_decref(watch->shown);
    watch->shown = json_incref(next);
    if (!next)
        return true;
    fputs("\a\n", stdout);
    approval_card_print(next);
    return prompt(watch, err);
}

static void send_choice(struct approval_watch *watch, const struct approval_choice *choice)
{
    json_auto_t *shown = TAKE(watch->shown);
    json_auto_t *body = choice->for_session ? json_pack("{sb}", "session", true) : NULL;
    AUTO_FREE char *path = mem_format(APPROVALS "/%s/%s", document_text(shown, "id"), choice->call);
    const struct client_request request = {"POST", path, body};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;

    if (admin_call(watch->admin.state, document_text(shown, "instance"), &request, &answer, &err) ==
        STATUS_GOOD) {
        puts(choice->result);
        if (choice->for_session)
            approval_card_print_standing(shown);
    } else {
        log_line("%s", err.text);
    }
    fflush(stdout);
}

static bool take_answer(struct approval_watch *watch, struct span typed, struct error *err)
{
    if (span_ends_with(typed, SPAN("\n")))
        typed.len--;
    typed = span_trim(typed);
    for (const struct approval_choice *choice = choices; choice < choices + COUNT_OF(choices);
         choice++) {
        struct span word = span_of(choice->word);
        if (span_equal_nocase(typed, word) || span_equal_nocase(typed, span_head(word, 1))) {
            send_choice(watch, choice);
            return true;
        }
    }
    return prompt(watch, err);
}

static enum status watch_all(const struct arguments *arguments, struct error *err)
{
    AUTO(watch_free) struct approval_watch watch = {arguments};
    char line[LINE_MAX_SIZE];

    puts("Watching for requests that need approval. Ctrl-D stops.");
    fflush(stdout);
    while (update_prompt(&watch, err)) {
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, POLL_MS) < 1)
            continue;
        ssize_t count = read(STDIN_FILENO, line, sizeof line);
        if (count <= 0) {
            fputs(watch.shown ? "\n" : "", stdout);
            return STATUS_GOOD;
        }
        if (watch.shown && !take_answer(&watch, span_make(line, (size_t)count), err))
            break;
    }
    return STATUS_FAILED;
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    if (!arguments_has(arguments, "watch"))
        return list(arguments, err);
    if (isatty(STDIN_FILENO) && !arguments_has(arguments, "json"))
        return watch_all(arguments, err);
    error_format(err, "--watch prompts in a terminal; a script can use `postern approvals --json` "
                      "with `approve` and `reject`");
    return STATUS_USAGE;
}

/* Returns a new reference, or NULL. The call that follows reports any error. */
static json_t *look_up(const struct arguments *arguments)
{
    AUTO_ADMIN struct admin_client admin = {0};
    json_auto_t *all = json_array();
    struct error ignored;

    if (admin_client_open(&admin, arguments, &ignored) && !admin_list_all(all, &admin, APPROVALS))
        log_line("some instances did not list their waiting requests");
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (strcmp(document_text(json_array_get(all, i), "id"), arguments->operands[0]) == 0)
            return json_incref(json_array_get(all, i));
    }
    return NULL;
}

static enum status approve(const struct arguments *arguments, struct error *err)
{
    bool for_session = arguments_has(arguments, "session");
    json_auto_t *approval = look_up(arguments);
    json_auto_t *body = json_pack("{sb}", "session", for_session);
    AUTO_ANSWER struct client_answer answer = {0};
    enum status status = admin_call_item(
        arguments, &collection, (struct client_request){"POST", "/approve", body}, &answer, err);
    if (status != STATUS_GOOD)
        return status;

    /* A request that came just after the look-up is known only by its id. */
    AUTO_FREE char *summary = approval ? approval_card_summary(approval) : NULL;
    printf("Approved %s.\n", summary ?: arguments->operands[0]);
    if (approval && for_session)
        approval_card_print_standing(approval);
    return STATUS_GOOD;
}

static enum status reject(const struct arguments *arguments, struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    return admin_call_item(arguments, &collection, (struct client_request){"POST", "/reject"},
                           &answer, err);
}

const struct command command_approvals = {
    .name = "approvals",
    .summary = "Show the requests that wait for approval",
    .flags = (const struct flag[]){{"watch", NULL, "Prompt for each one as it comes"}, {0}},
    .takes_json = true,
    .takes_instance = true,
    .run = run,
};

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
