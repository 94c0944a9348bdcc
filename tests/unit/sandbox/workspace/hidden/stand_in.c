/* Which names are hidden and guarded, and that no spelling gets a value into a stand-in (P1). */
#include "sandbox/workspace/hidden/stand_in.h"
#include "sandbox/view/fs_scan.h"
#include "tests/unit/unit.h"

static const struct stand_in_placeholders none;

TEST(names_have_their_kinds)
{
    static const struct {
        const char *path;
        enum name_kind kind;
    } cases[] = {
        {".env", NAME_DOTENV},
        {"/a/.ENV", NAME_DOTENV},
        {".env2", NAME_DOTENV},
        {".env copy", NAME_DOTENV},
        {".env.local.~1~", NAME_DOTENV},
        {"a/prod.env.local", NAME_DOTENV},
        {"prod.env.bak", NAME_DOTENV},
        {"prod.env___jb_old___", NAME_DOTENV},
        {".env.example.local", NAME_DOTENV},
        {".prod.env.swp", NAME_CREDENTIAL},
        {"..env.un~", NAME_CREDENTIAL},
        {".id_rsa.swo", NAME_CREDENTIAL},
        {"#.npmrc#", NAME_NPMRC},
        {".aws/credentials", NAME_LOGIN},
        {"/h/.aws/credentials.bak", NAME_LOGIN},
        {"x.aws/credentials", NAME_ORDINARY},
        {".env/bin/python", NAME_ORDINARY},
        {".env.example~", NAME_ORDINARY},
        {".env-sample", NAME_ORDINARY},
        {".envoy", NAME_ORDINARY},
        {"prod.env.js", NAME_ORDINARY},
        {"~", NAME_ORDINARY},
        {"##", NAME_ORDINARY},
        {"", NAME_ORDINARY},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (names_kind(cases[i].path) != cases[i].kind)
            fail_msg("%s is of kind %d", cases[i].path, names_kind(cases[i].path));
    }
}

