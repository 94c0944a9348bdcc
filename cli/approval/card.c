#include "cli/approval/card.h"

#include "cli/cmdline/document.h"
#include "common/text.h"

/* Few enough that the request stays on the screen, and short enough that no line wraps. */
#define BODY_LINES_MAX 16
#define BODY_COLUMNS 72
#define URL_LINES_MAX 8
#define METHOD_SHOWN_MAX 32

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

char *approval_card_summary(const json_t *approval)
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

void approval_card_print_standing(const json_t *approval)
{
    AUTO_BUF struct buf out = {0};
    buf_printf(&out, "Until session %s ends, its requests go unasked if they match just these:\n",
               document_text(approval, "session"));
    add_fields(&out, "rule", json_object_get(approval, "rules"));
    fputs(buf_text(&out), stdout);
}

void approval_card_print(const json_t *approval)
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
