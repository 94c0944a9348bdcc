/* The agent's copy of a git config file, and which of its changes come back. */
#include "sandbox/git/git_config.h"

#include <stdlib.h>

#include "sandbox/git/git_keys.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/commits/config_merge.h"
#include "tests/unit/unit.h"

#define CONFIG "/nowhere/project/.git/config"
#define ORIGIN "[remote \"origin\"]\n\turl = https://example.test/a\n"
#define SECRET_ORIGIN "[remote \"origin\"]\n\turl = https://me:SECRET@example.test/a\n"
#define TRACKING "[branch \"x\"]\n\tremote = origin\n\tmerge = refs/heads/x\n"
#define UP "[remote \"up\"]\n\turl = https://up.test/a\n"
#define TAGS "\tfetch = +refs/tags/*:refs/tags/*\n"
#define HEADER "[http \"https://example.test/\"]\n\textraheader = AUTHORIZATION: basic SECRET\n"

static struct error err;

static char *sanitized(const char *text)
{
    AUTO_BUF struct buf out = {0};
    assert_true(git_config_sanitize(span_of(text), &out, &err));
    return span_dup(buf_span(&out));
}

static void merge_at(struct config_merge *merge, const char *path, const char *host,
                     const char *changed)
{
    AUTO_FREE char *given = sanitized(host);
    if (!config_merge_run(merge, path, span_of(given), span_of(changed), span_of(host), &err))
        fail_msg("%s", err.text);
}

TEST(a_file_without_credentials_is_copied_byte_for_byte)
{
    const char *text = "# mine\r\n[User]\r\n  Email=a@b.test\r\n[remote \"x\"]\nurl=git@b.test:c\n";
    AUTO_FREE char *copy = sanitized(text);
    assert_string_equal(copy, text);
}

