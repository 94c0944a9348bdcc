/* The grammar of rules, what they match, and the verdicts of sets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fnmatch.h>

#include "common/spelling.h"

#include "policy/rules/rule_set.h"

static void add(struct rule_set *set, enum verdict verdict, const char *text)
{
    struct error err;
    if (!rule_set_add(set, verdict, span_of(text), &err))
        fail_msg("%s", err.text);
}

/* Takes "METHOD SCHEME://HOST[:PORT][/PATH]", and borrows it. */
static struct target request(const char *text)
{
    struct span rest = span_of(text);
    struct target target = {.method = span_take_until(&rest, ' ')};
    struct error err;
    assert_true(scheme_parse(&target.scheme, span_take_until(&rest, ':')));
    span_take(&rest, strlen("//"));
    struct span authority = span_take(&rest, span_find(rest, '/'));
    assert_true(host_parse_authority(&target.host, &target.port, authority, &err));
    target.port = target.port ? target.port : scheme_default_port(target.scheme);
    target.path = rest;
    return target;
}

static bool matches(enum verdict verdict, const char *rule, const char *text)
{
    AUTO_RULE_SET struct rule_set set = {0};
    struct target target = request(text);
    add(&set, verdict, rule);
    return rule_set_find(&set, verdict, &target, UNLIMITED_BUDGET) != NULL;
}

static enum verdict verdict_on(const struct rule_set *set, const char *text)
{
    struct target target = request(text);
    return verdict_judge(&set, 1, &(struct rule_query){&target}, UNLIMITED_BUDGET).verdict;
}

