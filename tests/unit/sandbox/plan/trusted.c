/* Which paths count as those that root alone can change. */
#include "sandbox/plan/trusted.h"

#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define OTHER 1234

static char directory[] = "/tmp/postern-trusted-XXXXXX";
static char *program;

static int make_program(void **state)
{
    (void)state;
    if (!mkdtemp(directory))
        return -1;
    program = path_join(directory, "program");
    return mknod(program, S_IFREG | 0755, 0) || setenv("PATH", directory, true) ||
           setenv("POSTERN_STATE", directory, true);
}

static int remove_program(void **state)
{
    (void)state;
    unlink(program);
    mem_free(program);
    return rmdir(directory);
}

static void set(const char *path, uid_t user, gid_t group, mode_t mode)
{
    if (geteuid() != 0 || chown(path, user, group) < 0) {
        print_message("only root can give a file to another user\n");
        skip();
    }
    assert_int_equal(chmod(path, mode), 0);
}

static bool is_found(void)
{
    AUTO_FREE char *found = trusted_find_program(&(struct plan){0}, "program");
    return found != NULL;
}

TEST(a_program_that_others_can_change_is_passed_over)
{
    static const struct {
        uid_t user;
        gid_t group;
        mode_t mode;
        bool suits_directory, suits_program;
    } cases[] = {
        {0, 0, 0755, true, true},        {0, OTHER, 0755, true, true},
        {0, 0, 0775, true, true},        {0, OTHER, 0775, false, false},
        {0, 0, 0757, false, false},      {OTHER, 0, 0755, false, false},
        {0, 0, 01777, true, false},      {0, OTHER, 01775, true, false},
        {OTHER, 0, 01777, false, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set(directory, 0, 0, 0755);
        set(program, cases[i].user, cases[i].group, cases[i].mode);
        assert_int_equal(is_found(), cases[i].suits_program);
        set(program, 0, 0, 0755);
        set(directory, cases[i].user, cases[i].group, cases[i].mode);
        assert_int_equal(is_found(), cases[i].suits_directory);
    }
}

TEST(a_closed_way_has_no_sticky_directory)
{
    set(program, 0, 0, 0755);
    set(directory, 0, 0, 01777);
    assert_true(trusted_is_roots(program, TRUSTED_STICKY));
    assert_false(trusted_is_roots(program, TRUSTED_CLOSED));
    assert_false(trusted_is_roots(directory, TRUSTED_STICKY));
    assert_true(trusted_is_roots("/usr", TRUSTED_CLOSED));
}

TEST(an_access_list_does_not_pass_for_roots_group)
{
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } list = {{htole32(POSIX_ACL_XATTR_VERSION)},
              {{htole16(ACL_USER_OBJ), htole16(7)},
               {htole16(ACL_USER), htole16(7), htole32(OTHER)},
               {htole16(ACL_GROUP_OBJ), htole16(5)},
               {htole16(ACL_MASK), htole16(7)},
               {htole16(ACL_OTHER), htole16(5)}}};

    set(program, 0, 0, 0755);
    set(directory, 0, 0, 0775);
    assert_true(is_found());
    if (setxattr(directory, "system.posix_acl_access", &list, sizeof list, 0) < 0 &&
        errno == EOPNOTSUPP) {
        print_message("/tmp has no access lists\n");
        skip();
    }
    assert_false(is_found());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_that_others_can_change_is_passed_over),
        cmocka_unit_test(a_closed_way_has_no_sticky_directory),
        cmocka_unit_test(an_access_list_does_not_pass_for_roots_group),
    };
    return cmocka_run_group_tests(tests, make_program, remove_program);
}
