#include "proxy/inspect/git/push.h"

#include "policy/rules/git_rules.h"
#include "tests/unit/unit.h"

#define ROUNDS 2000
#define OLD "1111111111111111111111111111111111111111"
#define ZERO "0000000000000000000000000000000000000000"

/* In a block of just its size, so that a sanitizer sees any reading past the end. */
static char *exact_copy(struct span text)
{
    return memcpy(mem_alloc(text.len ?: 1), text.ptr, text.len);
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
    struct git_push push = {0};
    struct error err;
    bool is_read = git_push_read(&push, &(struct span){copy, bytes.len}, &err);
    buf_add_text(out, is_read ? "good" : err.text);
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
               !git_push_has_commands(span_head(buf_span(&bytes), come), &offset))
            come += 1 + pick(&seed, 20);
        describe_push(&early, span_head(buf_span(&bytes), come));
        assert_string_equal(buf_text(&early), buf_text(&whole));
        if (!is_damaged)
            assert_string_equal(buf_text(&whole), meanings[count]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_push_is_the_same_however_it_is_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