TEST(p1_credentials_are_removed_in_every_spelling)
{
    static const char *const cases[][2] = {
        {SECRET_ORIGIN, ORIGIN},
        {"[remote \"origin\"]\nURL=\"https://SECRET@example.test/a\"\n", ORIGIN},
        {"[remote \"origin\"]\nurl=https://a@b.test:SECRET@example.test/a\n", ORIGIN},
        {"[remote \"origin\"]\nurl=https://me:SEC\\\nRET@example.test/a\n", ORIGIN},
        {"# url = https://SECRET@example.test/\n" ORIGIN, ORIGIN},
        {HEADER ORIGIN, ORIGIN},
        {"[remote \"origin\"]\nurl=https://me:SEC/RET@example.test/a\n", ORIGIN},
        {"[remote \"origin\"]\nurl=https://example.test/a?code=SECRET\n", ORIGIN},
        {ORIGIN "; key = SECRET\n", ORIGIN},
        {ORIGIN "# was 3f9a1c7e2b40\n", ORIGIN},
        {"[filter \"a\"]\nclean = openssl enc -pass pass:x\n", "[filter \"a\"]\n\tclean = false\n"},
        {"[merge \"a\"]\ndriver = x 9f86d081884c7d659a2feaa0\n",
         "[merge \"a\"]\n\tdriver = false\n"},
        {"[url \"https://SECRET@example.test/\"]\ninsteadOf = x:\n", ""},
        {"[credential]\nhelper = \"!f() { echo SECRET; }; f\"\n", ""},
        {"[github]\ntoken = SECRET\n[sendemail]\nsmtpPass = SECRET\n", ""},
        {"[alias]\nx = !curl -H 'Authorization: SECRET'\npass = log\n", "[alias]\n\tpass = log\n"},
        {"[filter \"a\"]\nclean = x --token=SECRET123\n", "[filter \"a\"]\n\tclean = false\n"},
        {"[filter \"a\"]\nclean = sed s/password=.*/password=REDACTED/\n",
         "[filter \"a\"]\nclean = sed s/password=.*/password=REDACTED/\n"},
        {"[http]\nproxy = me:SECRET@proxy.test:80\n", "[http]\n\tproxy = proxy.test:80\n"},
        {"[a]\nurl = ssh://git:SECRET@b.test/c\n", "[a]\n\turl = ssh://git@b.test/c\n"},
        {"[branch \"token\"]\nmerge = refs/heads/ghs_x\n",
         "[branch \"token\"]\nmerge = refs/heads/ghs_x\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *copy = sanitized(cases[i][0]);
        assert_string_equal(copy, cases[i][1]);
    }
}

TEST(p1_a_broken_file_that_may_hold_a_credential_is_not_copied)
{
    AUTO_BUF struct buf out = {0};
    assert_false(git_config_sanitize(SPAN(SECRET_ORIGIN "[broken"), &out, &err));
    assert_int_equal(buf_len(&out), 0);
    assert_non_null(strstr(err.text, "line 3"));
    assert_null(strstr(err.text, "SECRET"));
}

TEST(whatever_is_formatted_reads_back)
{
    static const char bytes[] = "ab \t\"\\#;=[].\r\xc3\xa9";
    AUTO_GIT_CONFIG struct git_config written = {0};
    AUTO_GIT_CONFIG struct git_config read = {0};
    AUTO_BUF struct buf text = {0};
    uint64_t seed = 1;

    for (int i = 0; i < 500; i++) {
        char word[8] = "";
        for (size_t j = pick(&seed, sizeof word); j-- > 0;)
            word[j] = bytes[pick(&seed, sizeof bytes - 1)];
        AUTO_FREE char *key = mem_format("a.%s.b", word);
        AUTO_FREE char *value = mem_format("%s%s", word, i % 3 ? "" : "\n");
        git_config_add(&written, key, i % 7 ? value : NULL);
    }
    git_config_format(&written, &text);
    assert_true(git_config_parse(&read, buf_span(&text), &err));
    assert_int_equal(read.count, written.count);
    for (size_t i = 0; i < read.count; i++) {
        assert_string_equal(read.items[i].key, written.items[i].key);
        assert_string_equal(read.items[i].value ?: "(none)", written.items[i].value ?: "(none)");
    }
}

/* Before 2.45, git turns a tab or CR between words into a space. */
static void even_out(struct buf *text)
{
    for (size_t i = 0; i < buf_len(text); i++) {
        if (buf_bytes(text)[i] == '\t' || buf_bytes(text)[i] == '\r')
            buf_bytes(text)[i] = ' ';
    }
}

TEST(the_parser_agrees_with_git_on_random_files)
{
    static const char *const pieces[] = {
        "\n[A]",    "\n[a.B]", "\n[a \"B\\\"\\x\"]",
        "\nKey = ", "\nk-1=",  "\nk\n",
        "\n k = v", "\\\n",    "\r\n",
        "\" #\"",   "\"\"",    "\\t",
        "\\\\",     " ",       "\t",
        "\r",       "v",       ";",
        "#",        "\nk=",    "\"",
        "\\",       "[",       "]",
        "=",        "~", /* stands for NUL */
    };
    uint64_t seed = 1;
    int valid = 0;

    for (int round = 0; round < 400; round++) {
        AUTO_GIT_CONFIG struct git_config config = {0};
        AUTO_BUF struct buf text = {0};
        AUTO_BUF struct buf theirs = {0};
        AUTO_BUF struct buf ours = {0};
        int status;

        buf_add_text(&text, "[s]k=");
        for (size_t count = pick(&seed, 12); count-- > 0;) {
            const char *piece = PICK_FROM(&seed, pieces);
            buf_add(&text, piece[0] == '~' ? span_make("", 1) : span_of(piece));
        }
        const struct git_call call = {.arguments = GIT_LIST("config", "-f", "-", "-z", "--list"),
                                      .input = buf_span(&text),
                                      .status = &status};
        assert_true(git_run(&call, &theirs, &err));
        assert_int_equal(git_config_parse(&config, buf_span(&text), &err), status == 0);
        for (size_t i = 0; i < config.count; i++) {
            const char *value = config.items[i].value;
            buf_printf(&ours, "%s%s%s%c", config.items[i].key, value ? "\n" : "", value ?: "", 0);
        }
        even_out(&ours);
        even_out(&theirs);
        if (!span_equal(buf_span(&ours), buf_span(&theirs)))
            fail_msg("git reads this differently: %s", buf_text(&text));
        valid += status == 0;
    }
    assert_in_range(valid, 100, 380);
}

TEST(tracking_is_merged_and_the_hosts_comments_and_credentials_stay)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    merge_at(&merge, CONFIG, "# mine\n" SECRET_ORIGIN HEADER, ORIGIN TRACKING);
    assert_span(buf_span(&merge.merged), "# mine\n" SECRET_ORIGIN HEADER TRACKING);
    assert_int_equal(merge.held_keys.count + merge.notices.count, 0);
}

