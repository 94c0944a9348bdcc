#include "common/secret.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

static void a_secret_is_wiped_with_its_last_reference(void **state)
{
    (void)state;
    struct error err;
    AUTO_SECRET struct secret *neighbor = secret_new(SPAN("keeps the page mapped"), &err);
    struct secret *secret = secret_new(SPAN("canary"), &err);
    const char *bytes = secret_reveal(secret).ptr;

    secret_unref(secret_ref(secret));
    assert_string_equal(bytes, "canary");
    secret_unref(secret);
    assert_memory_equal(bytes, (char[6]){0}, 6);
}

static void secrets_are_compared_by_their_bytes(void **state)
{
    (void)state;
    struct error err;
    AUTO_SECRET struct secret *heap = secret_new_unlocked(SPAN("a\0b"));
    AUTO_SECRET struct secret *locked = secret_lock(heap, &err);
    AUTO_SECRET struct secret *other = secret_new_unlocked(SPAN("a\0c"));

    assert_ptr_not_equal(heap, locked);
    assert_true(secret_equal(heap, locked));
    assert_false(secret_equal(heap, other));
    assert_false(secret_equal(heap, NULL));
    assert_true(secret_equal(NULL, NULL));
}

static void a_header_is_built_around_a_secret(void **state)
{
    (void)state;
    AUTO_SECRET struct secret *pair = secret_new_unlocked(SPAN("a:b"));
    AUTO_SECRET struct secret *encoded = secret_base64(pair);
    AUTO_SECRET struct secret *header = secret_concat("Basic ", encoded, "!");
    assert_string_equal(secret_reveal(header).ptr, "Basic YTpi!");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_is_wiped_with_its_last_reference),
        cmocka_unit_test(secrets_are_compared_by_their_bytes),
        cmocka_unit_test(a_header_is_built_around_a_secret),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
