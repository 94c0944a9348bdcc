/* A saved rule goes where its author would put it, and no other byte changes. */
#include "policy/file/add_rules.h"

#include "tests/unit/unit.h"

static bool add(struct buf *out, const char *text, struct error *err)
{
    AUTO_STRLIST struct strlist rules = {0};
    STRLIST_ADD(&rules, "GET,PUT n");
    return policy_text_add_rules(out, span_of(text), "agents", "a", &rules, err);
}

#define RULE "\"GET,PUT n\""
#define AGENT "agents:\n  a:\n"

TEST(each_layout_keeps_its_style)
{
    static const char *const cases[][2] = {
        {AGENT "    allow:\n      - x # é\n\n    # c\n    deny: [y]\n",
         AGENT "    allow:\n      - x # é\n      - " RULE "\n\n    # c\n    deny: [y]\n"},
        {AGENT "    allow:\n    - x\n    - [y, z]",
         AGENT "    allow:\n    - x\n    - [y, z]\n    - " RULE},
        {AGENT "    allow:\n    - >\n      x\n\nroles:\n",
         AGENT "    allow:\n    - >\n      x\n    - " RULE "\n\nroles:\n"},
        {AGENT "    allow: [é, y] # c\n", AGENT "    allow: [é, y, " RULE "] # c\n"},
        {AGENT "    allow: [ ]\n", AGENT "    allow: [" RULE " ]\n"},
        {AGENT "    allow: [\n      x, # c\n    ]\n",
         AGENT "    allow: [\n      x, # c\n      " RULE ",\n    ]\n"},
        {AGENT "    allow: [\n      x # c\n    ]\n",
         AGENT "    allow: [\n      x, # c\n      " RULE "\n    ]\n"},
        {AGENT "    allow: GET,HEAD x # c\n", AGENT "    allow: [\"GET,HEAD x\", " RULE "] # c\n"},
        {AGENT "    allow: # c\n    # - x\n", AGENT "    allow: [" RULE "] # c\n    # - x\n"},
        {AGENT "    allow: ~\n", AGENT "    allow: [" RULE "]\n"},
        {AGENT "    files:\n      f: |\n        x\n  b: {}\n",
         AGENT "    files:\n      f: |\n        x\n    allow: [" RULE "]\n  b: {}\n"},
        {AGENT "  b:\n", "agents:\n  a: {\"allow\": [" RULE "]}\n  b:\n"},
        {"agents: {a: {deny: [y],}}", "agents: {a: {deny: [y], \"allow\": [" RULE "],}}"},
        {"{\"agents\":{\"a\":{}}}", "{\"agents\":{\"a\":{\"allow\": [" RULE "]}}}"},
        {"{\"agents\": {\"a\": {\"allow\": [\n\t\"x\"\n]}}}",
         "{\"agents\": {\"a\": {\"allow\": [\n\t\"x\",\n\t" RULE "\n]}}}"},
        {"\xef\xbb\xbf---\r\nagents:\r\n a:\r\n  allow:\r\n  - x\r\n",
         "\xef\xbb\xbf---\r\nagents:\r\n a:\r\n  allow:\r\n  - x\r\n  - " RULE "\r\n"},
        {AGENT "    allow: [" RULE "]", AGENT "    allow: [" RULE "]"},

        /* Keys that are missing are added. */
        {"version: 1 # c\n", "version: 1 # c\n" AGENT "    allow: [" RULE "]\n"},
        {"agents:\n  b:\n    deny: [x]\nroles:\n",
         "agents:\n  b:\n    deny: [x]\n  a:\n    allow: [" RULE "]\nroles:\n"},
        {"agents: # c\n", "agents: {\"a\": {\"allow\": [" RULE "]}} # c\n"},
        {"{\"version\": 1}", "{\"version\": 1, \"agents\": {\"a\": {\"allow\": [" RULE "]}}}"},
        {"x: &m {a: {}}\nagents: *m\n",
         "x: &m {a: {}}\nagents: {<<: *m, \"a\": {\"allow\": [" RULE "]}}\n"},

        /* Others that share a list do not get the rule. */
        {"x: &l [x]\n" AGENT "    allow: *l\n", "x: &l [x]\n" AGENT "    allow: [*l, " RULE "]\n"},
        {AGENT "    allow: &l [x]\n  b: {allow: *l}\n",
         AGENT "    allow: [&l [x], " RULE "]\n  b: {allow: *l}\n"},
        {AGENT "    allow: &l\n      - x\n  b: {allow: *l}\n",
         AGENT "    allow:\n    - " RULE "\n    - &l\n      - x\n  b: {allow: *l}\n"},
        {"x: &m {allow: [x]}\n" AGENT "    <<: *m\n",
         "x: &m {allow: [x]}\n" AGENT "    <<: *m\n    allow: [\"x\", " RULE "]\n"},
        {"agents:\n  b: &m {deny: [x]}\n  a: *m\n",
         "agents:\n  b: &m {deny: [x]}\n  a: {<<: *m, \"allow\": [" RULE "]}\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf out = {0};
        struct error err;
        if (!add(&out, cases[i][0], &err))
            fail_msg("%s: %s", cases[i][0], err.text);
        assert_string_equal(buf_text(&out), cases[i][1]);
    }
}

TEST(an_edit_that_would_change_more_is_refused)
{
    static const char *const cases[][2] = {
        {"agents:\n  a: &m {allow: [x]}\n  b: *m\n", "anchor"},
        {"agents:\n  a: &m\n    deny: [x]\n  b: {<<: *m}\n", "anchor"},
        {"x: &m {a: {deny: [x]}}\nagents: *m\n", "anchor"},
        {"x: &m {agents: {b: {}}}\n<<: *m\n", "anchor"},
        {"[x]", "not a map"},
        {"agents: \"", "never closed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF struct buf out = {0};
        struct error err;
        if (add(&out, cases[i][0], &err) || !strstr(err.text, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_layout_keeps_its_style),
        cmocka_unit_test(an_edit_that_would_change_more_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