TEST(a_renamed_remote_keeps_its_token)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    merge_at(&merge, CONFIG, SECRET_ORIGIN, "[remote \"up\"]\nurl = https://example.test/a\n");
    assert_span(buf_span(&merge.merged),
                "[remote \"up\"]\n\turl = https://me:SECRET@example.test/a\n");
    assert_int_equal(merge.held_keys.count, 0);
}

TEST(a_new_remote_is_merged_and_reported)
{
    static const char *const urls[] = {"https://b.test/c", "git@b.test:c/d.git", "file:///usr",
                                       "ssh://git@[::1]:2/c"};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        AUTO_CONFIG_MERGE struct config_merge merge = {0};
        AUTO_FREE char *changed = mem_format(
            ORIGIN "[remote \"b\"]\n\turl = %s\n\tfetch = +refs/heads/*:refs/remotes/b/*\n",
            urls[i]);
        merge_at(&merge, CONFIG, ORIGIN, changed);
        assert_span(buf_span(&merge.merged), changed);
        assert_int_equal(merge.notices.count, 1);
    }
}

TEST(p7_all_else_is_held_and_leaves_the_hosts_file_alone)
{
    static const char *const cases[][2] = {
        {ORIGIN, ORIGIN "[core]\nfsmonitor = ./x\n"},
        {ORIGIN, ORIGIN "[core]\nworktree = ../x\n"},
        {ORIGIN, ORIGIN "[core]\nbare = true\n"},
        {ORIGIN, ORIGIN "[future]\nkey = 1\n"},
        {ORIGIN, ORIGIN "[remote \"origin\"]\nuploadpack = ./x\n"},
        {ORIGIN, ORIGIN "[remote \"origin\"]\nfetch = +refs/heads/*:refs/heads/*\n"},
        {ORIGIN, ORIGIN "[remote \"b\"]\nurl = ext::sh\nfetch = a:refs/remotes/b/a\n"
                        "[branch \"x\"]\nremote = b\nmerge = refs/heads/x\n"},
        {ORIGIN, ORIGIN "[remote \"b\"]\nurl = helper://x\n"},
        {ORIGIN, ORIGIN "[remote \"b\"]\nurl = ssh://-oProxyCommand=x/\n"},
        {ORIGIN, ORIGIN "[remote \"b\"]\nurl = ./planted\n"},
        {ORIGIN, ORIGIN "[remote \"b\"]\nurl = /nowhere/project/planted\n"},
        {ORIGIN, ORIGIN "[core]\nfilemode = banana\n"},
        {ORIGIN, ORIGIN "[core]\nsymlinks = false\n"},
        {ORIGIN, ORIGIN "[core]\nlogAllRefUpdates = false\n"},
        {ORIGIN, ORIGIN "[core]\nrepositoryFormatVersion = 2\n"},
        {"[core]\nrepositoryFormatVersion = 1\n", "[core]\nrepositoryFormatVersion = 0\n"},
        {"[core]\nrepositoryFormatVersion = 1\n", ""},
        {"", "[extensions]\nobjectFormat = sha256\n"},
        {"[extensions]\nworktreeConfig = true\n", "[extensions]\nworktreeConfig = false\n"},
        {"[extensions]\nworktreeConfig = true\n", ""},
        {"[core]\nbare = true\n", "[extensions]\nworktreeConfig = true\n"},
        {"[core]\nworktree = ../x\n", "[core]\nworktree = ../x\n[extensions]\nworktreeConfig\n"},
        {"[core]\nworktree = ../x\n", ""},
        {ORIGIN, ORIGIN "[merge]\nconflictStyle = x\n"},
        {ORIGIN, ORIGIN "[user]\nname =\n"},
        {ORIGIN, ORIGIN "[user]\nname\n"},
        {ORIGIN, ORIGIN "[submodule]\nactive = :(x)\n"},
        {ORIGIN, ORIGIN "[branch \"x\"]\ndescription = \033[2J\n"},
        {ORIGIN, ORIGIN "partialCloneFilter = sparse:path=/x\n"},
        {ORIGIN, ORIGIN "mirror = true\n"},
        {ORIGIN, ORIGIN "fetch = refs/heads/*:refs/remotes/origin/a\n"},
        {ORIGIN, ORIGIN "fetch = a:refs/remotes/../heads/a\n"},
        {ORIGIN, ORIGIN "fetch = refs/*:refs/remotes/*\n"},
        {UP ORIGIN, UP ORIGIN "fetch = a:refs/remotes/up/a\n"},
        {ORIGIN "pushurl = DISABLED\n", ORIGIN},
        {ORIGIN "promisor = true\n", ORIGIN},
        {ORIGIN TRACKING, TRACKING},
        {ORIGIN TAGS, ORIGIN TAGS "prune = true\n"},
        {ORIGIN TAGS, "[remote \"origin\"]\nurl = https://b.test/\n" TAGS},
        {ORIGIN, ORIGIN "[remote \"planted\"]\npromisor = true\n"},
        {ORIGIN, ORIGIN "[branch \"x\"]\npushRemote = planted\n"},
        {ORIGIN, ORIGIN "[submodule \"s\"]\nupdate = !x\n"},
        {ORIGIN "[core]\nhooksPath = /dev/null\n", ORIGIN},
        {SECRET_ORIGIN, ""},
        {SECRET_ORIGIN, "[remote \"origin\"]\nurl = https://b.test/\n"},
        {ORIGIN "[http]\nextraheader = SECRET\n", "[remote \"origin\"]\nurl = https://b.test/\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CONFIG_MERGE struct config_merge merge = {0};
        merge_at(&merge, CONFIG, cases[i][0], cases[i][1]);
        if (!span_equal(buf_span(&merge.merged), span_of(cases[i][0])))
            fail_msg("this was merged: %s", cases[i][1]);
        assert_int_not_equal(merge.held_keys.count, 0);
        assert_string_not_equal(buf_text(&merge.proposed), cases[i][0]);
    }
}

TEST(p7_a_path_that_an_agent_can_write_is_no_harmless_url)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    merge_at(&merge, "/usr/.git/config", ORIGIN, ORIGIN "[remote \"b\"]\nurl = /usr/bin\n");
    assert_span(buf_span(&merge.merged), ORIGIN);
}