static void rules_have_a_canonical_text(void **state)
{
    static const char *const cases[][2] = {
        {" get,  Head ,GET\tAPI.Example.COM./v1 ", "GET,HEAD api.example.com/v1"},
        {"GET\u00a0a.test\u200b", "GET a.test"},
        {"HTTPS://a.test/", "https://a.test"},
        {"wss://a.test:443/chat", "https://a.test:443/chat"},
        {"a.test/%7e%41%2f%3a%2a/caf\u00e9", "a.test/~A%2F%3A%2A/caf%C3%A9"},
        {"a.test/@s/http://b", "a.test/@s/http://b"},
        {"*.A.test:8443/**", "*.a.test:8443/**"},
        {"http://*:81", "http://*:81"},
        {"tcp://[::0001]:5432/", "tcp://[::1]:5432"},
        {"mkcalendar a.test", "MKCALENDAR a.test"},
        {"a.test/\\:id/\\.*/a\\.json/\\*\\\\", "a.test/\\:id/%2E*/a.json/%2A%5C"},
        {"a.test/report.*/draft\\.*", "a.test/report.*/draft%2E*"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        AUTO_RULE struct rule *rule = rule_parse(span_of(cases[i][0]), &err);
        AUTO_RULE struct rule *again = rule_parse(span_of(cases[i][1]), &err);
        assert_true(rule && again);
        assert_string_equal(rule->text, cases[i][1]);
        assert_string_equal(again->text, cases[i][1]);
    }
}

static void bad_rules_get_their_cause(void **state)
{
    static const char *const cases[][2] = {
        {" ", "empty"},
        {"a.test/x?key=hunter2", "query"},
        {"a.test/x#hunter2", "fragment"},
        {"https://me:hunter2@a.test/", "password"},
        {"https://me:hunter2/x@a.test/", "port"},
        {"a.test b.test", "one rule for each entry"},
        {"a.test/x,", "comma"},
        {"GET", "quotes"},
        {"GET /v1", "host is missing"},
        {"DELTE a.test", "did you mean DELETE"},
        {"ANY a.test", "leave the methods out"},
        {"CONNECT a.test", "tcp://"},
        {"GET,TRACE a.test", "always refused"},
        {"ftp://a.test", "scheme"},
        {"api.*.test", "subdomains"},
        {"*a.test", "subdomains"},
        {".a.test", "*.example.com"},
        {"*.1.2.3.4", "address"},
        {"10.0.0.0/8", "range"},
        {"127.1", "IPv4"},
        {"tcp://a.test", "needs a port"},
        {"tcp://a.test:1/x", "inside"},
        {"GET tcp://a.test:1", "inside"},
        {"a.test/a/../b", "dot segment"},
        {"a.test/a**", "whole segment"},
        {"a.test/repos/{owner}", "write *"},
        {"a.test/\x01", "control"},
        {"\u201ca.test\u201d", "straight quotes"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_RULE_SET struct rule_set set = {0};
        struct error err = {"it is taken"};
        if (rule_set_add(&set, VERDICT_ALLOW, span_of(cases[i][0]), &err) ||
            !strstr(err.text, cases[i][1]) || strstr(err.text, "hunter2"))
            fail_msg("%s: %s", cases[i][0], err.text);
    }
}

static void allow_is_strict_and_deny_is_loose(void **state)
{
    enum {
        NEITHER,
        DENY_ONLY,
        BOTH
    };
    static const struct {
        const char *rule, *request;
        int matched_by;
    } cases[] = {
        {"a.test", "PUT https://A.TEST./x", BOTH},
        {"a.test", "GET http://a.test/", DENY_ONLY},
        {"a.test", "GET https://a.test:8443/", DENY_ONLY},
        {"a.test", "CONNECT tcp://a.test:443", DENY_ONLY},
        {"a.test", "GET https://b.a.test/", NEITHER},
        {"a.test:443", "GET https://a.test:8443/", NEITHER},
        {"https://a.test", "GET http://a.test/", NEITHER},
        {"http://a.test", "GET http://a.test/", BOTH},
        {"tcp://a.test:443", "CONNECT tcp://a.test:443", BOTH},
        {"tcp://a.test:443", "GET https://a.test/", NEITHER},
        {"*.a.test", "GET https://c.b.a.test/", BOTH},
        {"*.a.test", "GET https://a.test/", NEITHER},
        {"*.a.test", "GET https://bada.test/", NEITHER},
        {"*", "GET https://8.8.8.8/", BOTH},
        {"*", "GET http://a.test/", DENY_ONLY},
        {"8.8.8.8", "GET https://[::ffff:8.8.8.8]/", DENY_ONLY},
        {"8.8.8.8", "GET https://[64:ff9b::808:808]/", DENY_ONLY},
        {"GET,HEAD a.test", "head https://a.test/", BOTH},
        {"GET,HEAD a.test", "POST https://a.test/", NEITHER},
        {"a.test/r/*/p", "GET https://a.test/r/x/p", BOTH},
        {"a.test/r/*/p", "GET https://a.test/r/x/y/p", NEITHER},
        {"a.test/r/*/p", "GET https://a.test/r/x%2Fy/p", DENY_ONLY},
        {"a.test/r/*/p", "GET https://a.test/r/x\\y/p", DENY_ONLY},
        {"a.test/r/*/p", "GET https://a.test/r//p", DENY_ONLY},
        {"a.test/r/**", "GET https://a.test/r", BOTH},
        {"a.test/r/**", "GET https://a.test/r/", BOTH},
        {"a.test/r/**", "GET https://a.test/%72/x%2Fy;z", BOTH},
        {"a.test/r/**", "GET https://a.test/rx", NEITHER},
        {"a.test/r/**", "GET https://a.test/r%2fx", DENY_ONLY},
        {"a.test/**/*.zip", "GET https://a.test/a/b.zip/c.zip", BOTH},
        {"a.test/**/*.zip", "GET https://a.test/key.pem;.zip", DENY_ONLY},
        {"a.test/@s%2Fn", "GET https://a.test/@s%2fn", BOTH},
        {"a.test/m:go", "GET https://a.test/m%3Ago", DENY_ONLY},
        {"a.test/%2A", "GET https://a.test/x", NEITHER},
        {"a.test/v/admin", "GET https://a.test/V/ADM%49N", DENY_ONLY},
        {"a.test/v/admin", "GET https://a.test//v///admin/", DENY_ONLY},
        {"a.test/v/admin", "GET https://a.test/v;a=1/;b/admin%3Bc", DENY_ONLY},
        {"a.test/v/admin", "GET https://a.test/v;a%2Fb/%2Fadmin", DENY_ONLY},
        {"a.test/v/admin", "GET https://a.test/v;a%2Fadmin", DENY_ONLY},
        {"a.test/v/admin", "GET https://a.test/v%5cadmin", DENY_ONLY},
        {"a.test/v/admin", "GET https://a.test/v/admin/x", NEITHER},
        {"a.test/\\:id", "GET https://a.test/:id", BOTH},
        {"a.test/\\:id", "GET https://a.test/7", NEITHER},
        {"a.test/%2E*", "GET https://a.test/.env", BOTH},
        {"a.test/%2E*", "GET https://a.test/env", NEITHER},
        {"a.test/\\[a]/\\$HOME/c\\$", "GET https://a.test/[a]/$HOME/c$", BOTH},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (matches(VERDICT_ALLOW, cases[i].rule, cases[i].request) !=
                (cases[i].matched_by == BOTH) ||
            matches(VERDICT_DENY, cases[i].rule, cases[i].request) !=
                (cases[i].matched_by != NEITHER))
            fail_msg("%s on %s", cases[i].rule, cases[i].request);

        AUTO_RULE_SET struct rule_set set = {0};
        add(&set, VERDICT_ASK, cases[i].rule);
        assert_int_equal(verdict_on(&set, cases[i].request),
                         cases[i].matched_by == BOTH ? VERDICT_ASK : VERDICT_NOT_ALLOWED);
        set.allows_rest = true;
        assert_int_equal(verdict_on(&set, cases[i].request),
                         cases[i].matched_by == NEITHER ? VERDICT_ALLOW : VERDICT_ASK);
    }
}

static void a_final_slash_in_deny_or_ask_covers_all_below(void **state)
{
    static const char *const covered[] = {"/v", "/v/", "/v/x", "/v/x/y/", "/V//x", "/v%2Fx"};
    (void)state;
    /* With more than a few rules for a host, the index is used. */
    for (size_t i = 0; i < 4; i++) {
        enum verdict verdict = i % 2 ? VERDICT_ASK : VERDICT_DENY;
        AUTO_RULE_SET struct rule_set set = {0};
        add(&set, VERDICT_ALLOW, "a.test");
        add(&set, verdict, "a.test/v/");
        for (size_t more = 0; more < i / 2 * 10; more++)
            add(&set, verdict, "a.test/w/");
        for (size_t j = 0; j < COUNT_OF(covered); j++) {
            AUTO_FREE char *text = mem_format("GET https://a.test%s", covered[j]);
            assert_int_equal(verdict_on(&set, text), verdict);
        }
        assert_int_equal(verdict_on(&set, "GET https://a.test/vx"), VERDICT_ALLOW);
    }
    assert_true(matches(VERDICT_ALLOW, "a.test/v/", "GET https://a.test/v/"));
    assert_false(matches(VERDICT_ALLOW, "a.test/v/", "GET https://a.test/v/x"));
}

static void a_saved_rule_keeps_its_meaning(void **state)
{
    (void)state;
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "WRITE a.test/:id/.*/$X");
    while (buf_len(&text) + 3 <= RULE_LENGTH_MAX)
        buf_add_text(&text, "/.*");
    struct error err;
    AUTO_RULE struct rule *rule = rule_parse_as(buf_span(&text), RULE_SAVED, &err);
    assert_non_null(rule);
    AUTO_RULE struct rule *again = rule_parse_as(span_of(rule->text), RULE_SAVED, &err);
    assert_non_null(again);
    assert_string_equal(rule->text, again->text);
    assert_true(span_equal(again->path.text, span_skip(buf_span(&text), strlen("WRITE a.test"))));
}

static void ambiguous_paths_are_refused(void **state)
{
    static const char *const bad[] = {
        "/..",       "/./a",   "/a/%2e%2E/b",  "/a/.%2e", "/a/..;x/b",  "/a/..%3bx", "/a%2F..%2Fb",
        "/a\\..\\b", "/a%5c.", "/%252e%252e/", "/..%00",  "/a;%2F../b", "",          "a",
        "*",         "/a b",   "/a?b",         "/a#b",    "/\x7f",
    };
    static const char *const good[] = {"/",     "//",    "/...", "/..a", "/a..",
                                       "/.git", "/a;..", "/%",   "/%2"};
    (void)state;
    struct target target = request("GET https://a.test/");
    struct error err;
    for (size_t i = 0; i < COUNT_OF(bad) + COUNT_OF(good); i++) {
        target.path = span_of(i < COUNT_OF(bad) ? bad[i] : good[i - COUNT_OF(bad)]);
        if (target_check(&target, &err) != (i >= COUNT_OF(bad)))
            fail_msg("%.*s", SPAN_ARGS(target.path));
    }
    AUTO_FREE char *long_path = mem_format("/%0*d", (int)TARGET_PATH_MAX, 0);
    target.path = span_of(long_path);
    assert_false(target_check(&target, &err));
    target.path.len--;
    assert_true(target_check(&target, &err));
    target.method = SPAN("GET /");
    assert_false(target_check(&target, &err));
}

static void deny_beats_ask_beats_allow(void **state)
{
    (void)state;
    AUTO_RULE_SET struct rule_set set = {0};
    assert_int_equal(verdict_on(&set, "GET https://a.test/"), VERDICT_NOT_ALLOWED);
    add(&set, VERDICT_ALLOW, "a.test");
    add(&set, VERDICT_ASK, "POST *.test");
    add(&set, VERDICT_DENY, "*/admin");
    assert_int_equal(verdict_on(&set, "GET https://a.test/"), VERDICT_ALLOW);
    assert_int_equal(verdict_on(&set, "POST https://a.test/"), VERDICT_ASK);
    assert_int_equal(verdict_on(&set, "POST https://b.test/"), VERDICT_ASK);
    assert_int_equal(verdict_on(&set, "POST https://a.test/admin"), VERDICT_DENY);
    assert_int_equal(verdict_on(&set, "trace https://a.test/"), VERDICT_DENY);
}

static void only_a_tcp_rule_opens_a_tunnel(void **state)
{
    (void)state;
    AUTO_RULE_SET struct rule_set set = {0};
    add(&set, VERDICT_ASK, "*.test");
    add(&set, VERDICT_ASK, "tcp://*.test:2");
    add(&set, VERDICT_ALLOW, "tcp://a.test:3");
    assert_int_equal(verdict_on(&set, "CONNECT tcp://a.test:1"), VERDICT_NOT_ALLOWED);
    assert_int_equal(verdict_on(&set, "CONNECT tcp://a.test:2"), VERDICT_ASK);
    assert_int_equal(verdict_on(&set, "CONNECT tcp://a.test:3"), VERDICT_ASK);
}

static void every_set_and_every_method_must_pass(void **state)
{
    (void)state;
    AUTO_RULE_SET struct rule_set agent = {0};
    AUTO_RULE_SET struct rule_set role = {.allows_rest = true};
    AUTO_RULE_SET struct rule_set scope = {0};
    add(&agent, VERDICT_ALLOW, "a.test");
    add(&role, VERDICT_DENY, "DELETE *");
    const struct rule_set *chain[] = {&agent, &role, NULL, &scope};
    struct target target = request("POST https://a.test/");

    struct judgement judgement =
        verdict_judge(chain, 3, &(struct rule_query){&target}, UNLIMITED_BUDGET);
    assert_int_equal(judgement.verdict, VERDICT_ALLOW);
    assert_string_equal(judgement.rule->text, "a.test");

    judgement = verdict_judge(chain, 4, &(struct rule_query){&target}, UNLIMITED_BUDGET);
    assert_true(judgement.verdict == VERDICT_NOT_ALLOWED && judgement.set == 3);

    judgement = verdict_judge(chain, 4, &(struct rule_query){&target, &SPAN("delete"), 1},
                              UNLIMITED_BUDGET);
    assert_true(judgement.verdict == VERDICT_DENY && judgement.set == 1);
    assert_true(span_equal(judgement.method, SPAN("delete")));
    assert_false(
        verdict_allows(&agent, &(struct rule_query){&target, &SPAN("TRACE"), 1}, UNLIMITED_BUDGET));
    assert_false(verdict_allows(NULL, &(struct rule_query){&target}, UNLIMITED_BUDGET));
}

static void connect_is_judged_on_host_and_port(void **state)
{
    (void)state;
    AUTO_RULE_SET struct rule_set set = {0};
    add(&set, VERDICT_ALLOW, "POST *.a.test:8443/x");
    add(&set, VERDICT_ASK, "b.test/x");
    add(&set, VERDICT_DENY, "c.test");
    const char *reached[] = {"GET tcp://x.a.test:8443", "GET tcp://b.test:443",
                             "GET tcp://b.test:9", "GET tcp://x.a.test:9", "GET tcp://c.test:443"};
    for (size_t i = 0; i < COUNT_OF(reached); i++) {
        struct target target = request(reached[i]);
        assert_int_equal(rule_set_reaches(&set, &target.host, target.port), i < 2);
    }
}

static bool covers(const struct rule_set *set, const char *text)
{
    struct error err;
    AUTO_RULE struct rule *rule = rule_parse(span_of(text), &err);
    assert_non_null(rule);
    return rule_set_covers(set, rule, UNLIMITED_BUDGET);
}

static void a_rule_is_inside_a_set_only_wholly(void **state)
{
    static const char *const inside[] = {
        "GET,PUT a.test/v/x/*", "GET a.test/v",   "b.w.test", "*.w.test",
        "*.b.w.test/x",         "b.test/r/x*.zip"};
    static const char *const outside[] = {"a.test/v/x",
                                          "GET,POST a.test/v/x",
                                          "GET a.test",
                                          "GET a.test/*/x",
                                          "GET a.test/v*",
                                          "w.test",
                                          "*.test",
                                          "*",
                                          "http://b.w.test",
                                          "b.w.test:444",
                                          "b.test/r/**",
                                          "b.test/r/*",
                                          "b.test/r/a%2Fb.zip",
                                          "*.b.test/r/a.zip"};
    (void)state;
    AUTO_RULE_SET struct rule_set set = {0};
    add(&set, VERDICT_ALLOW, "GET a.test/v/**");
    add(&set, VERDICT_ALLOW, "PUT a.test/v/x/**");
    add(&set, VERDICT_ALLOW, "*.w.test/**");
    add(&set, VERDICT_ALLOW, "b.test/r/*.zip");
    for (size_t i = 0; i < COUNT_OF(inside); i++)
        assert_true(covers(&set, inside[i]));
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        assert_false(covers(&set, outside[i]));
}

static size_t pick(size_t count)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (seed >> 33) % count;
}

