/* Tools are taken out of server-sent events the same however the bytes are split. */
#include "proxy/inspect/mcp/sse.h"

#include "policy/rules/glob.h"
#include "proxy/inspect/mcp/tool_list.h"
#include "tests/unit/unit.h"

#define ROUNDS 2000

/* Does what the filter does, with tools whose names start with "no" refused. */
static void add_filtered(struct buf *out, struct span piece)
{
    AUTO_BUF struct buf data = {0};
    AUTO_BUF struct buf changed = {0};
    AUTO(tool_list_free) struct tool_list list = {0};
    struct inspect_result results[2] = {0};

    sse_add_data(&data, piece);
    assert_true(tool_list_read(&list, buf_span(&data), &(struct error){0}));
    assert_in_range(list.count, 0, COUNT_OF(results));
    for (size_t i = 0; i < list.count; i++)
        results[i].refusal = span_starts_with(list.tools[i].name, SPAN("no"));
    tool_list_add_allowed(&changed, &list, buf_span(&data), results);
    if (list.count)
        sse_add_changed(out, piece, buf_span(&changed));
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
        struct sse_scanner events = {0};
        const char *end = PICK_FROM(&seed, ends);

        for (size_t count = 1 + pick(&seed, 5); count; count--)
            add_event(&stream, &expected, end, &seed);
        for (struct span rest = buf_span(&stream); rest.len;) {
            buf_add(&held, span_take(&rest, 1 + pick(&seed, (size_t)1 << pick(&seed, 9))));
            for (size_t length; (length = sse_scan(&events, buf_span(&held)));) {
                add_filtered(&out, span_head(buf_span(&held), length));
                buf_consume(&held, length);
            }
        }
        assert_string_equal(buf_text(&out), buf_text(&expected));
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
        cmocka_unit_test(events_are_the_same_however_they_are_split_and_none_waits),
        cmocka_unit_test(globs_match_whole_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