TEST(what_is_held_has_the_merged_keys_and_the_hosts_credentials)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    merge_at(&merge, CONFIG, SECRET_ORIGIN, ORIGIN "[core]\npager = x\n" TRACKING);
    assert_span(buf_span(&merge.proposed), SECRET_ORIGIN TRACKING "[core]\n\tpager = x\n");
    assert_string_equal(merge.held_keys.items[0], "core.pager");
}

TEST(the_hosts_own_changes_stay_and_a_key_that_both_changed_is_held)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    assert_true(config_merge_run(&merge, CONFIG, SPAN("[user]\n\tname = a\n"),
                                 SPAN("[user]\n\tname = b\n\temail = b\n"),
                                 SPAN("[user]\n\tname = c\n[x]\n\ty = z\n"), &err));
    assert_span(buf_span(&merge.merged), "[user]\n\tname = c\n\temail = b\n[x]\n\ty = z\n");
    assert_int_equal(merge.held_keys.count, 1);
}

TEST(p7_a_new_submodule_may_name_only_a_directory_of_its_project)
{
    static const char *const trees[] = {"../../../lib",    "../../../../home", "/etc",
                                        "../../hooks",     "../../../a/../..", "../../../.git",
                                        "../../../a/.git", "../../../",        "../../../docs"};
    for (size_t i = 0; i < COUNT_OF(trees); i++) {
        AUTO_CONFIG_MERGE struct config_merge merge = {.worktree = "/nowhere/project/lib"};
        AUTO_FREE char *text = mem_format("[core]\nbare = false\nworktree = %s\n", trees[i]);
        merge_at(&merge, "/nowhere/project/.git/modules/lib/config", "", text);
        assert_int_equal(merge.held_keys.count, i > 0);
    }
}

