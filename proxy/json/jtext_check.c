/* The strict reading of JSON that the rest of jtext relies on. */
#include <stdlib.h>

#include "common/text.h"
#include "proxy/json/jtext.h"

#define NOT_JSON "it is not valid JSON in UTF-8"

struct jtext_checker {
    struct span rest;
    struct buf key;
    struct buf hashes; /* of the keys of the open objects; a collision can only cause a refusal */
    size_t depth;
    struct jtext_level {
        char closer;
        size_t hashes_before;
    } levels[JTEXT_DEPTH_MAX];
};

static bool take_mark(struct span *rest, char mark)
{
    span_take_while(rest, ascii_is_space);
    return jtext_is(*rest, mark) && span_take(rest, 1).len;
}

static bool take_one_of(struct span *rest, const char *choices)
{
    return rest->len && span_contains(span_of(choices), rest->ptr[0]) && span_take(rest, 1).len;
}

static bool take_digits(struct span *rest)
{
    return span_take_while(rest, ascii_is_digit).len > 0;
}

static bool take_number(struct span *rest)
{
    take_one_of(rest, "-");
    REQUIRE(take_one_of(rest, "0") || take_digits(rest));
    REQUIRE(!take_one_of(rest, ".") || take_digits(rest));
    if (!take_one_of(rest, "eE"))
        return true;
    take_one_of(rest, "+-");
    return take_digits(rest);
}

static bool take_escape(struct span *rest)
{
    if (!take_one_of(rest, "u"))
        return take_one_of(rest, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++)
        REQUIRE(take_one_of(rest, "0123456789abcdefABCDEF"));
    return true;
}

/* One character that is not ASCII. */
static bool take_wide_char(struct span *rest)
{
    uint32_t code;
    return utf8_take(rest, &code) && code >= 0x80;
}

static bool is_plain(char c)
{
    return (unsigned char)c >= ' ' && (unsigned char)c < 0x80 && c != '"' && c != '\\';
}

/* From just after the opening quote. */
static bool take_string(struct span *rest)
{
    for (;;) {
        span_take_while(rest, is_plain);
        if (take_one_of(rest, "\""))
            return true;
        REQUIRE(rest->len && (take_one_of(rest, "\\") ? take_escape(rest) : take_wide_char(rest)));
    }
}

static bool take_scalar(struct span *rest)
{
    if (take_mark(rest, '"'))
        return take_string(rest);
    return span_take_prefix(rest, SPAN("true")) || span_take_prefix(rest, SPAN("false")) ||
           span_take_prefix(rest, SPAN("null")) || take_number(rest);
}

static bool take_key(struct jtext_checker *self)
{
    REQUIRE(take_mark(&self->rest, '"'));
    const char *start = self->rest.ptr - 1;
    REQUIRE(take_string(&self->rest));
    buf_truncate(&self->key, 0);
    jtext_add_string(&self->key, span_make(start, (size_t)(self->rest.ptr - start)));

    struct span key = buf_span(&self->key);
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    for (size_t i = 0; i < key.len; i++)
        hash = (hash ^ (uint8_t)key.ptr[i]) * UINT64_C(0x100000001b3);
    buf_add(&self->hashes, span_make(&hash, sizeof hash));
    return take_mark(&self->rest, ':');
}

static int compare_hashes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

/* Leaves the innermost array or object. False if it repeats a key. */
static bool leave(struct jtext_checker *self)
{
    size_t start = self->levels[--self->depth].hashes_before;
    size_t count = (buf_len(&self->hashes) - start) / sizeof(uint64_t);
    if (count > 1) {
        char *hashes = buf_bytes(&self->hashes) + start;
        qsort(hashes, count, sizeof(uint64_t), compare_hashes);
        for (; --count; hashes += sizeof(uint64_t))
            REQUIRE(compare_hashes(hashes, hashes + sizeof(uint64_t)) != 0);
    }
    buf_truncate(&self->hashes, start);
    return true;
}

static char closer_of(const struct jtext_checker *self)
{
    return self->levels[self->depth - 1].closer;
}

/* Each turn reads a scalar or an opening bracket, and all the closing brackets that follow it. */
static bool check_values(struct jtext_checker *self, struct error *err)
{
    struct span *rest = &self->rest;
    do {
        if (self->depth && closer_of(self) == '}' && !take_key(self))
            return FAIL(err, NOT_JSON);
        bool is_object = take_mark(rest, '{');
        bool has_opened = is_object || take_mark(rest, '[');
        if (has_opened && self->depth == JTEXT_DEPTH_MAX)
            return FAIL(err, "its JSON is nested more than %d deep", JTEXT_DEPTH_MAX);
        if (has_opened)
            self->levels[self->depth++] =
                (struct jtext_level){is_object ? '}' : ']', buf_len(&self->hashes)};
        else if (!take_scalar(rest))
            return FAIL(err, NOT_JSON);

        for (; self->depth && take_mark(rest, closer_of(self)); has_opened = false) {
            if (!leave(self))
                return FAIL(err, "an object in it repeats a key");
        }
        if (self->depth && !has_opened && !take_mark(rest, ','))
            return FAIL(err, NOT_JSON);
    } while (self->depth);
    return span_all(*rest, ascii_is_space) || FAIL(err, NOT_JSON);
}

bool jtext_check(struct span text, struct error *err)
{
    struct jtext_checker checker = {.rest = text};
    bool is_valid = check_values(&checker, err);
    buf_free(&checker.key);
    buf_free(&checker.hashes);
    return is_valid;
}