/* `start`, then up to `most` of the words in `pieces`. */
static char *random_text(const char *start, const char *const *pieces, size_t count, size_t most)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, start);
    for (size_t left = pick(most + 1); left; left--)
        buf_add_text(&text, pieces[pick(count)]);
    return span_dup(buf_span(&text));
}

/* Tries every way, and leaves a segment to fnmatch. */
static bool model_matches(struct span pattern, struct span path)
{
    if (!span_take_prefix(&pattern, SPAN("/")))
        return path.len == 0;
    AUTO_FREE char *wanted = span_dup(span_take(&pattern, span_find(pattern, '/')));
    bool is_deep = strcmp(wanted, "**") == 0;
    while (!is_deep || !model_matches(pattern, path)) {
        REQUIRE(span_take_prefix(&path, SPAN("/")));
        AUTO_FREE char *found = span_dup(span_take(&path, span_find(path, '/')));
        if (!is_deep)
            return fnmatch(wanted, found, 0) == 0 && model_matches(pattern, path);
    }
    return true;
}

static void wildcards_agree_with_a_model(void **state)
{
    static const char *const wild[] = {"/**", "/*", "/a", "/b", "/a*", "/*b", "/*a*b", "/ab"};
    static const char *const plain[] = {"/a", "/b", "/ab", "a", "b"};
    (void)state;
    size_t matched = 0;
    for (size_t i = 0; i < 20000; i++) {
        AUTO_FREE char *outer_text = random_text(wild[pick(8)], wild, COUNT_OF(wild), 3);
        AUTO_FREE char *inner_text = random_text(wild[pick(8)], wild, COUNT_OF(wild), 3);
        AUTO_FREE char *path_text = random_text("/a", plain, COUNT_OF(plain), 5);
        struct path outer = path_parse(span_of(outer_text));
        struct path inner = path_parse(span_of(inner_text));
        struct path path = path_parse(span_of(path_text));

        bool expected = model_matches(outer.text, path.text);
        assert_int_equal(path_matches(&outer, &path, MATCH_STRICT, UNLIMITED_BUDGET), expected);
        assert_int_equal(path_matches(&outer, &path, MATCH_LOOSE, UNLIMITED_BUDGET), expected);
        assert_true(path_covers(&outer, &outer, UNLIMITED_BUDGET));
        if (model_matches(inner.text, path.text))
            assert_true(expected ? path_overlaps(&outer, &inner)
                                 : !path_covers(&outer, &inner, UNLIMITED_BUDGET));
        matched += expected;
    }
    assert_in_range(matched, 1000, 19000);
}

