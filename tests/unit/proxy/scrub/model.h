/* A naive model of the forms of secrets, which shares no code with the scrubber. */
#pragma once

#include "common/encode.h"
#include "proxy/scrub/scrubber.h"

#define MODEL_SECRETS_MAX 24
#define MODEL_FORMS_EACH 10

/* 0 at the end. */
static inline unsigned model_take(struct span *text)
{
    return text->len ? (unsigned char)*span_take(text, 1).ptr : 0;
}

struct model_form {
    struct buf text;
    bool is_base64, is_hex;
    size_t before, total; /* of base64: the bytes before the secret in its group, and with it */
};

struct model {
    struct model_form forms[MODEL_SECRETS_MAX * MODEL_FORMS_EACH];
    size_t count;
};

/* Adds `text` as it is, and with the characters of `from` turned into those of `to`. */
static inline void add_pair(struct model *model, struct model_form kind, struct span text,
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

static inline void model_add_secret(struct model *model, struct span secret)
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
        add_pair(model,
                 (struct model_form){.is_base64 = true, .before = before, .total = buf_len(&bytes)},
                 own, "+/", "-_");
    }
}

static inline long take_hex(struct span *text, size_t digits)
{
    long value = 0;
    if (text->len < digits || !span_all(span_head(*text, digits), hex_is_digit))
        return -1;
    while (digits--)
        value = value * 16 + hex_value((char)model_take(text));
    return value;
}

static inline bool take_point(struct span *wanted, long point)
{
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    char bytes[4] = {(char)((more ? 0xff80 >> more : 0) | point >> 6 * more)};
    for (unsigned i = 1; i <= more; i++)
        bytes[i] = (char)(0x80 | (point >> 6 * (more - i) & 0x3f));
    return span_take_prefix(wanted, span_make(bytes, more + 1));
}

/* From just after the backslash. */
static inline bool take_json(struct span *text, struct span *wanted)
{
    unsigned letter = model_take(text);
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
static inline size_t model_match(struct span text, struct span wanted, char escape)
{
    struct span rest = text;
    while (wanted.len) {
        char c = (char)model_take(&rest);
        bool is_next = !escape || c != escape ? c == (char)model_take(&wanted)
                       : c == '%'             ? take_hex(&rest, 2) == model_take(&wanted)
                                              : take_json(&rest, &wanted);
        if (!is_next)
            return 0;
    }
    return text.len - rest.len;
}

static inline void model_free(struct model *model)
{
    for (size_t i = 0; i < model->count; i++)
        buf_free(&model->forms[i].text);
}

/* Adds a secret to the real scrubber's set, for every host. */
static inline bool add_to_set(struct scrub_set *set, uint64_t id, struct span value)
{
    AUTO_SECRET struct secret *secret = secret_new_unlocked(value);
    struct error err;
    return scrub_set_add(set, id, secret, SPAN("*"), &err);
}
