/* Held changes are stored like an overlay's, and come back through the same apply. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/writable.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/copy/apply.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "tests/unit/unit.h"

static char top[] = "/tmp/postern-held-XXXXXX";
static struct copy *copy;
static struct error err;

#define AT(name)                                           \
    ({                                                     \
        static char path_[PATH_MAX];                       \
        snprintf(path_, sizeof path_, "%s/%s", top, name); \
        path_;                                             \
    })

static void put(const char *name, const char *text)
{
    char *path = AT(name);
    *strrchr(path, '/') = 0;
    assert_true(file_make_directory(path, 0755, &err));
    assert_true(file_replace_unsynced(AT(name), span_of(text), 0644, &err));
}

/* NULL means that there is no such file. */
static void assert_holds(const char *name, const char *expected)
{
    AUTO_BUF struct buf text = {0};
    assert_int_equal(file_read(AT(name), KIB, &text, &err), expected != NULL);
    assert_span(buf_span(&text), expected ? expected : "");
}

static void assert_summary(const char *expected)
{
    AUTO_BUF struct buf text = {0};
    assert_true(changes_summary(copy, &text, &err));
    assert_span(buf_span(&text), expected);
}

static void apply(bool takes_guarded)
{
    const struct changes_options options = {.takes_guarded = takes_guarded};
    AUTO_CHANGES struct changes changes = {0};
    assert_true(changes_compare(&changes, copy, &options, &err));
    assert_true(apply_changes(&changes, &err));
}

static int set_up(void **state __attribute__((unused)))
{
    AUTO_STRLIST struct strlist roots = {0};
    memset(top + strlen(top) - 6, 'X', 6);
    assert_non_null(mkdtemp(top));
    put("host/tools/kept", "kept");
    put("host/tools/edited", "old");
    put("host/tools/deleted", "old");
    STRLIST_ADD(&roots, AT("host"));
    writable_use_state(AT("state"));
    copy = copy_create(AT("state"), NULL, COPY_HELD, roots.items[0], &roots, &err);
    return copy ? 0 : -1;
}

static int tear_down(void **state __attribute__((unused)))
{
    copy_close(copy);
    return tree_remove(AT_FDCWD, top, &err) ? 0 : -1;
}

TEST(a_held_tree_is_applied_only_as_guarded_and_can_be_undone)
{
    AUTO_STRLIST struct strlist conflicts = {0};
    put("private/kept", "kept");
    put("private/edited", "new");
    put("private/shut/added", "new");
    assert_int_equal(mkfifo(AT("private/pipe"), 0600), 0);
    assert_int_equal(chmod(AT("private/shut"), 0300), 0);
    assert_true(held_changes_add(copy, AT("host/tools"), AT("private"), &err));
    put("host/tools/later", "user");
    assert_summary("1 added, 1 modified, 1 deleted");

    apply(false);
    assert_holds("host/tools/edited", "old");
    apply(true);
    assert_holds("host/tools/edited", "new");
    assert_holds("host/tools/shut/added", "new");
    assert_holds("host/tools/deleted", NULL);
    assert_holds("host/tools/later", "user");
    assert_int_equal(access(AT("host/tools/pipe"), F_OK), -1);
    assert_summary("");

    assert_true(apply_undo(copy, false, &conflicts, &err));
    assert_holds("host/tools/edited", "old");
    assert_holds("host/tools/deleted", "old");
}

TEST(a_planted_repository_is_moved_aside_and_comes_back_whole)
{
    put("host/sub/.git/config", "planted");
    assert_int_equal(chmod(AT("host/sub"), 0555), 0);
    assert_true(held_changes_add(copy, AT("host/sub/.git"), AT("host/sub/.git"), &err));
    assert_int_equal(access(AT("host/sub/.git"), F_OK), -1);
    assert_summary("1 added");
    apply(true);
    assert_holds("host/sub/.git/config", "planted");
    assert_int_equal(version_at(AT("host/sub")).mode, S_IFDIR | 0555);
}

TEST(a_file_with_a_hidden_name_comes_back_too)
{
    put("host/.envrc", "");
    assert_true(held_changes_add(copy, AT("host/.envrc"), AT("host/.envrc"), &err));
    apply(true);
    assert_holds("host/.envrc", "");
}

TEST(a_text_and_a_deletion_conflict_with_later_edits)
{
    put("beside/config", "old");
    assert_true(held_changes_add_text(copy, AT("beside/config"), SPAN("new"), &err));
    assert_true(held_changes_add(copy, AT("host/tools"), NULL, &err));
    assert_summary("1 modified, 3 deleted");
    put("beside/config", "user");
    put("host/tools/edited", "user");
    assert_summary("1 modified, 3 deleted, 2 conflicts");
}

int main(void)
{
#define HELD_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        HELD_TEST(a_held_tree_is_applied_only_as_guarded_and_can_be_undone),
        HELD_TEST(a_planted_repository_is_moved_aside_and_comes_back_whole),
        HELD_TEST(a_file_with_a_hidden_name_comes_back_too),
        HELD_TEST(a_text_and_a_deletion_conflict_with_later_edits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