static void one_edit_agrees_with_the_edit_distance(void **state)
{
    static const char *const letters[] = {"a", "A", "b", "c"};
    (void)state;
    for (size_t i = 0; i < 5000; i++) {
        AUTO_FREE char *a = random_text("", letters, COUNT_OF(letters), 5);
        AUTO_FREE char *b = random_text("", letters, COUNT_OF(letters), 5);
        struct spelling_guess guess = {.typed = span_of(a)};
        spelling_offer(&guess, b);
        assert_int_equal(spelling_is_one_edit(span_of(a), span_of(b)),
                         guess.best && guess.distance == 1);
    }
}

static void hints_parse_back_and_match(void **state)
{
    static const char *const starts[] = {"GET https://a.test/", "get http://[::1]:81/",
                                         "GTE https://get/", "A+B https://10.0.0.1/8"};
    static const char *const pieces[] = {
        "/",      "a",    "*",   "%2f", "%",   "%2",     "%32", "e", ".", ";", "\\", ",",  "{",
        "\u00a0", "\xff", "%3F", "@",   "://", "\u201c", ":",   "$", "[", "(", "+",  "a.b"};
    (void)state;
    for (size_t i = 0; i < 5000; i++) {
        AUTO_FREE char *text = random_text(starts[pick(4)], pieces, COUNT_OF(pieces), 6);
        AUTO_BUF struct buf hint = {0};
        struct target target = request(text);
        struct error err;
        if (!target_check(&target, &err))
            continue;
        rule_hint(&hint, &target, NULL, 0);
        if (!matches(VERDICT_ALLOW, buf_text(&hint), text) ||
            !matches(VERDICT_DENY, buf_text(&hint), text))
            fail_msg("%s for %s", buf_text(&hint), text);
    }
}

