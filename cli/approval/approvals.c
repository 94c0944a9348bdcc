/* postern approvals: the requests that wait, in every live instance, as a list or as prompts. */
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include "cli/approval/card.h"
#include "cli/client/seek.h"
#include "cli/cmdline/document.h"
#include "common/log.h"

#define APPROVALS "/v1/approvals"
#define LOOK_EVERY_MS 250
/* When a prompt is taken back, an answer that was meant for it has this long to go nowhere. */
#define SETTLE_MS 1000
#define LINE_MAX_SIZE 4096

static const struct choice {
    const char *word, *call, *result;
    bool for_session;
} choices[] = {
    {"yes", "approve", "Approved."},
    {"session", "approve", "Approved for the session.", true},
    {"no", "reject", "Rejected."},
};

struct prompter {
    const struct arguments *arguments;
    struct admin_client admin;
    json_t *shown; /* the approval that the prompt is about, or NULL */
};

static void prompter_free(struct prompter *prompter)
{
    admin_client_close(&prompter->admin);
    json_decref(prompter->shown);
}

static enum status list(const struct arguments *arguments, struct error *err)
{
    AUTO_ADMIN struct admin_client admin = {0};
    AUTO_JSON json_t *approvals = json_array();

    if (!admin_client_open(&admin, arguments, err))
        return STATUS_FAILED;
    bool is_whole = seek_all(approvals, &admin, APPROVALS);
    if (arguments_has(arguments, "json")) {
        document_print(approvals);
    } else if (!admin.instances.count) {
        log_line("nothing is running for %s", admin.state);
    } else if (is_whole && !json_array_size(approvals)) {
        log_line("no request waits");
    } else {
        for (size_t i = 0; i < json_array_size(approvals); i++) {
            fputs(i ? "\n" : "", stdout);
            approval_card_print(json_array_get(approvals, i));
        }
    }
    return is_whole ? STATUS_GOOD : STATUS_FAILED;
}

/* What was typed before this was not an answer to it. */
static bool prompt(const struct prompter *prompter, struct error *err)
{
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    if (tcflush(STDIN_FILENO, TCIFLUSH) < 0)
        return FAIL_ERRNO(err, "cannot discard what was typed ahead");
    AUTO_FREE char *summary = approval_card_summary(prompter->shown);
    printf("Approve %s, %s? [y]es, for the [s]ession, [n]o: ", document_text(prompter->shown, "id"),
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

/* Keeps the prompt in step with what waits. */
static bool look(struct prompter *prompter, struct error *err)
{
    AUTO_JSON json_t *approvals = json_array();

    admin_client_close(&prompter->admin);
    TRY(admin_client_open(&prompter->admin, prompter->arguments, err));
    if (!seek_all(approvals, &prompter->admin, APPROVALS))
        poll(NULL, 0, SETTLE_MS);

    json_t *next =
        prompter->shown ? find_again(approvals, prompter->shown) : json_array_get(approvals, 0);
    if (json_equal(next, prompter->shown))
        return true;
    if (prompter->shown) {
        puts(next ? "\nMore of it has arrived." : "\nIt no longer waits.");
        fflush(stdout);
        poll(NULL, 0, next ? 0 : SETTLE_MS);
    }
    json_decref(prompter->shown);
    prompter->shown = json_incref(next);
    if (!next)
        return true;
    fputs("\a\n", stdout);
    approval_card_print(next);
    return prompt(prompter, err);
}

static void carry_out(struct prompter *prompter, const struct choice *choice)
{
    AUTO_JSON json_t *shown = TAKE(prompter->shown);
    AUTO_JSON json_t *body = choice->for_session ? json_pack("{sb}", "session", true) : NULL;
    AUTO_FREE char *path = mem_format(APPROVALS "/%s/%s", document_text(shown, "id"), choice->call);
    const struct client_request request = {"POST", path, body};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error why;

    if (admin_call(&prompter->admin, document_text(shown, "instance"), &request, &answer, &why) ==
        STATUS_GOOD) {
        puts(choice->result);
        if (choice->for_session)
            approval_card_print_cover(shown);
    } else {
        log_line("%s", why.text);
    }
    fflush(stdout);
}

static bool take_answer(struct prompter *prompter, struct span typed, struct error *err)
{
    if (span_ends_with(typed, SPAN("\n")))
        typed.len--;
    typed = span_trim(typed);
    for (const struct choice *choice = choices; choice < choices + COUNT_OF(choices); choice++) {
        struct span word = span_of(choice->word);
        if (span_equal_nocase(typed, word) || span_equal_nocase(typed, span_head(word, 1))) {
            carry_out(prompter, choice);
            return true;
        }
    }
    return prompt(prompter, err);
}

static enum status watch_all(const struct arguments *arguments, struct error *err)
{
    AUTO(prompter_free) struct prompter prompter = {arguments};
    char line[LINE_MAX_SIZE];

    puts("Watching for requests that need approval. Ctrl-D stops.");
    fflush(stdout);
    while (look(&prompter, err)) {
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, LOOK_EVERY_MS) < 1)
            continue;
        ssize_t count = read(STDIN_FILENO, line, sizeof line);
        if (count <= 0) {
            fputs(prompter.shown ? "\n" : "", stdout);
            return STATUS_GOOD;
        }
        if (prompter.shown && !take_answer(&prompter, span_make(line, (size_t)count), err))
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

const struct command command_approvals = {
    .name = "approvals",
    .summary = "Show the requests that wait for approval",
    .flags = (const struct flag[]){{"watch", NULL, "Prompt for each one as it comes"}, {0}},
    .takes_json = true,
    .takes_instance = true,
    .run = run,
};
