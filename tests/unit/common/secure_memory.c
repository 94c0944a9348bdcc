/* Secret memory, judged by what the kernel says of it. */
#include "common/secure_memory.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <inttypes.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"

#define NOBODY 65534

static struct error err;

/* Whether it is hidden or locked ("lo"), not dumped ("dd") and not given to children ("dc"). */
static bool is_guarded(const void *block)
{
    AUTO_BUF struct buf maps = {0};
    REQUIRE(block && file_read("/proc/self/smaps", 16 * MIB, &maps, &err));

    bool inside = false, hidden = false;
    for (struct span rest = buf_span(&maps); rest.len;) {
        AUTO_FREE char *line = span_dup(span_take_until(&rest, '\n'));
        char *end;
        uintptr_t start = strtoumax(line, &end, 16);
        if (*end == '-') {
            hidden = strstr(line, "/secretmem");
            inside = start <= (uintptr_t)block && (uintptr_t)block < strtoumax(end + 1, NULL, 16);
        } else if (inside && strstr(line, "VmFlags:")) {
            return (hidden || strstr(line, " lo")) && strstr(line, " dd") && strstr(line, " dc");
        }
    }
    return false;
}

static void assert_in_child(bool (*holds)(void))
{
    int ending = -1;
    pid_t pid = fork();
    if (pid == 0)
        _exit(!holds());
    assert_int_equal(waitpid(pid, &ending, 0), pid);
    assert_int_equal(ending, 0);
}

static bool forbid_memfd_secret(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int call = seccomp_syscall_resolve_name("memfd_secret");
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0) == 0 &&
           seccomp_load(filter) == 0;
}

static char *secure_copy(const char *text)
{
    size_t size = strlen(text) + 1;
    return memcpy(mem_check(secure_alloc(size, &err)), text, size);
}

static bool block_is_guarded(void)
{
    AUTO_SECURE char *block = secure_copy("canary");
    return is_guarded(block) && strcmp(block, "canary") == 0;
}

static bool older_kernel_guards(void)
{
    return forbid_memfd_secret() && block_is_guarded();
}

static void memory_is_guarded(void **state)
{
    (void)state;
    assert_true(block_is_guarded());
    assert_in_child(older_kernel_guards);
}

static bool refuses_without_lock(void)
{
    /* Root may lock any amount. */
    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}) == 0);
    REQUIRE(geteuid() != 0 || setuid(NOBODY) == 0);
    return !secure_alloc(1, &err) && strstr(err.text, "ulimit -l");
}

static void failing_to_lock_is_an_error(void **state)
{
    (void)state;
    assert_in_child(refuses_without_lock);
    assert_null(secure_alloc(SIZE_MAX, &err));
}

static void small_secrets_share_pages_and_are_wiped(void **state)
{
    (void)state;
    char *blocks[200];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = secure_copy("a made-up key of forty characters or so");
    assert_in_range(blocks[COUNT_OF(blocks) - 1] - blocks[0], 1, 16 * KIB);

    secure_free(blocks[0]);
    assert_memory_equal(blocks[0], (char[40]){0}, 40);
    for (size_t i = 1; i < COUNT_OF(blocks); i++)
        secure_free(blocks[i]);
}

static void blocks_never_overlap(void **state)
{
    (void)state;
    struct {
        unsigned char *bytes;
        size_t size;
    } slots[64] = {0};
    unsigned seed = 1;

    for (int round = 0; round < 5000; round++) {
        size_t at = (size_t)rand_r(&seed) % COUNT_OF(slots);
        for (size_t i = 0; i < slots[at].size; i++)
            assert_true(slots[at].bytes[i] == at + 1);
        secure_free(slots[at].bytes);

        slots[at].size = (size_t)rand_r(&seed) % (round % 100 ? 300 : 20000);
        slots[at].bytes = secure_alloc(slots[at].size, &err);
        for (size_t i = 0; i < slots[at].size; i++)
            assert_true(slots[at].bytes[i] == 0);
        memset(slots[at].bytes, (int)at + 1, slots[at].size);
    }
    for (size_t at = 0; at < COUNT_OF(slots); at++)
        secure_free(slots[at].bytes);
}

static bool environment_moves(void)
{
    REQUIRE(setenv("POSTERN_TEST_KEY", "canary", 1) == 0);
    const char *before = getenv("POSTERN_TEST_KEY");
    REQUIRE(before && secure_take_environment(&err));
    const char *after = getenv("POSTERN_TEST_KEY");
    REQUIRE(is_guarded(after) && strcmp(after, "canary") == 0 && !before[0]);

    AUTO_BUF struct buf shown = {0};
    return file_read("/proc/self/environ", 16 * MIB, &shown, &err) &&
           !span_contains(buf_span(&shown), '=');
}

static void the_environment_moves(void **state)
{
    (void)state;
    assert_in_child(environment_moves);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_is_guarded),
        cmocka_unit_test(failing_to_lock_is_an_error),
        cmocka_unit_test(small_secrets_share_pages_and_are_wiped),
        cmocka_unit_test(blocks_never_overlap),
        cmocka_unit_test(the_environment_moves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