TEST(too_many_changes_are_refused)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    AUTO_BUF struct buf text = {0};
    for (int i = 0; i <= CONFIG_MERGE_KEYS_MAX; i++)
        buf_printf(&text, "[branch \"%d\"]\nrebase = true\n", i);
    assert_false(config_merge_run(&merge, CONFIG, SPAN(""), buf_span(&text), SPAN(""), &err));
    assert_non_null(strstr(err.text, "too many"));

    /* Each value of one key counts, and what stays as it was does not. */
    AUTO_BUF struct buf values = {0};
    for (int i = 0; i <= CONFIG_MERGE_KEYS_MAX; i++)
        buf_printf(&values, "[submodule]\nactive = a%d\n", i);
    assert_false(config_merge_run(&merge, CONFIG, SPAN(""), buf_span(&values), SPAN(""), &err));
    AUTO_FREE char *more = mem_format("%s[pull]\n\tff = only\n", buf_text(&text));
    merge_at(&merge, CONFIG, buf_text(&text), more);
    assert_span(buf_span(&merge.merged), more);
}

TEST(p7_only_a_new_setting_that_runs_a_program_counts)
{
    static const char *const programs[] = {"[core]\nfsMonitor = x",
                                           "[core]\nsshCommand = x",
                                           "[filter \"a\"]\nclean = x",
                                           "[include]\npath = x",
                                           "[alias]\nst = !x",
                                           "[remote \"a\"]\nurl = ext::x",
                                           "[credential]\nhelper = x",
                                           "[gpg \"ssh\"]\nprogram = x",
                                           "[pager]\nlog = x",
                                           "[branch \"a\"]\nmergeOptions = -s /x",
                                           "[rebase]\ninstructionFormat = %s%nexec x"};
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        AUTO_FREE char *more = mem_format(ORIGIN "[core]\nfsmonitor = true\n%s", programs[i]);
        assert_true(git_config_adds_program(SPAN(ORIGIN), span_of(more), NULL));
        assert_false(git_config_adds_program(span_of(programs[i]), span_of(more), NULL));
    }
    assert_true(git_config_adds_program(SPAN(""), SPAN("[broken"), NULL));
}

