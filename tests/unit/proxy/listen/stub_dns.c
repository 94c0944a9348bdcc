#include "proxy/listen/stub_dns.h"
#include "tests/unit/unit.h"

#define ASKING "id\1\0\0\1\0\0\0\0\0\0"
#define ANSWERING(code, answers) "id\x85" code "\0\1\0" answers "\0\0\0\0"
#define BARE(flags) "id" flags "\0\0\0\0\0\0\0\0"
#define NAME "\3ApI\4test\0"
#define A "\0\1\0\1"
#define AAAA "\0\x1c\0\1"
#define RECORD "\xc0\x0c" A "\0\0\0\x3c\0\4"
#define EDNS "\0\0\x29\x10\0\0\0\0\0\0\0"

static bool find(const void *context, const struct host *name, struct address *address)
{
    (void)context;
    return strcmp(name->name, "api.test") == 0 && address_parse(address, SPAN("192.0.2.1"));
}

#define CASE(query, answer)                 \
    {                                       \
        SPAN_INIT(query), SPAN_INIT(answer) \
    }
static const struct {
    struct span query, answer;
} cases[] = {
    CASE(ASKING NAME A, ANSWERING("\x80", "\1") NAME A RECORD "\xc0\0\2\1"),
    CASE(ASKING NAME A EDNS, ANSWERING("\x80", "\1") NAME A RECORD "\xc0\0\2\1"),
    CASE(ASKING NAME AAAA, ANSWERING("\x80", "\0") NAME AAAA),
    CASE(ASKING "\1a\11localhost\0" A,
         ANSWERING("\x80", "\1") "\1a\11localhost\0" A RECORD "\x7f\0\0\1"),
    CASE(ASKING "\2no\0" A, ANSWERING("\x83", "\0") "\2no\0" A),
    CASE(ASKING "\0" A, ANSWERING("\x83", "\0") "\0" A),
    CASE(ASKING "\10api.test\0" A, BARE("\x85\x81")),
    CASE(ASKING "\xc0\x0c" A, BARE("\x85\x81")),
    CASE(ASKING NAME "\0\1", BARE("\x85\x81")),
    CASE("id\1\0\0\2\0\0\0\0\0\0" NAME A NAME A, BARE("\x85\x81")),
    CASE("id\x28\0\0\1\0\0\0\0\0\0" NAME A, BARE("\xac\x84")),
    CASE(ANSWERING("\x80", "\0") NAME A, ""),
    CASE("id\1", ""),
};

TEST(each_query_gets_its_answer)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf answer = {0};
        dns_answer(&answer, cases[i].query, find, NULL);
        if (!span_equal(buf_span(&answer), cases[i].answer))
            fail_msg("case %zu", i);
    }
}

TEST(an_answer_to_damaged_bytes_is_small_and_gets_no_answer_itself)
{
    for (uint64_t round = 0, seed = 1; round < 20000; round++) {
        struct span sound = PICK_FROM(&seed, cases).query;
        size_t len = pick(&seed, 2) ? sound.len : 1 + pick(&seed, sound.len);
        AUTO_FREE char *query = memcpy(mem_array(len, 1), sound.ptr, len);
        AUTO_BUF struct buf answer = {0};
        AUTO_BUF struct buf echo = {0};

        query[pick(&seed, len)] = (char)pick(&seed, 256);
        dns_answer(&answer, span_make(query, len), find, NULL);
        dns_answer(&echo, buf_span(&answer), find, NULL);
        assert_true(buf_len(&answer) <= len + SPAN(RECORD).len + 4);
        assert_int_equal(buf_len(&echo), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_query_gets_its_answer),
        cmocka_unit_test(an_answer_to_damaged_bytes_is_small_and_gets_no_answer_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
