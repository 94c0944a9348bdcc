/* jtext is compared with jansson, on valid and on damaged texts. */
#include "proxy/json/jtext.h"

#include <jansson.h>

#include "tests/unit/unit.h"

#define ROUNDS 2000

/* In a block of just its size, so that a sanitizer sees any reading past the end. */
static char *exact_copy(struct span text)
{
    return memcpy(mem_alloc(text.len ?: 1), text.ptr, text.len);
}

static void add_value(struct buf *out, uint64_t *seed, unsigned depth) // NOLINT(misc-no-recursion)
{
    static const char *const scalars[] = {
        "0", "-1.5e+3", "true", "null", "\"\"", "\"]}\\\"\\\\\"", "\"\\ud83d\\ude00\\n\u00e9\""};
    static const char *const keys[] = {"\"a\"",      "\"\\u0061\"", "\"A\"",
                                       "\"\u00e9\"", "\"\\u00E9\"", "\"b\""};
    size_t kind = depth ? pick(seed, 3) : 0;
    if (kind == 0) {
        buf_add_text(out, PICK_FROM(seed, scalars));
        return;
    }
    buf_add_text(out, kind == 1 ? "[" : "{ ");
    for (size_t i = pick(seed, 4); i; i--) {
        if (kind == 2)
            buf_printf(out, "%s :", PICK_FROM(seed, keys));
        add_value(out, seed, depth - 1);
        buf_add_text(out, i > 1 ? ",\n" : "");
    }
    buf_add_text(out, kind == 1 ? " ]" : "}");
}

static void assert_same_items(struct span array, const json_t *expected)
{
    struct span cursor = jtext_inside(array);
    for (size_t i = 0; i < json_array_size(expected); i++) {
        struct span item = jtext_take(&cursor);
        json_auto_t *again = json_loadb(item.ptr, item.len, JSON_DECODE_ANY, NULL);
        AUTO_BUF struct buf text = {0};
        assert_true(json_equal(again, json_array_get(expected, i)));
        jtext_add_string(&text, item);
        assert_string_equal(buf_text(&text), json_string_value(again) ?: "");
    }
    assert_int_equal(jtext_take(&cursor).len, 0);
}

TEST(json_is_read_as_jansson_reads_it)
{
    static const char damage[] = "\"\\,:[]{}0-.e \n\x80\xc0\xed\xff";
    uint64_t seed = 1;
    size_t valid = 0;
    for (int round = 0; round < 10 * ROUNDS; round++) {
        AUTO_BUF struct buf made = {0};
        add_value(&made, &seed, 3);
        if (pick(&seed, 2))
            buf_bytes(&made)[pick(&seed, buf_len(&made))] = damage[pick(&seed, sizeof damage - 1)];
        if (pick(&seed, 8) == 0)
            buf_truncate(&made, pick(&seed, buf_len(&made)));
        AUTO_FREE char *copy = exact_copy(buf_span(&made));
        struct span text = span_make(copy, buf_len(&made));

        json_error_t error;
        json_auto_t *parsed =
            json_loadb(text.ptr, text.len, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
        /* The grammar allows half a surrogate pair and any number, but jansson does not. */
        if (!parsed && (strstr(error.text, "invalid Unicode") || strstr(error.text, "overflow")))
            continue;
        struct error err;
        if (!parsed == jtext_check(text, &err))
            fail_msg("the readers disagree on %s", buf_text(&made));
        if (json_is_array(parsed))
            assert_same_items(jtext_take(&text), parsed);
        valid += parsed != NULL;
    }
    assert_in_range(valid, ROUNDS, 9 * ROUNDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_is_read_as_jansson_reads_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
