/* postern approvals, approve and reject: the requests that wait, in any live instance. */
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/log.h"
#include "common/text.h"

#define APPROVALS "/v1/approvals"
#define POLL_MS 250
/* After a prompt is withdrawn, input is discarded for this long, so it answers no other. */
#define DISCARD_MS 1000
#define LINE_MAX_SIZE 4096
/* Few enough that the request stays on the screen, and short enough that no line wraps. */
#define BODY_LINES_MAX 16
#define BODY_COLUMNS 72
#define URL_LINES_MAX 8
#define METHOD_SHOWN_MAX 32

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

/* A card shows one request. The agent's text cannot leave its own field. */

static void add_field(struct buf *out, const char *title, const char *text)
{
    if (!text[0])
        return;
    buf_printf(out, "  %-11s", title);
    text_add_escaped(out, span_of(text));
    buf_add_byte(out, '\n');
}

static void add_fields(struct buf *out, const char *title, const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        add_field(out, title, json_string_value(json_array_get(texts, i)) ?: "");
}

/* Any character beyond ASCII may be two columns wide. */
static struct span take_row(struct span *line)
{
    size_t length = 0;
    for (size_t columns = 0; length < line->len; length++) {
        unsigned char byte = (unsigned char)line->ptr[length];
        columns += byte < 0x80 ? 1 : byte < 0xc0 ? 0 : 2;
        if (columns > BODY_COLUMNS)
            break;
    }
    return span_take(line, length);
}

/* Returns whether the whole body fits. */
static bool add_rows(struct buf *out, struct span body)
{
    AUTO_BUF struct buf escaped = {0};
    struct span line = SPAN("");

    for (size_t rows = 0; rows < BODY_LINES_MAX && (line.len || body.len); rows++) {
        if (!line.len) {
            buf_clear(&escaped);
            text_add_escaped(&escaped, span_take_until(&body, '\n'));
            line = buf_span(&escaped);
        }
        struct span row = take_row(&line);
        buf_printf(out, "  | %.*s\n", SPAN_ARGS(row));
    }
    return !line.len && !body.len;
}

static void add_body(struct buf *out, const json_t *approval)
{
    static const struct {
        const char *state, *text;
    } captions[] = {
        {"partial", "only its start; the rest is not shown, and goes too if you approve"},
        {"absent", "has not arrived; whatever comes goes unseen if you approve"},
        {"upgrade", "a WebSocket or the like; all sent in it goes unseen if you approve"},
        {"tunnel", "this is a tunnel; all that is sent in it goes unseen if you approve"},
    };
    struct span body = span_of(document_text(approval, "body"));
    AUTO_BUF struct buf rows = {0};
    const char *caption = body.len ? "all of it" : "none";

    if (!add_rows(&rows, body))
        caption = "only its start; `postern approvals --json` has all of it";
    for (size_t i = 0; i < COUNT_OF(captions); i++) {
        if (strcmp(document_text(approval, "body_state"), captions[i].state) == 0)
            caption = captions[i].text;
    }
    if (json_is_false(json_object_get(approval, "body_is_text")))
        add_field(out, "warning", "the body is not plain text; it may be compressed or encoded");
    add_field(out, "body", caption);
    buf_add(out, buf_span(&rows));
}

static void add_method(struct buf *out, const json_t *approval)
{
    struct span method = span_of(document_text(approval, "method"));
    text_add_escaped(out, span_take(&method, METHOD_SHOWN_MAX));
    buf_add_text(out, method.len ? "... " : " ");
}

/* The method, the scheme and the host. */
static char *card_summary(const json_t *approval)
{
    AUTO_BUF struct buf out = {0};
    struct span url = span_of(document_text(approval, "url"));

    add_method(&out, approval);
    text_add_escaped(&out, span_take(&url, span_search(url, SPAN("://")) + strlen("://")));
    text_add_escaped(&out, span_head(url, span_find(url, '/')));
    return span_dup(buf_span(&out));
}

static void add_heading(struct buf *out, const json_t *approval)
{
    struct span url = span_of(document_text(approval, "url"));

    buf_printf(out, "%s  ", document_text(approval, "id"));
    add_method(out, approval);
    for (size_t rows = 0; rows < URL_LINES_MAX && url.len; rows++) {
        buf_add_text(out, rows ? "  > " : "");
        text_add_escaped(out, take_row(&url));
        buf_add_byte(out, '\n');
    }
    if (url.len)
        add_field(out, "url", "cut here; `postern approvals --json` has more of it");
}

/* Lists the rules that an approval for the whole session covers. */
static void card_print_standing(const json_t *approval)
{
    AUTO_BUF struct buf out = {0};
    json_auto_t *rules = json_copy(json_object_get(approval, "rules"));
    const char *session = document_text(approval, "session");

    /* The first reason of an unlisted request is its host. */
    if (json_text(approval, "grants") && json_array_remove(rules, 0) == 0) {
        buf_printf(&out, "Until session %s ends, it is allowed this host:\n", session);
        add_field(&out, "rule", json_text(approval, "grants"));
    }
    if (json_array_size(rules))
        buf_printf(&out,
                   "Until session %s ends, its requests go unasked if they match just these:\n",
                   session);
    add_fields(&out, "rule", rules);
    buf_printf(&out, "To take it back: postern allow --withdraw %s\n",
               document_text(approval, "id"));
    fputs(buf_text(&out), stdout);
}

static void card_print(const json_t *approval)
{
    static const char *const keys[] = {"agent", "role", "principal", "session"};
    AUTO_BUF struct buf out = {0};

    add_heading(&out, approval);
    if (json_is_true(json_object_get(approval, "url_is_cut")))
        add_field(&out, "query", "only its start; the rest is not shown");
    add_fields(&out, "acts as", json_object_get(approval, "overrides"));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        add_field(&out, keys[i], document_text(approval, keys[i]));
    add_fields(&out, "credential", json_object_get(approval, "credentials"));
    add_fields(&out, "asked by", json_object_get(approval, "rules"));
    add_field(&out, "expires", document_text(approval, "expires_at"));
    add_body(&out, approval);
    fputs(buf_text(&out), stdout);
}

/* The commands. */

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
            card_print(json_array_get(approvals, i));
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
    AUTO_FREE char *summary = card_summary(watch->shown);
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
    card_print(next);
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
            card_print_standing(shown);
    } else {
        log_line("%s", err.text);
    }
    fflush(stdout);
}

static bool take_answer(struct approval_watch *watch, struct span typed, struct error *err)
{
    span_drop_suffix(&typed, SPAN("\n"));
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
    return FAIL_STATUS(STATUS_USAGE, err,
                       "--watch prompts in a terminal; a script can use `postern approvals --json` "
                       "with `approve` and `reject`");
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
    AUTO_FREE char *summary = approval ? card_summary(approval) : NULL;
    printf("Approved %s.\n", summary ?: arguments->operands[0]);
    if (approval && for_session)
        card_print_standing(approval);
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
    .summary = "Let a request that waits go",
    .flags =
        (const struct flag[]){
            {"session", NULL,
             "Also its session's later requests under the same rule, or to the same unlisted host"},
            {0},
        },
    .takes_instance = true,
    .run = approve,
};

const struct command command_reject = {
    .name = "reject",
    .operands = "ID",
    .summary = "Refuse a request that waits",
    .takes_instance = true,
    .run = reject,
};
