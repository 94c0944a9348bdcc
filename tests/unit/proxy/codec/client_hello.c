#include "proxy/codec/client_hello.h"
#include "tests/unit/unit.h"

#define NAME "db.example.test"

static struct host host;

static void add_vector(struct buf *out, size_t size, struct span bytes)
{
    while (size--)
        buf_add_byte(out, (char)(bytes.len >> (8 * size)));
    buf_add(out, bytes);
}

static void add_name(struct buf *extensions, struct span name)
{
    AUTO_BUF struct buf entry = {0};
    AUTO_BUF struct buf list = {0};
    buf_add_byte(&entry, 0);
    add_vector(&entry, 2, name);
    add_vector(&list, 2, buf_span(&entry));
    buf_add(extensions, SPAN("\0\0"));
    add_vector(extensions, 2, buf_span(&list));
}

/* With a seed, the records have random sizes. */
static void add_hello(struct buf *out, const struct buf *extensions, uint64_t *seed)
{
    AUTO_BUF struct buf body = {0};
    AUTO_BUF struct buf message = {0};
    buf_add(&body, SPAN("\3\3thirty-two bytes that are random\0\0\2\x13\1\1\0"));
    add_vector(&body, 2, buf_span(extensions));
    buf_add_byte(&message, 1);
    add_vector(&message, 3, buf_span(&body));
    for (struct span rest = buf_span(&message); rest.len;) {
        buf_add(out, SPAN("\x16\3\1"));
        add_vector(out, 2, span_take(&rest, seed ? 1 + pick(seed, 30) : 16 * KIB));
    }
}

static enum hello read_with(const struct buf *extensions)
{
    AUTO_BUF struct buf hello = {0};
    add_hello(&hello, extensions, NULL);
    return hello_read(buf_span(&hello), &host);
}

TEST(the_name_is_found_in_any_records_and_only_when_they_are_whole)
{
    AUTO_BUF struct buf extensions = {0};
    buf_add(&extensions, SPAN("\0\x17\0\0"));
    add_name(&extensions, SPAN("DB.Example.Test"));

    for (uint64_t round = 0, seed = 1; round < 100; round++) {
        AUTO_BUF struct buf hello = {0};
        add_hello(&hello, &extensions, &seed);
        for (size_t len = 0; len < buf_len(&hello); len++)
            assert_int_equal(hello_read(span_head(buf_span(&hello), len), &host), HELLO_INCOMPLETE);
        assert_int_equal(hello_read(buf_span(&hello), &host), HELLO_NAMED);
        assert_string_equal(host.name, NAME);
    }
}

TEST(there_is_at_most_one_name_and_it_is_a_hosts)
{
    AUTO_BUF struct buf extensions = {0};
    assert_int_equal(read_with(&extensions), HELLO_NAMELESS);
    add_name(&extensions, SPAN(NAME));
    add_name(&extensions, SPAN("other.example.test"));
    assert_int_equal(read_with(&extensions), HELLO_MALFORMED);

    buf_clear(&extensions);
    add_name(&extensions, SPAN(NAME "\0.other.test"));
    assert_int_equal(read_with(&extensions), HELLO_MALFORMED);
}

TEST(a_hello_has_a_largest_size)
{
    static const char padding[HELLO_MAX - 64];
    AUTO_BUF struct buf extensions = {0};
    buf_add(&extensions, SPAN("\0\x15"));
    add_vector(&extensions, 2, span_make(padding, sizeof padding));
    assert_int_equal(read_with(&extensions), HELLO_MALFORMED);
}

TEST(other_protocols_pass_but_nothing_that_could_hide_a_hello)
{
    static const struct {
        struct span bytes;
        enum hello result;
    } cases[] = {
        {SPAN_INIT("G"), HELLO_NOT_TLS},
        {SPAN_INIT("\0\0\0\x08\x04\xd2\x16\x2f"), HELLO_NOT_TLS}, /* PostgreSQL */
        {SPAN_INIT("\x16\1\0\0\7\0\0\0"), HELLO_NOT_TLS},         /* 278 bytes of MongoDB */
        {SPAN_INIT("\x15\3\1\0\2\1\x5a"), HELLO_MALFORMED},       /* a warning comes first */
        {SPAN_INIT("\x15\0\0\0\2\1\x5a"), HELLO_MALFORMED},
        {SPAN_INIT("\x16\3\1\0\0\x16"), HELLO_MALFORMED}, /* an empty record */
        {SPAN_INIT("\x16\3\1\0\1\2"), HELLO_MALFORMED},   /* a server's hello */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(hello_read(cases[i].bytes, &host), cases[i].result);
}

TEST(a_verdict_on_damaged_bytes_never_changes_as_more_come)
{
    AUTO_BUF struct buf extensions = {0};
    add_name(&extensions, SPAN(NAME));

    for (uint64_t round = 0, seed = 2; round < 2000; round++) {
        AUTO_BUF struct buf hello = {0};
        add_hello(&hello, &extensions, &seed);
        buf_bytes(&hello)[pick(&seed, buf_len(&hello))] = (char)pick(&seed, 256);
        enum hello whole = hello_read(buf_span(&hello), &host);
        for (size_t len = 0; len < buf_len(&hello); len++) {
            enum hello early = hello_read(span_head(buf_span(&hello), len), &host);
            assert_true(early == HELLO_INCOMPLETE || early == whole);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_name_is_found_in_any_records_and_only_when_they_are_whole),
        cmocka_unit_test(there_is_at_most_one_name_and_it_is_a_hosts),
        cmocka_unit_test(a_hello_has_a_largest_size),
        cmocka_unit_test(other_protocols_pass_but_nothing_that_could_hide_a_hello),
        cmocka_unit_test(a_verdict_on_damaged_bytes_never_changes_as_more_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
