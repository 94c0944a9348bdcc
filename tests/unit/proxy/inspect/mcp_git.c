/* The readers of MCP and git bodies: against another reader, and however the bytes are split. */
#include <jansson.h>

#include "policy/rules/git_rules.h"
#include "proxy/inspect/git/push.h"
#include "proxy/inspect/mcp/sse.h"
#include "proxy/inspect/mcp/tool_list.h"
#include "proxy/json/jtext.h"
#include "tests/unit/unit.h"

#define ROUNDS 2000
#define OLD "1111111111111111111111111111111111111111"
#define ZERO "0000000000000000000000000000000000000000"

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
        if (!parsed != !!jtext_check(text))
            fail_msg("the readers disagree on %s", buf_text(&made));
        if (json_is_array(parsed))
            assert_same_items(jtext_take(&text), parsed);
        valid += parsed != NULL;
    }
    assert_in_range(valid, ROUNDS, 9 * ROUNDS);
}

/* Does what the filter does, with tools whose names start with "no" refused. */
static void add_filtered(struct buf *out, struct span piece)
{
    AUTO_BUF struct buf data = {0};
    AUTO_BUF struct buf changed = {0};
    AUTO(listing_free) struct listing listing = {0};
    struct inspect_result results[2] = {0};

    events_add_data(&data, piece);
    assert_null(listing_read(&listing, buf_span(&data)));
    assert_in_range(listing.count, 0, COUNT_OF(results));
    for (size_t i = 0; i < listing.count; i++)
        results[i].refusal = span_starts_with(listing.tools[i].name, SPAN("no"));
    listing_add_allowed(&changed, &listing, buf_span(&data), results);
    if (listing.count)
        events_add_changed(out, piece, buf_span(&changed));
    else
        buf_add(out, piece);
}

static void add_event(struct buf *stream, struct buf *expected, const char *end, uint64_t *seed)
{
    static const char *const others[] = {": alive", "data: {\"result\":1e400}", "data", "id: 4"};
    if (pick(seed, 2)) {
        const char *line = PICK_FROM(seed, others);
        buf_printf(stream, "%s%s%s", line, end, end);
        buf_printf(expected, "%s%s%s", line, end, end);
        return;
    }
    buf_printf(stream,
               "data:{\"result\":%sid: 7%sdata: {\"tools\":[{\"name\":\"no\"},%s"
               "data: {\"name\":\"yes\"}]}}%s%s",
               end, end, end, end, end);
    buf_printf(expected, "id: 7\ndata: {\"result\":\ndata: {\"tools\":[{\"name\":\"yes\"}]}}\n%s",
               end);
}

TEST(events_are_the_same_however_they_are_split_and_none_waits)
{
    static const char *const ends[] = {"\n", "\r\n", "\r"};
    uint64_t seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO_BUF struct buf stream = {0};
        AUTO_BUF struct buf expected = {0};
        AUTO_BUF struct buf held = {0};
        AUTO_BUF struct buf out = {0};
        struct events events = {0};
        const char *end = PICK_FROM(&seed, ends);

        for (size_t count = 1 + pick(&seed, 5); count; count--)
            add_event(&stream, &expected, end, &seed);
        for (struct span rest = buf_span(&stream); rest.len;) {
            buf_add(&held, span_take(&rest, 1 + pick(&seed, (size_t)1 << pick(&seed, 9))));
            for (size_t length; (length = events_scan(&events, buf_span(&held)));) {
                add_filtered(&out, span_head(buf_span(&held), length));
                buf_consume(&held, length);
            }
        }
        assert_string_equal(buf_text(&out), buf_text(&expected));
    }
}

static void add_packet(struct buf *out, struct span line)
{
    buf_printf(out, "%04zx", line.len + 4);
    buf_add(out, line);
}

static void make_push(struct buf *out, size_t count, uint64_t *seed)
{
    bool is_signed = pick(seed, 2);
    if (pick(seed, 2))
        add_packet(out, SPAN("shallow " OLD "\n"));
    if (is_signed) {
        add_packet(out, SPAN("push-cert\0 report-status\n"));
        add_packet(out, SPAN("certificate version 0.1\n"));
        add_packet(out, SPAN("\n"));
    }
    for (size_t i = 0; i < count; i++)
        add_packet(out, i % 2 ? SPAN(OLD " " ZERO " refs/b\n") : SPAN(ZERO " " OLD " refs/a\n"));
    if (is_signed) {
        add_packet(out, SPAN("-----BEGIN PGP SIGNATURE-----\n"));
        add_packet(out, SPAN("push-cert-end\n"));
    }
    buf_add_text(out, "0000PACK0000");
}

static void describe_push(struct buf *out, struct span bytes)
{
    AUTO_FREE char *copy = exact_copy(bytes);
    struct push push = {0};
    buf_add_text(out, push_read(&push, &(struct span){copy, bytes.len}) ?: "good");
    for (size_t i = 0; i < push.count; i++)
        buf_printf(out, " %c%.*s", push.updates[i].kind == GIT_DELETE ? '-' : '+',
                   SPAN_ARGS(push.updates[i].name));
    mem_free(push.updates);
}

TEST(a_push_is_the_same_however_it_is_split)
{
    static const char *const meanings[] = {"", "good +refs/a", "good +refs/a -refs/b"};
    uint64_t seed = 3;
    for (int round = 0; round < 5 * ROUNDS; round++) {
        AUTO_BUF struct buf bytes = {0};
        AUTO_BUF struct buf whole = {0};
        AUTO_BUF struct buf early = {0};
        size_t count = 1 + pick(&seed, 2);
        bool is_damaged = pick(&seed, 2);

        make_push(&bytes, count, &seed);
        if (is_damaged)
            buf_bytes(&bytes)[pick(&seed, buf_len(&bytes))] = "0\n f"[pick(&seed, 5)];
        describe_push(&whole, buf_span(&bytes));

        size_t come = 0;
        size_t offset = 0;
        while (come < buf_len(&bytes) &&
               !push_has_commands(span_head(buf_span(&bytes), come), &offset))
            come += 1 + pick(&seed, 20);
        describe_push(&early, span_head(buf_span(&bytes), come));
        assert_string_equal(buf_text(&early), buf_text(&whole));
        if (!is_damaged)
            assert_string_equal(buf_text(&whole), meanings[count]);
    }
}

TEST(globs_match_whole_names)
{
    static const struct {
        const char *glob, *name;
        bool strictly, generously;
    } cases[] = {
        {"a", "a", 1, 1},        {"a", "ab", 0, 0},        {"a", "ba", 0, 0},
        {"a*", "a", 1, 1},       {"a/*", "a/b/c", 1, 1},   {"a/**", "a/b/c", 1, 1},
        {"*b*c", "abbcc", 1, 1}, {"*b*c", "abbcd", 0, 0},  {"a?c", "abc", 1, 1},
        {"a?", "a", 0, 0},       {"get_*", "GET_x", 0, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_STRLIST struct strlist globs = {0};
        struct span name = span_of(cases[i].name);
        struct error err;
        assert_true(glob_add(&globs, span_of(cases[i].glob), RULE_GRANTS, &err));
        assert_int_equal(!!glob_find(&globs, name, MATCH_STRICT), cases[i].strictly);
        assert_int_equal(!!glob_find(&globs, name, MATCH_LOOSE), cases[i].generously);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_is_read_as_jansson_reads_it),
        cmocka_unit_test(events_are_the_same_however_they_are_split_and_none_waits),
        cmocka_unit_test(a_push_is_the_same_however_it_is_split),
        cmocka_unit_test(globs_match_whole_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