TEST(the_guarded_prefix_of_a_path_is_found)
{
    static const char *const cases[][2] = {
        {"a/.vscode/tasks.json", "a/.vscode"},
        {".git/hooks/pre-commit", ".git/hooks"},
        {"sub/.git", "sub/.git"},
        {".git/modules/a/b/config", ".git/modules/a/b/config"},
        {".git/modules/hooks/HEAD", ""},
        {".git/worktrees/fix/commondir", ".git/worktrees/fix/commondir"},
        {".git/refs/heads/config", ""},
        {".git/modules/a/refs/heads/hooks", ""},
        {".claude/settings.json", ".claude"},
        {".claude/worktrees/fix/main.c", ""},
        {".claude/worktrees/fix/.mcp.json", ".claude/worktrees/fix/.mcp.json"},
        {"src/hooks/config", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (names_guarded_length(cases[i][0]) != strlen(cases[i][1]))
            fail_msg("%s has %zu", cases[i][0], names_guarded_length(cases[i][0]));
    }
}

TEST(p7_a_scan_fails_past_its_limit)
{
    AUTO(fs_scan_free) struct fs_scan scan = {.entries = FS_SCAN_ENTRIES_MAX};
    struct error err;
    assert_false(fs_scan_tree(&scan, "/etc", "/nonexistent", &err));
    assert_non_null(strstr(err.text, "too many to search"));
}

static void assert_withheld(bool (*mask)(struct buf *, struct span,
                                         const struct stand_in_placeholders *),
                            const char *text)
{
    AUTO_BUF struct buf out = {0};
    bool withholds = mask(&out, span_of(text), &none);
    if (!withholds || strcasestr(buf_text(&out), "zzq") || strstr(buf_text(&out), "4711"))
        fail_msg("%s gave %s", text, buf_text(&out));
}

/* Every secret here has "zzq" or 4711 in it. */
TEST(p1_no_spelling_of_a_dotenv_file_lets_a_value_through)
{
    static const char *const files[] = {
        "A=zzq",
        "A: zzq\r",
        "# A=zzq",
        "A=1 # zzq",
        "A=1 B=zzq",
        "A=1;zzq",
        "A=true#zzq",
        "zzq",
        "zzq=",
        "ZZQ=",
        "ZZQ4711A==",
        "set A=zzq",
        "user:zzq@host",
        "A\xc2\xa0=zzq",
        "A=\xe2\x80\x9czzq\xe2\x80\x9d",
        "DB_PASSWORD=4711",
        "DB_PASSWORD_PROD=4711",
        "SECRET_KEY_BASE=4711",
        "PIN_CODE=4711",
        "DB_PW2=4711",
        "A=\u201cx\nzzq=y\u201d",
        "adminPin='4711'",
        "CARD=471100",
        "A=4711\nabc123+/def",
        "A=abc\nzzqAb3=",
        "A=abc\nZZQABCD=",
        "A=abc\\\nZZQ=x",
        "A=abc \\\n  ZZQ=4711",
        "A=\"x\nZZQ=4711\n\"",
        "A='x\nZZQ=4711\n' more",
        "A=\"x\nZZQ_X=4711\n",
        "A=x\"y\nZZQ_X=4711\nz\"",
        "A=`x\n# y\nZZQ=4711`;",
        "A=-----BEGIN KEY-----\nabc\nzzq=\n-----END KEY-----",
        "A=\n-----BEGIN KEY-----\nabc\n\nZZQAAAA=\n-----END KEY-----",
        "A={\n  zzq: 4711\n}",
        "A: |\n  zzq: 4711",
        "A=$(cat <<'END'\nZZQ_X=4711\nEND\n)",
        "read -r A <<-END\n\tZZQ_X=4711\nEND",
        "A=$(tool \\\nZZQ_X=4711)",
        "sk-zzq1234567890abcdefghijklmnop: mine",
        "4711zzq=x",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_withheld(stand_in_for_dotenv, files[i]);

    AUTO_BUF struct buf out = {0};
    assert_true(stand_in_for_dotenv(&out, SPAN("A\0=\0z\0z\0q\0"), &none));
    assert_int_equal(buf_len(&out), 0);
}

TEST(keys_after_a_line_that_is_not_understood_are_kept)
{
    AUTO_BUF struct buf out = {0};
    stand_in_for_dotenv(
        &out,
        SPAN("use flake # it's\nA=$(cat <<END\nx\nEND\n)\nB=\"x\ny\"\nPW=it's\nexport "
             "MAX_TOKENS=4096\nRATE=0.5\nUSE_KEY=1\nTOKEN_TTL=60\n"),
        &none);
    assert_string_equal(buf_text(&out),
                        "A=postern-hidden\nB=postern-hidden\nPW=postern-hidden\n"
                        "export MAX_TOKENS=4096\nRATE=0.5\nUSE_KEY=1\nTOKEN_TTL=60\n");
}

TEST(p1_no_spelling_of_an_npmrc_lets_a_value_through)
{
    static const char *const files[] = {
        "_auth=zzq",
        "_password=4711",
        "otp=471100",
        "//r.example.test/:_authToken = \"zzq\"",
        "//r.example.test/zzq4A/:always-auth=true",
        "registry=https://u:zzq@r.example.test/",
        "registry=https://r.example.test/zzq4A/team/",
        "registry=https://r.example.test/?key=zzq",
        "registry=https://zzq0123456789abcd.r.example.test/",
        "registry=https://zzq.example.test/abcdefabcdefabcd/",
        "https-proxy=http://zzq.example.test",
        "; _authToken=zzq",
        "fund=false ; zzq",
        "fund=false\r_auth=zzq",
        "zzq==",
        "zzq",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_withheld(stand_in_for_npmrc, files[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_have_their_kinds),
        cmocka_unit_test(the_guarded_prefix_of_a_path_is_found),
        cmocka_unit_test(p7_a_scan_fails_past_its_limit),
        cmocka_unit_test(p1_no_spelling_of_a_dotenv_file_lets_a_value_through),
        cmocka_unit_test(keys_after_a_line_that_is_not_understood_are_kept),
        cmocka_unit_test(p1_no_spelling_of_an_npmrc_lets_a_value_through),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
