/* The line diff: its hunks rebuild the new text, and no shorter edit exists. */
#include <stdlib.h>

#include "cli/workspace/diff.h"
#include "tests/unit/unit.h"

#define LINES_MAX 40

static char *hunks_of(struct span before, struct span after, struct diff_counts *counts)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    *counts = diff_texts(before, after, out);
    fclose(out);
    return text;
}

static struct span take_line(struct span *text)
{
    return span_take(text, span_find(*text, '\n') + 1);
}

static void assert_rebuilds(struct span before, const char *hunks, struct span after)
{
    AUTO_BUF struct buf built = {0};
    unsigned long line = 1;

    for (struct span rest = span_of(hunks); rest.len;) {
        struct span text = take_line(&rest);
        char sign = span_take(&text, 1).ptr[0];
        for (; sign == '@' && line < strtoul(text.ptr + strlen("@ -"), NULL, 10); line++)
            buf_add(&built, take_line(&before));
        if (sign == ' ' || sign == '-') {
            assert_true(span_equal(take_line(&before), text));
            line++;
        }
        if (sign == ' ' || sign == '+')
            buf_add(&built, text);
    }
    buf_add(&built, before);
    assert_true(span_equal(buf_span(&built), after));
}

/* Each line is one letter. */
static size_t common_lines(struct span a, struct span b)
{
    size_t table[LINES_MAX + 1][LINES_MAX + 1] = {0};
    for (size_t i = 1; i <= a.len / 2; i++) {
        for (size_t j = 1; j <= b.len / 2; j++)
            table[i][j] = a.ptr[2 * i - 2] == b.ptr[2 * j - 2]
                              ? table[i - 1][j - 1] + 1
                              : MAX(table[i - 1][j], table[i][j - 1]);
    }
    return table[a.len / 2][b.len / 2];
}

TEST(random_edits_give_the_shortest_patch)
{
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        AUTO_BUF struct buf a = {0};
        AUTO_BUF struct buf b = {0};
        size_t letters = 2 + pick(&seed, 8);
        size_t rarity = 3 + pick(&seed, 30);
        for (size_t count = pick(&seed, LINES_MAX + 1); count > 0; count--) {
            char letter = (char)('a' + pick(&seed, letters));
            size_t fate = pick(&seed, rarity);
            if (fate != 0)
                buf_printf(&a, "%c\n", letter);
            if (fate != 1)
                buf_printf(&b, "%c\n", letter + (fate == 2));
        }
        struct diff_counts counts;
        AUTO_FREE char *hunks = hunks_of(buf_span(&a), buf_span(&b), &counts);
        assert_rebuilds(buf_span(&a), hunks, buf_span(&b));
        size_t common = common_lines(buf_span(&a), buf_span(&b));
        assert_int_equal(counts.removed, buf_len(&a) / 2 - common);
        assert_int_equal(counts.added, buf_len(&b) / 2 - common);
    }
}

TEST(a_patch_past_the_limit_on_edits_is_still_right)
{
    AUTO_BUF struct buf a = {0};
    AUTO_BUF struct buf b = {0};
    struct diff_counts counts;
    uint64_t seed = 2;

    for (int i = 0; i < 10000; i++) {
        buf_printf(&a, "%zu\n", pick(&seed, 50));
        buf_printf(&b, "%zu\n", pick(&seed, 50));
    }
    AUTO_FREE char *hunks = hunks_of(buf_span(&a), buf_span(&b), &counts);
    assert_rebuilds(buf_span(&a), hunks, buf_span(&b));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_edits_give_the_shortest_patch),
        cmocka_unit_test(a_patch_past_the_limit_on_edits_is_still_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