TEST(p1_a_setting_that_may_be_a_credential_is_left_out)
{
    static const char *const cases[][2] = {
        {"alias.a", "!curl -u me:x https://h.test"},
        {"alias.a", "!curl -H \"X-Api-Key: x\" h"},
        {"alias.a", "!OPENAI_API_KEY=x aicommit"},
        {"alias.a", "!sh -c 'tool --password x'"},
        {"alias.a", "!curl 'https://h.test/?a=1&api_key=x'"},
        {"alias.a", "!curl https://h.test/services/T1/q8Zr2LmA0x"},
        {"core.sshcommand", "sshpass -p x ssh"},
        {"openai.key", "x"},
        {"github.pat", "x"},
        {"jira.pwd", "x"},
        {"tool.id", "3f9a1c7e-2b40"},
        {"tool.id", "qZrLmAxPwKdT"},
        {"tool.pin", "123456"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *clean = git_key_without_credential(cases[i][0], cases[i][1]);
        if (clean)
            fail_msg("this is kept: %s", clean);
    }
}

TEST(p8_everyday_settings_are_kept)
{
    static const char *const cases[][2] = {
        {"user.name", "Bearer McDonald-DeVries"},
        {"user.email", "12345678+a1b2c3d4@users.example.test"},
        {"user.signingkey", "3AA5C34371567BD2"},
        {"trailer.sign.key", "Signed-off-by: "},
        {"alias.lg", "log --pretty=format:'%C(#ff8800)%h%Creset %Cgreen%ad' --author=me"},
        {"alias.up", "!git push -u origin HEAD:main && git branch --sort=-committerdate"},
        {"alias.pr", "!curl -H \"X-Api-Key: $KEY\" --user \"me:$(pass show x)\" h"},
        {"filter.a.clean",
         "\"/nix/store/9krlzvny65gdc8s7kpb6lkx8cd02c25b-x/bin/python3\" -m nbstripout"},
        {"filter.a.clean", "\"git-crypt\" clean --key-name=team2024"},
        {"filter.a.clean", "openssl enc -aes-256-cbc -pbkdf2 -pass file:keys/a1"},
        {"filter.a.clean", "gpg -e -r 3AA5C34371567BD23AA5C34371567BD2"},
        {"filter.a.clean", "sed -e 's/API_KEY=.*/API_KEY=xxx/' | grep -v password: %f"},
        {"filter.a.clean", "docker run -u 1000:1000 -i tool"},
        {"merge.a.driver", "npx npm-merge-driver merge %A %O %B %P"},
        {"remote.origin.url", "https://gist.example.test:8443/9f86d081884c7d659a2feaa0@x.git"},
        {"branch.a.merge", "refs/heads/fix/3f9a1c7e2b40"},
        {"include.path", "../3f9a1c7e2b40"},
        {"gitflow.prefix.feature", "feature/"},
        {"hooks.allownonascii", "true"},
        {"http.postbuffer", "524288000"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (git_key_has_credential(cases[i][0], cases[i][1]))
            fail_msg("this is lost: %s", cases[i][1]);
    }
}

TEST(a_url_is_merged_without_the_agents_placeholder)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    merge_at(&merge, CONFIG, "", SECRET_ORIGIN TRACKING);
    assert_span(buf_span(&merge.merged), ORIGIN TRACKING);
    assert_true(merge.drops_credential && !merge.held_keys.count);
    assert_string_equal(merge.notices.items[0],
                        "remote.origin.url to https://example.test/a (without its credential)");
}

TEST(p7_config_worktree_does_not_make_a_repository_new)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {.worktree = "/nowhere/project/lib"};
    merge_at(&merge, "/nowhere/project/.git/modules/lib/config.worktree", "",
             "[core]\nbare = false\nworktree = ../../../lib\nsparseCheckout = true\n");
    assert_span(buf_span(&merge.merged), "[core]\n\tsparsecheckout = true\n");
}

TEST(p1_a_new_server_is_held_if_the_users_settings_would_send_it_a_token)
{
    static const struct {
        const char *key, *value, *url;
        bool is_held;
    } cases[] = {
        {"http.extraHeader", "x", "https://b.test/a", true},
        {"http.extraHeader", "x", "http://example.test/a", true},
        {"http.extraHeader", "x", "https://example.test/fork", false},
        {"http.extraHeader", "x", "git@b.test:a", true},
        {"http.extraHeader", "x", "ssh://b.test/a", true},
        {"http.https://example.test.extraHeader", "x", "https://b.test/a", false},
        {"credential.helper", "/home/me/token.sh", "https://b.test/a", true},
        {"credential.helper", "store; echo password=x", "https://b.test/a", true},
        {"credential.helper", "cache --timeout 60", "https://b.test/a", false},
        {"credential.helper", "!/usr/bin/gh auth git-credential", "https://b.test/a", false},
        {"core.askPass", "/home/me/token.sh", "https://b.test/a", true},
        {"url.https://x@a.test.insteadOf", "https://a.test", "https://a.test.b.test/a", true},
        {"url.https://x@a.test.insteadOf", "https://a.test", "https://a.test/a", false},
        {"url./usr/.insteadOf", "my:", "my:../nowhere/project/planted", true},
    };
    setenv("GIT_CONFIG_COUNT", "1", true);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CONFIG_MERGE struct config_merge merge = {0};
        AUTO_FREE char *changed = mem_format(ORIGIN "[remote \"b\"]\nurl = %s\n", cases[i].url);
        setenv("GIT_CONFIG_KEY_0", cases[i].key, true);
        setenv("GIT_CONFIG_VALUE_0", cases[i].value, true);
        merge_at(&merge, CONFIG, ORIGIN, changed);
        if (merge.held_keys.count != cases[i].is_held)
            fail_msg("wrong for %s with %s = %s", cases[i].url, cases[i].key, cases[i].value);
    }
    unsetenv("GIT_CONFIG_COUNT");
}

