/*
 * The scrubber against a naive model, which tries every form of every secret at every place. All
 * that the model finds is starred, nothing is starred that is not in or beside a find, and neither
 * the bytes nor the count depend on the cuts. What lies under further layers of escapes, or across
 * lines, may be starred too; tests/unit/proxy/scrub/scrubber.c checks that it is.
 *
 * Input: a byte for the cuts, secrets with a line end after each, an empty
 * line, and the text. In the text, \1 and the two bytes after it stand for a form of a secret,
 * spelt in some way, because the fuzzer would seldom hit on one.
 */
#include "ipc/message.h"
#include "proxy/scrub/encoding/nested.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/proxy/scrub/model.h"

#define SECRETS_MAX 3
#define SECRET_MAX 80
#define TEXT_MAX (2 * KIB)
/* Base64 shares a character before, and one after with two of padding, and each may be escaped. */
#define ESCAPE_MAX 6
#define SHARED_AFTER (3 * ESCAPE_MAX)

static void mark(const struct model_form *form, struct span text, char *must, char *may)
{
    static const char escapes[] = {0, '%', '\\'};
    struct span wanted = buf_span(&form->text);
    for (size_t at = 0; at < text.len; at++) {
        char c = text.ptr[at];
        bool could_start = c == wanted.ptr[0] || c == '%' || c == '\\';
        for (size_t i = 0; could_start && i < (form->is_hex ? 1 : COUNT_OF(escapes)); i++) {
            size_t length = model_match(span_skip(text, at), wanted, escapes[i]);
            if (length == 0)
                continue;
            size_t start = at - (form->is_base64 ? MIN(at, ESCAPE_MAX) : 0);
            size_t end = MIN(text.len, at + length + (form->is_base64 ? SHARED_AFTER : 0));
            memset(must + at, 1, length);
            memset(may + start, 1, end - start);
        }
    }
}

static void search_model(void *context, struct span text, struct scrub_matches *found)
{
    const struct model *model = context;
    AUTO_FREE char *must = mem_alloc(text.len);
    AUTO_FREE char *may = mem_alloc(text.len);
    for (size_t i = 0; i < model->count; i++)
        mark(&model->forms[i], text, must, may);
    for (size_t at = 0, start = 0; at <= text.len; at++) {
        if (at < text.len && may[at])
            continue;
        if (at > start)
            *APPEND(found->items, found->count) = (struct scrub_match){start, at};
        start = at + 1;
    }
}

/* Returns whether the model found anything under further layers. */
static bool check_model(struct model *model, struct span text, struct span scrubbed)
{
    AUTO_FREE char *must = mem_alloc(text.len);
    AUTO_FREE char *may = mem_alloc(text.len);
    struct scrub_matches deeper = {0};
    for (size_t i = 0; i < model->count; i++)
        mark(&model->forms[i], text, must, may);
    nested_find(text, search_model, model, &deeper);
    for (size_t i = 0; i < deeper.count; i++)
        memset(may + deeper.items[i].start, 1, deeper.items[i].end - deeper.items[i].start);
    mem_free(deeper.items);

    AUTO_BUF struct buf wanted = {0};
    for (size_t i = 0; i < text.len; i++)
        buf_add_byte(&wanted, must[i] || (may[i] && scrubbed.ptr[i] == '*') ? '*' : text.ptr[i]);
    CHECK_SAME(scrubbed, buf_span(&wanted));
    return deeper.count > 0;
}

/* Bit 0 of `spelling` chooses the kind of escape, and the rest which characters get one. */
static void add_spelt(struct buf *out, struct span form, unsigned spelling)
{
    for (size_t i = 0; i < form.len; i++) {
        unsigned char c = (unsigned char)form.ptr[i];
        if (spelling >> (1 + i % 7) & 1 && (spelling & 1 || c < 0x80))
            buf_printf(out, spelling & 1 ? "%%%02X" : "\\u%04x", c);
        else
            buf_add_byte(out, (char)c);
    }
}

static struct span make_text(const struct model *model, struct span input)
{
    AUTO_BUF struct buf text = {0};
    while (input.len && buf_len(&text) < TEXT_MAX) {
        buf_add(&text, span_take_until(&input, '\1'));
        if (input.len < 2)
            continue;
        const struct model_form *form = &model->forms[take_byte(&input) % model->count];
        add_spelt(&text, buf_span(&form->text), take_byte(&input));
    }
    return exact_copy(span_head(buf_span(&text), TEXT_MAX));
}

static void check_text(const struct scrub_set *set, struct model *model, struct span text,
                       struct cutter cutter)
{
    AUTO_EXACT struct span whole = exact_copy(text);
    struct scrubbing at_once = {{set}}, in_pieces = {{set}};
    scrub_text(&at_once, (char *)whole.ptr, whole.len);
    bool is_nested = check_model(model, text, whole);

    AUTO(scrubber_free) struct scrubber scrubber = {&in_pieces};
    AUTO_BUF struct buf cut = {0};
    for (struct span rest = text; rest.len;) {
        AUTO_EXACT struct span piece = exact_copy(cutter_take(&cutter, &rest));
        buf_add(&cut, scrubber_feed(&scrubber, piece, false));
    }
    buf_add(&cut, scrubber_feed(&scrubber, SPAN(""), true));
    if (is_nested) {
        check_model(model, text, buf_span(&cut));
        return;
    }
    CHECK_SAME(buf_span(&cut), whole);
    CHECK(in_pieces.redactions == at_once.redactions);
}

void fuzz(struct span input)
{
    unsigned setting = take_byte(&input);
    struct cutter cutter = cutter_of(setting);
    struct scrub_set *set = scrub_set_new();
    struct model model = {0};
    uint64_t secrets = 0;
    for (struct span line; (line = span_take_until(&input, '\n')).len && secrets < SECRETS_MAX;) {
        AUTO_EXACT struct span secret = exact_copy(span_head(line, SECRET_MAX));
        if (secret.len < SECRET_LENGTH_MIN || !span_all(secret, ascii_is_not_control))
            continue;
        CHECK(add_to_set(set, ++secrets, secret));
        model_add_secret(&model, secret);
    }
    if (secrets) {
        AUTO_EXACT struct span text = make_text(&model, input);
        check_text(set, &model, text, cutter);
    }
    scrub_set_free(set);
    model_free(&model);
}
