/*
 * The scrubber against a naive model, which tries every form of every secret at every place. All
 * that the model finds is starred, nothing is starred that is not in or beside a find, and neither
 * the bytes nor the count depend on the cuts. What lies under further layers of escapes, or across
 * lines, may be starred too; tests/unit/proxy/scrub/scrubber.c checks that it is.
 *
 * Input: a byte for the cuts and the vector code, secrets with a line end after each, an empty
 * line, and the text. In the text, \1 and the two bytes after it stand for a form of a secret,
 * spelt in some way, because the fuzzer would seldom hit on one.
 */
#include "proxy/scrub/scrubber.h"

#include "common/encode.h"
#include "ipc/message.h"
#include "proxy/scrub/alphabet.h"
#include "proxy/scrub/nested.h"
#include "tests/fuzz/fuzz.h"

#define SECRETS_MAX 3
#define SECRET_MAX 80
#define FORMS_EACH 10
#define TEXT_MAX (2 * KIB)
/* Base64 shares a character before, and one after with two of padding, and each may be escaped. */
#define ESCAPE_MAX 6
#define SHARED_AFTER (3 * ESCAPE_MAX)

struct model_form {
    struct buf text;
    bool is_base64, is_hex;
};

struct model {
    struct model_form forms[SECRETS_MAX * FORMS_EACH];
    size_t count;
};

/* Adds `text` as it is, and with the characters of `from` turned into those of `to`. */
static void add_pair(struct model *model, struct model_form kind, struct span text,
                     const char *from, const char *to)
{
    struct model_form *plain = &model->forms[model->count++];
    struct model_form *other = &model->forms[model->count++];
    *plain = *other = kind;
    buf_add(&plain->text, text);
    for (size_t i = 0; i < text.len; i++) {
        const char *at = strchr(from, text.ptr[i]);
        buf_add_byte(&other->text, at ? to[at - from] : text.ptr[i]);
    }
}

static void add_forms(struct model *model, struct span secret)
{
    AUTO_BUF struct buf hex = {0};
    hex_encode(&hex, secret);
    add_pair(model, (struct model_form){0}, secret, " ", "+");
    add_pair(model, (struct model_form){.is_hex = true}, buf_span(&hex), "abcdef", "ABCDEF");

    for (size_t before = 0; before < 3; before++) {
        AUTO_BUF struct buf bytes = {0};
        AUTO_BUF struct buf text = {0};
        buf_add(&bytes, span_head(SPAN(".."), before));
        buf_add(&bytes, secret);
        base64_encode(&text, buf_span(&bytes));
        /* Character i holds bits 6i to 6i + 5. */
        struct span own = span_head(buf_span(&text), buf_len(&bytes) * 8 / 6);
        own = span_skip(own, before ? before + 1 : 0);
        add_pair(model, (struct model_form){.is_base64 = true}, own, "+/", "-_");
    }
}

static long take_hex(struct span *text, size_t digits)
{
    long value = 0;
    if (text->len < digits || !span_all(span_head(*text, digits), hex_is_digit))
        return -1;
    while (digits--)
        value = value * 16 + hex_value((char)take_byte(text));
    return value;
}

static bool take_point(struct span *wanted, long point)
{
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    char bytes[4] = {(char)((more ? 0xff80 >> more : 0) | point >> 6 * more)};
    for (unsigned i = 1; i <= more; i++)
        bytes[i] = (char)(0x80 | (point >> 6 * (more - i) & 0x3f));
    return span_take_prefix(wanted, span_make(bytes, more + 1));
}

/* From just after the backslash. */
static bool take_json(struct span *text, struct span *wanted)
{
    unsigned letter = take_byte(text);
    if (letter == '"' || letter == '\\' || letter == '/')
        return take_point(wanted, letter);
    long point = letter == 'u' ? take_hex(text, 4) : -1;
    if (point >= 0xd800 && point < 0xdc00) {
        long low = span_take_prefix(text, SPAN("\\u")) ? take_hex(text, 4) : -1;
        REQUIRE(low >= 0xdc00 && low < 0xe000);
        return take_point(wanted, 0x10000 + ((point - 0xd800) << 10) + low - 0xdc00);
    }
    return point >= 0 && (point < 0xdc00 || point >= 0xe000) && take_point(wanted, point);
}