static void one_spelling_matches_only_the_root(void **state)
{
    (void)state;
    assert_true(matches(VERDICT_ALLOW, "a.test/{$}", "GET https://a.test/"));
    assert_false(matches(VERDICT_ALLOW, "a.test/{$}", "GET https://a.test/a"));
    assert_false(matches(VERDICT_ALLOW, "a.test/{$}", "GET https://a.test//"));
    assert_false(matches(VERDICT_ALLOW, "a.test/{$}", "GET https://a.test/{$}"));
    assert_true(matches(VERDICT_DENY, "a.test/{$}", "GET https://a.test//"));
    assert_false(matches(VERDICT_DENY, "a.test/{$}", "GET https://a.test/a"));
    assert_true(matches(VERDICT_ALLOW, "a.test/", "GET https://a.test/a"));
}

static void hints_are_tight(void **state)
{
    static const char *const cases[][2] = {
        {"POST https://A.test/v/a*b", "POST,PUT a.test/v/a%2Ab"},
        {"PUT http://a.test:81/", "PUT http://a.test:81/{$}"},
        {"CONNECT tcp://a.test:22", "tcp://a.test:22"},
        {"TRACE https://a.test/", ""},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf hint = {0};
        struct target target = request(cases[i][0]);
        rule_hint(&hint, &target, &SPAN("put"), 1);
        assert_string_equal(buf_text(&hint), cases[i][1]);
    }
}

