/* Secrets as people really save them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "broker/secrets/sources/source.h"
#include "ipc/message.h"

static void a_secret_is_tidied(void **state)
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
        AUTO_BUF struct buf out = {0};
        struct error err;
        assert_true(source_tidy(&out, cases[i][0], SOURCE_FOR_HEADER, &err));
        assert_string_equal(buf_text(&out), cases[i][1].ptr);
    }
}

static void an_unfit_secret_gets_its_cause(void **state)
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
        AUTO_BUF struct buf out = {0};
        struct error err;
        assert_false(source_tidy(&out, cases[i].raw, SOURCE_FOR_HEADER, &err));
        assert_non_null(strstr(err.text, cases[i].cause));
        assert_int_equal(buf_len(&out), 0);
    }
}

static void only_an_ordinary_file_is_read(void **state)
{
    (void)state;
    char path[] = "/dev/null";
    AUTO_ERRAND struct errand errand = {0};
    sources_fetch(NULL, &(struct source){SOURCE_FILE, path}, SOURCE_FOR_HEADER, &errand);
    assert_int_equal(errand.outcome, ERRAND_FAILED);
    assert_non_null(strstr(errand.err.text, "not an ordinary file"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_is_tidied),
        cmocka_unit_test(an_unfit_secret_gets_its_cause),
        cmocka_unit_test(only_an_ordinary_file_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
