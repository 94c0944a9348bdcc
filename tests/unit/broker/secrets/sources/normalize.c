/* Secrets as people really save them. */
#include "broker/secrets/sources/normalize.h"

#include "ipc/message.h"
#include "tests/unit/unit.h"

static struct error err;

static struct secret *normalize(struct span bytes, enum source_use use,
                                enum normalize_checks checks)
{
    AUTO_SECRET struct secret *raw = secret_new_unlocked(bytes);
    return normalize_secret(raw, use, checks, &err);
}

static void a_secret_is_normalized(void **state)
{
    (void)state;
    static const struct span cases[][2] = {
        {SPAN_INIT(" \tk y!\r\n\r\n"), SPAN_INIT("k y!")},
        {SPAN_INIT("\xef\xbb\xbfkeys\n"), SPAN_INIT("keys")},
        {SPAN_INIT("\xff\xfek\0e\0y\0s\0\r\0\n\0"), SPAN_INIT("keys")},
        {SPAN_INIT("\xfe\xff\0k\0\xe9\x20\xac\xd8\x3d\xdd\x11"),
         SPAN_INIT("k\u00e9\u20ac\U0001f511")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_SECRET struct secret *out = normalize(cases[i][0], SOURCE_FOR_HEADER, CHECK_FORM);
        assert_string_equal(secret_reveal(out).ptr, cases[i][1].ptr);
    }
}

static void an_unusable_secret_gets_its_cause(void **state)
{
    (void)state;
    static char longest[SECRET_LENGTH_MAX + 1];
    memset(longest, 'k', sizeof longest);
    const struct {
        struct span raw;
        const char *cause;
    } cases[] = {
        {SPAN("\xef\xbb\xbf \r\n"), "empty"},
        {SPAN("key\n"), "too short"},
        {span_make(longest, sizeof longest), "too long"},
        {SPAN("keys\rmore"), "line break"},
        {SPAN("keys\0more"), "control"},
        {SPAN("\xff\xfek\0e"), "UTF-16"},
        {SPAN("\xff\xfe\x3d\xd8"), "UTF-16"},
        {SPAN("\xff\xfe\x11\xdd"), "UTF-16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(normalize(cases[i].raw, SOURCE_FOR_HEADER, CHECK_FORM));
        assert_non_null(strstr(err.text, cases[i].cause));
    }
}

TEST(only_a_key_that_is_ascii_text_is_trimmed)
{
    static const struct span cases[][2] = {
        {SPAN_INIT(" key\r\n"), SPAN_INIT("key")},
        {SPAN_INIT(" k\xffy\n"), SPAN_INIT(" k\xffy\n")},
        {SPAN_INIT("\xff\xfe\x01"), SPAN_INIT("\xff\xfe\x01")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_SECRET struct secret *out = normalize(cases[i][0], SOURCE_FOR_KEY, CHECK_SYNTAX);
        assert_string_equal(secret_reveal(out).ptr, cases[i][1].ptr);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_is_normalized),
        cmocka_unit_test(an_unusable_secret_gets_its_cause),
        cmocka_unit_test(only_a_key_that_is_ascii_text_is_trimmed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