/* `escape` is '%' or '\\' to undo escapes of that kind, or 0. Gives the length, or 0. */
static size_t match(struct span text, struct span wanted, char escape)
{
    struct span rest = text;
    while (wanted.len) {
        char c = (char)take_byte(&rest);
        bool is_next = !escape || c != escape ? c == (char)take_byte(&wanted)
                       : c == '%'             ? take_hex(&rest, 2) == take_byte(&wanted)
                                              : take_json(&rest, &wanted);
        if (!is_next)
            return 0;
    }
    return text.len - rest.len;
}

static void mark(const struct model_form *form, struct span text, char *must, char *may)
{
    static const char escapes[] = {0, '%', '\\'};
    struct span wanted = buf_span(&form->text);
    for (size_t at = 0; at < text.len; at++) {
        char c = text.ptr[at];
        bool could_start = c == wanted.ptr[0] || c == '%' || c == '\\';
        for (size_t i = 0; could_start && i < (form->is_hex ? 1 : COUNT_OF(escapes)); i++) {
            size_t length = match(span_skip(text, at), wanted, escapes[i]);
            if (length == 0)
                continue;
            size_t start = at - (form->is_base64 ? MIN(at, ESCAPE_MAX) : 0);
            size_t end = MIN(text.len, at + length + (form->is_base64 ? SHARED_AFTER : 0));
            memset(must + at, 1, length);
            memset(may + start, 1, end - start);
        }
    }
}

static void search_model(void *context, struct span text, struct ranges *found)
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
            *APPEND(found->items, found->count) = (struct range){start, at};
        start = at + 1;
    }
}

/* Returns whether the model found anything under further layers. */
static bool check_model(struct model *model, struct span text, struct span scrubbed)
{
    AUTO_FREE char *must = mem_alloc(text.len);
    AUTO_FREE char *may = mem_alloc(text.len);
    struct ranges deeper = {0};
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

static void check_text(struct model *model, struct span text, struct cutter cutter)
{
    AUTO_EXACT struct span whole = exact_copy(text);
    uint64_t whole_count = scrubber_whole((struct sender){0}, (char *)whole.ptr, whole.len);
    bool is_nested = check_model(model, text, whole);

    AUTO(scrubber_free) struct scrubber scrubber = {0};
    AUTO_BUF struct buf cut = {0};
    uint64_t count = 0;
    for (struct span rest = text; rest.len;) {
        AUTO_EXACT struct span piece = exact_copy(cutter_take(&cutter, &rest));
        buf_add(&cut, scrubber_feed(&scrubber, piece, false, &count));
    }
    buf_add(&cut, scrubber_feed(&scrubber, SPAN(""), true, &count));
    if (is_nested) {
        check_model(model, text, buf_span(&cut));
        return;
    }
    CHECK_SAME(buf_span(&cut), whole);
    CHECK(count == whole_count);
}

void fuzz(struct span input)
{
    unsigned setting = take_byte(&input);
    struct cutter cutter = cutter_of(setting);
    alphabet_is_portable = setting & 8;
    struct model model = {0};
    uint64_t secrets = 0;
    for (struct span line; (line = span_take_until(&input, '\n')).len && secrets < SECRETS_MAX;) {
        AUTO_EXACT struct span secret = exact_copy(span_head(line, SECRET_MAX));
        if (secret.len < SECRET_LENGTH_MIN || !span_all(secret, ascii_is_not_control))
            continue;
        scrub_set_add(++secrets, secret, SPAN("*"));
        add_forms(&model, secret);
    }
    if (secrets) {
        AUTO_EXACT struct span text = make_text(&model, input);
        check_text(&model, text, cutter);
    }
    for (; secrets; secrets--)
        scrub_set_remove(secrets);
    for (size_t i = 0; i < model.count; i++)
        buf_free(&model.forms[i].text);
}
