/* The host's git, run on a repository that an agent has written; and how repositories are found. */
#include <stdlib.h>
#include <unistd.h>

#include "sandbox/git/git_run.h"
#include "tests/unit/unit.h"

static char base[] = "/tmp/postern-git-test-XXXXXX";
static struct error err;

static void shell(const char *script)
{
    AUTO_FREE char *line = mem_format("set -e; cd %s; %s", base, script);
    assert_int_equal(system(line), 0); /* NOLINT(cert-env33-c) */
}

static int make_base(void **state)
{
    (void)state;
    if (!mkdtemp(base) || clearenv() || setenv("PATH", "/usr/bin:/bin", true) ||
        setenv("HOME", base, true))
        return -1;
    shell("git config --global user.name A; git config --global user.email a@b.test;"
          "git config --global init.defaultBranch main; git init -q main; cd main; mkdir -p a/b;"
          "echo one > file; git add file; git commit -qm one; git worktree add -q ../linked");
    return 0;
}

static int remove_base(void **state)
{
    (void)state;
    shell("rm -rf \"$PWD\"");
    return 0;
}

static bool find(struct repository *repository, const char *name)
{
    AUTO_FREE char *path = mem_format("%s/%s", base, name);
    return repository_find(repository, path);
}

TEST(a_repository_is_found_from_below_and_through_a_linked_worktree)
{
    AUTO_REPOSITORY struct repository above = {0};
    AUTO_REPOSITORY struct repository linked = {0};
    assert_true(find(&above, "main/a/b") && find(&linked, "linked"));
    assert_string_equal(above.top + strlen(base), "/main");
    assert_string_equal(linked.git_dir + strlen(base), "/main/.git/worktrees/linked");
    assert_string_equal(linked.common_dir, above.git_dir);
}

TEST(p7_a_git_file_or_link_cannot_claim_another_repository)
{
    struct repository none = {0};
    shell("mkdir file link thief; echo 'gitdir: ../main/.git' > file/.git;"
          "ln -s ../main/.git link/.git; cp linked/.git thief");
    assert_false(find(&none, "file") || find(&none, "link") || find(&none, "thief"));
}

TEST(p7_git_runs_no_program_that_the_repository_names)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_BUF struct buf out = {0};
    int status;

    shell("git clone -q main hostile; cd hostile; echo '* filter=x diff=x' > .gitattributes;"
          "for key in core.fsmonitor filter.x.clean diff.x.textconv diff.external; do"
          " git config $key 'touch ../ran; cat'; done; git config alias.x '!touch ../ran';"
          "echo two > file");
    assert_true(find(&repository, "hostile"));
    assert_true(GIT_RUN(&repository, &out, &err, "status", "--porcelain", "-uno"));
    assert_span(buf_span(&out), " M file\n");
    for (const char *const *name = GIT_LIST("diff", "x"); *name; name++) {
        struct git_call call = {&repository, GIT_LIST(*name), .status = &status};
        assert_true(git_run(&call, NULL, &err));
        assert_int_not_equal(status, 0);
    }
    shell("test ! -e ran; git -C hostile x; test -e ran");
}

TEST(time_and_output_are_bounded_and_the_error_quotes_git)
{
    AUTO_REPOSITORY struct repository repository = {0};
    shell("git init -q stuck; mkfifo stuck/.git/index");
    assert_true(find(&repository, "stuck"));
    assert_false(git_run(
        &(struct git_call){&repository, GIT_LIST("ls-files"), .timeout_seconds = 1}, NULL, &err));
    assert_non_null(strstr(err.text, "did not finish"));
    assert_false(
        git_run(&(struct git_call){.arguments = GIT_LIST("version"), .output_max = 3}, NULL, &err));
    assert_non_null(strstr(err.text, "over 3 bytes"));
    assert_false(GIT_RUN(&repository, NULL, &err, "cat-file", "-p", "no\x1bsuch"));
    assert_non_null(strstr(err.text, "Not a valid object name no"));
    assert_null(strchr(err.text, '\x1b'));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repository_is_found_from_below_and_through_a_linked_worktree),
        cmocka_unit_test(p7_a_git_file_or_link_cannot_claim_another_repository),
        cmocka_unit_test(p7_git_runs_no_program_that_the_repository_names),
        cmocka_unit_test(time_and_output_are_bounded_and_the_error_quotes_git),
    };
    return cmocka_run_group_tests(tests, make_base, remove_base);
}