TEST(every_merged_key_is_named_and_the_unusual_ones_are_announced)
{
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    merge_at(&merge, CONFIG, ORIGIN UP,
             ORIGIN "[user]\nemail = b\n[remote \"b\"]\nurl = /usr\n[branch \"\033\"]\nrebase\n");
    assert_int_equal(merge.merged_keys.count, 4);
    assert_string_equal(merge.merged_keys.items[0], "user.email = b");
    assert_null(strchr(merge.merged_keys.items[2], '\033'));
    assert_string_equal(merge.merged_keys.items[3], "remote.up.url is removed");
    assert_int_equal(merge.notices.count, 3);
    assert_string_equal(merge.notices.items[1], "remote.b.url to /usr");
}

TEST(p7_an_alias_counts_only_if_it_can_run_a_program)
{
    static const char *const plain[] = {"status", "status -sb", "log --format='%h %s' --graph",
                                        "rebase -i --autosquash", "pull --rebase"};
    static const char *const others[] = {"!x",
                                         "-c core.pager=x log",
                                         "--exec-path=. status",
                                         "rebase -x y",
                                         "rebase -ix y",
                                         "fetch --upload-pack=x",
                                         "fetch ./planted",
                                         "bisect run x",
                                         "config core.pager x",
                                         "submodule foreach x",
                                         "grep -Ox y",
                                         "log --output=x",
                                         "log --o''ut\\put=x",
                                         "merge -s /x",
                                         "other",
                                         "status/x",
                                         ""};
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        assert_false(git_key_runs_program("alias.cmd", plain[i]));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_true(git_key_runs_program("alias.a", others[i]));

    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    merge_at(&merge, CONFIG, ORIGIN, ORIGIN "[alias]\nst = status\n");
    assert_span(buf_span(&merge.merged), ORIGIN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_without_credentials_is_copied_byte_for_byte),
        cmocka_unit_test(p1_credentials_are_removed_in_every_spelling),
        cmocka_unit_test(p1_a_broken_file_that_may_hold_a_credential_is_not_copied),
        cmocka_unit_test(whatever_is_formatted_reads_back),
        cmocka_unit_test(the_parser_agrees_with_git_on_random_files),
        cmocka_unit_test(tracking_is_merged_and_the_hosts_comments_and_credentials_stay),
        cmocka_unit_test(a_renamed_remote_keeps_its_token),
        cmocka_unit_test(a_new_remote_is_merged_and_reported),
        cmocka_unit_test(p7_all_else_is_held_and_leaves_the_hosts_file_alone),
        cmocka_unit_test(p7_a_path_that_an_agent_can_write_is_no_harmless_url),
        cmocka_unit_test(what_is_held_has_the_merged_keys_and_the_hosts_credentials),
        cmocka_unit_test(the_hosts_own_changes_stay_and_a_key_that_both_changed_is_held),
        cmocka_unit_test(p7_a_new_submodule_may_name_only_a_directory_of_its_project),
        cmocka_unit_test(too_many_changes_are_refused),
        cmocka_unit_test(p7_only_a_new_setting_that_runs_a_program_counts),
        cmocka_unit_test(p1_a_setting_that_may_be_a_credential_is_left_out),
        cmocka_unit_test(p8_everyday_settings_are_kept),
        cmocka_unit_test(a_url_is_merged_without_the_agents_placeholder),
        cmocka_unit_test(p7_config_worktree_does_not_make_a_repository_new),
        cmocka_unit_test(p1_a_new_server_is_held_if_the_users_settings_would_send_it_a_token),
        cmocka_unit_test(every_merged_key_is_named_and_the_unusual_ones_are_announced),
        cmocka_unit_test(p7_an_alias_counts_only_if_it_can_run_a_program),
    };
    setenv("GIT_CONFIG_GLOBAL", "/dev/null", true);
    setenv("GIT_CONFIG_NOSYSTEM", "1", true);
    setenv("POSTERN_STATE", "/nowhere/state", true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