static void a_match_built_to_be_slow_fails_closed(void **state)
{
    (void)state;
    AUTO_FREE char *rule = mem_format("a.test/*%0*d", 2000, 1);
    AUTO_FREE char *fits = mem_format("GET https://a.test/%0*d", 60000, 1);
    AUTO_FREE char *differs = mem_format("GET https://a.test/%0*d", 60000, 2);
    assert_false(matches(VERDICT_ALLOW, rule, fits));
    assert_true(matches(VERDICT_DENY, rule, differs));
    assert_true(matches(VERDICT_ALLOW, "a.test/*001", fits));
    assert_false(matches(VERDICT_DENY, "a.test/*001", differs));

    for (enum verdict verdict = VERDICT_ALLOW; verdict <= VERDICT_ASK; verdict++) {
        AUTO_RULE_SET struct rule_set set = {.allows_rest = true};
        add(&set, verdict, rule);
        assert_int_equal(verdict_on(&set, differs), VERDICT_NOT_ALLOWED);
    }
}

static void many_rules_fit_in_a_small_budget(void **state)
{
    /* The text before and after a rule's number, and a request that the 77th matches. */
    static const char *const cases[][3] = {
        {"h", ".test", "GET https://h77.test/"},
        {"*.h", ".test", "GET https://a.h77.test/"},
        {"a.test:", "/x", "GET https://a.test:77/x"},
        {"a.test/v/r", "/**", "GET https://a.test/v/r77/x"},
        {"a.test/*/r", "", "GET https://a.test/v/r77"},
        {"a.test/**/r", "/x", "GET https://a.test/v/w/r77/x"},
        {"a.test/v/r", "-*", "GET https://a.test/v/r77-x"},
        {"a.test/v/r*.", "", "GET https://a.test/v/r-x.77"},
        {"a.test/**/*-", "-*", "GET https://a.test/v/r-77-x"},
        {"a.test/r", "%2Fx/", "GET https://a.test/r77%2fx/"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_RULE_SET struct rule_set set = {0};
        for (int number = 1; number <= 1000; number++) {
            AUTO_FREE char *text = mem_format("%s%d%s", cases[i][0], number, cases[i][1]);
            add(&set, VERDICT_DENY, text);
        }
        struct target target = request(cases[i][2]);
        struct match_budget budget = {300};
        assert_ptr_equal(rule_set_find(&set, VERDICT_DENY, &target, &budget),
                         set.items[VERDICT_DENY].rules[76]);
        assert_false(budget.is_exhausted);
    }
}

#define ONE_OF(words) (words)[pick(COUNT_OF(words))]
#define LONG_RUN "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"

static char *random_rule(void)
{
    static const char *const starts[] = {
        "a.test",     "a.test",      "a.test",        "GET a.test", "POST,PUT a.test",
        "a.test:443", "a.test:8443", "http://a.test", "*.test",     "*",
    };
    static const char *const pieces[] = {"/a",
                                         "/b",
                                         "/ab",
                                         "/A",
                                         "/*",
                                         "/**",
                                         "/a*",
                                         "/*b",
                                         "/*a*",
                                         "/a*b",
                                         "/",
                                         "/a;b",
                                         "/a%2Fb",
                                         "/%2A",
                                         "/*%5Cb",
                                         "/a%3Bb",
                                         "/a:",
                                         "/a%3A",
                                         "/*ab*",
                                         "/*b*a",
                                         "/a*;*",
                                         ("/" LONG_RUN),
                                         ("/*" LONG_RUN "b")};
    if (pick(40) == 0)
        return mem_strdup("tcp://a.test:8443");
    if (pick(40) == 0)
        return random_text("a.test/*/*/*/*/*/*/*/*/*/*/*", pieces, COUNT_OF(pieces), 3);
    AUTO_FREE char *start = mem_format("%s%s", ONE_OF(starts), pick(30) ? ONE_OF(pieces) : "");
    return random_text(start, pieces, COUNT_OF(pieces), 2);
}

static char *random_request(void)
{
    static const char *const starts[] = {
        "GET https://a.test/",
        "GET https://a.test/a",
        "PUT https://a.test/b",
        "GET https://a.test:8443/a",
        "GET http://a.test/ab",
        "GET https://b.test/a",
        "GET https://a.test/a/a/a/a/a/a/a/a/a/a/a",
    };
    static const char *const pieces[] = {"/a", "/b",  "/ab", "/",   "a",   "b", "A",   "%61",   ";",
                                         "\\", "%2f", "%3b", "%5C", "%2a", ":", "%3a", LONG_RUN};
    if (pick(40) == 0)
        return mem_strdup(pick(2) ? "CONNECT tcp://a.test:8443" : "CONNECT tcp://a.test:443");
    return random_text(ONE_OF(starts), pieces, COUNT_OF(pieces), 4);
}

/* Tries every rule, tighter hosts first. The hosts of random_rule have one pattern of each reach.
 */
static const struct rule *find_plainly(const struct rule_list *list, const struct target *target,
                                       enum strictness strictness, struct strlist *all)
{
    const struct rule *first = NULL;
    struct host_pattern host = {HOST_EXACT, target->host};
    struct path path = path_parse(target->path);
    for (enum host_reach reach = HOST_EXACT; reach <= HOST_ANY; reach++) {
        for (size_t i = 0; i < list->count && (all || !first); i++) {
            const struct rule *rule = list->rules[i];
            if (rule->host.reach != reach || !host_pattern_covers(&rule->host, &host) ||
                !rule_matches(rule, target, target->method, &path, strictness, UNLIMITED_BUDGET))
                continue;
            first = first ?: rule;
            if (all)
                strlist_add_once(all, span_of(rule->text));
        }
    }
    return first;
}

static struct judgement judge_plainly(const struct rule_set *set, const struct target *target)
{
    const struct rule *deny = find_plainly(&set->items[VERDICT_DENY], target, MATCH_LOOSE, NULL);
    const struct rule *ask = find_plainly(&set->items[VERDICT_ASK], target, MATCH_STRICT, NULL);
    const struct rule *allow = find_plainly(&set->items[VERDICT_ALLOW], target, MATCH_STRICT, NULL);
    if (allow && !ask)
        ask = find_plainly(&set->items[VERDICT_ASK], target, MATCH_LOOSE, NULL);
    if (deny || ask)
        return (struct judgement){deny ? VERDICT_DENY : VERDICT_ASK, deny ?: ask};
    return (struct judgement){allow ? VERDICT_ALLOW : VERDICT_NOT_ALLOWED, allow};
}

static void add_random_rules(struct rule_set *set, enum verdict verdict, size_t count)
{
    while (count--) {
        AUTO_FREE char *text = random_rule();
        add(set, verdict, text);
    }
}

static void assert_same_asks(const struct rule_set *set, const struct target *target)
{
    AUTO_STRLIST struct strlist plain = {0};
    AUTO_STRLIST struct strlist indexed = {0};
    find_plainly(&set->items[VERDICT_ASK], target, MATCH_LOOSE, &plain);
    rule_set_list_asks(set, &(struct rule_query){target}, UNLIMITED_BUDGET, &indexed);
    assert_int_equal(indexed.count, plain.count);
    for (size_t i = 0; i < plain.count; i++)
        assert_string_equal(indexed.items[i], plain.items[i]);
}

static void the_index_changes_no_verdict_and_no_deciding_rule(void **state)
{
    (void)state;
    size_t seen[VERDICT_COUNT] = {0};
    for (size_t round = 0; round < 150; round++) {
        AUTO_RULE_SET struct rule_set set = {0};
        add_random_rules(&set, VERDICT_ALLOW, pick(80));
        add_random_rules(&set, VERDICT_ASK, pick(30));
        add_random_rules(&set, VERDICT_DENY, pick(20));
        for (size_t i = 0; i < 100; i++) {
            AUTO_FREE char *text = random_request();
            struct target target = request(text);
            struct judgement plain = judge_plainly(&set, &target);
            struct judgement indexed =
                verdict_judge(&(const struct rule_set *){&set}, 1, &(struct rule_query){&target},
                              UNLIMITED_BUDGET);
            if (indexed.verdict != plain.verdict || indexed.rule != plain.rule)
                fail_msg("%s by %s", text, plain.rule ? plain.rule->text : "no rule");
            assert_same_asks(&set, &target);
            seen[plain.verdict]++;
        }
    }
    for (enum verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
        assert_in_range(seen[verdict], 500, 10000);
}

static void the_index_misses_no_rule_that_covers(void **state)
{
    (void)state;
    size_t covered = 0;
    for (size_t round = 0; round < 100; round++) {
        AUTO_RULE_SET struct rule_set outer = {0};
        AUTO_RULE_SET struct rule_set inner = {0};
        add_random_rules(&outer, VERDICT_ALLOW, 20);
        add_random_rules(&inner, VERDICT_ALLOW, 50);
        for (size_t i = 0; i < 50; i++) {
            const struct rule *rule = inner.items[VERDICT_ALLOW].rules[i];
            bool is_covered = false;
            for (size_t j = 0; j < 20 && !strchr(rule->methods, ','); j++) {
                const struct rule *other = outer.items[VERDICT_ALLOW].rules[j];
                is_covered |= host_pattern_covers(&other->host, &rule->host) &&
                              rule_covers(other, rule, span_of(rule->methods), UNLIMITED_BUDGET);
            }
            if (is_covered && !rule_set_covers(&outer, rule, UNLIMITED_BUDGET))
                fail_msg("%s", rule->text);
            covered += is_covered;
        }
    }
    assert_in_range(covered, 300, 4500);
}

static void a_deny_rule_holds_whenever_the_steps_run_out(void **state)
{
    (void)state;
    AUTO_RULE_SET struct rule_set set = {0};
    for (int i = 0; i < 10; i++) {
        AUTO_FREE char *text = mem_format("a.test/**/r%d/x", i);
        add(&set, VERDICT_DENY, text);
    }
    struct target target = request("GET https://a.test/v/w;a/r7/x");
    for (int64_t steps = 0; steps < 1000; steps++) {
        assert_non_null(rule_set_find(&set, VERDICT_DENY, &target, &(struct match_budget){steps}));
    }
}

static void an_exhausted_budget_allows_nothing(void **state)
{
    (void)state;
    AUTO_RULE_SET struct rule_set set = {0};
    add(&set, VERDICT_DENY, "a.test/**/x");
    add(&set, VERDICT_ALLOW, "a.test");
    struct target target = request("GET https://a.test/v/w/y");
    const struct rule_set *chain = &set;
    struct match_budget budget = {0};
    for (int64_t steps = 0; steps < 100; steps++) {
        budget = (struct match_budget){steps};
        struct judgement judgement =
            verdict_judge(&chain, 1, &(struct rule_query){&target}, &budget);
        assert_int_equal(judgement.is_overrun, budget.is_exhausted);
        assert_int_equal(judgement.verdict,
                         budget.is_exhausted ? VERDICT_NOT_ALLOWED : VERDICT_ALLOW);
        assert_true(budget.is_exhausted || steps > 10);
    }
    assert_false(budget.is_exhausted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_have_a_canonical_text),
        cmocka_unit_test(bad_rules_get_their_cause),
        cmocka_unit_test(allow_is_strict_and_deny_is_loose),
        cmocka_unit_test(a_final_slash_in_deny_or_ask_covers_all_below),
        cmocka_unit_test(a_saved_rule_keeps_its_meaning),
        cmocka_unit_test(ambiguous_paths_are_refused),
        cmocka_unit_test(deny_beats_ask_beats_allow),
        cmocka_unit_test(only_a_tcp_rule_opens_a_tunnel),
        cmocka_unit_test(every_set_and_every_method_must_pass),
        cmocka_unit_test(connect_is_judged_on_host_and_port),
        cmocka_unit_test(a_rule_is_inside_a_set_only_wholly),
        cmocka_unit_test(wildcards_agree_with_a_model),
        cmocka_unit_test(one_edit_agrees_with_the_edit_distance),
        cmocka_unit_test(hints_parse_back_and_match),
        cmocka_unit_test(one_spelling_matches_only_the_root),
        cmocka_unit_test(hints_are_tight),
        cmocka_unit_test(a_match_built_to_be_slow_fails_closed),
        cmocka_unit_test(many_rules_fit_in_a_small_budget),
        cmocka_unit_test(the_index_changes_no_verdict_and_no_deciding_rule),
        cmocka_unit_test(the_index_misses_no_rule_that_covers),
        cmocka_unit_test(a_deny_rule_holds_whenever_the_steps_run_out),
        cmocka_unit_test(an_exhausted_budget_allows_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
