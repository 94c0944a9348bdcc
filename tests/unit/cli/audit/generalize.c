/* Generalizing requests into rules, and which refused requests get no rule. */
#include "tests/unit/unit.h"

#include "cli/audit/generalize.h"

#define TARGETS_MAX 64

struct requests {
    struct target items[TARGETS_MAX];
    const struct target *pointers[TARGETS_MAX];
    size_t count;
};

static void add(struct requests *requests, struct span method, struct span path)
{
    struct error err;
    struct target *target = &requests->items[requests->count];
    *target = (struct target){method, SCHEME_HTTPS, .port = 443, .path = path};
    assert_true(host_parse(&target->host, SPAN("a.test"), &err));
    requests->pointers[requests->count++] = target;
}

/* `lines` are "METHOD PATH", and `expected` rules, with '|' between them. */
static void check(const char *lines, const char *expected, size_t left_out)
{
    struct requests requests = {0};
    AUTO_STRLIST struct strlist rules = {0};
    AUTO_BUF struct buf joined = {0};

    for (struct span rest = span_of(lines); rest.len;) {
        struct span line = span_take_until(&rest, '|');
        struct span method = span_take_until(&line, ' ');
        add(&requests, method, line);
    }
    assert_int_equal(generalize_requests(requests.pointers, requests.count, &rules), left_out);
    for (size_t i = 0; i < rules.count; i++)
        buf_printf(&joined, "%s%s", i ? "|" : "", rules.items[i]);
    assert_string_equal(buf_text(&joined), expected);
}

TEST(ids_and_many_siblings_become_wildcards)
{
    check("GET /v1/a/17|PUT /v1/a/3f2c9ab|GET /v1/a/x1", "GET,PUT a.test/v1/a/*", 0);
    check("GET /v1beta1/oauth2/facade", "GET a.test/v1beta1/oauth2/facade", 0);
    check("GET /p/a|GET /p/b", "GET a.test/p/a|GET a.test/p/b", 0);
    check("GET /p/a/x|GET /p/b/x|GET /p/c/x|GET /p/d/x|GET /p/e/x|GET /p/f/x", "GET a.test/p/*/x",
          0);
    check("GET /p/a|GET /p/b|GET /p/c|GET /p/d|GET /p/e|GET /p/@f%2Fg", "GET a.test/p/**", 0);
    check("CONNECT ", "a.test", 0);
}

TEST(an_agents_text_is_no_wildcard)
{
    check("GET /**|GET /a*", "GET a.test/%2A%2A|GET a.test/a%2A", 0);
    check("GET /|GET /a", "GET a.test/{$}|GET a.test/a", 0);
    check("* /a|GET,PUT /a|TRACE /a|GET /a/../b", "", 4);
}

TEST(the_rules_allow_every_request)
{
    static const char *const pieces[] = {"/a",  "/b",  "/c", "/d",  "/e",  "/f",
                                         "/g",  "/12", "/",  "/*",  "/**", ";x",
                                         "%2F", ",",   "\"", "%41", "\\",  "\xc3\xa9"};
    static const char *const methods[] = {"GET", "GET", "GET", "POST"};
    uint64_t seed = 1;

    for (int round = 0; round < 300; round++) {
        AUTO_STRLIST struct strlist paths = {0};
        AUTO_STRLIST struct strlist rules = {0};
        struct requests requests = {0};
        for (size_t count = 1 + pick(&seed, TARGETS_MAX); count--;) {
            strlist_take(&paths, mem_format("/r%s%s%s", PICK_FROM(&seed, pieces),
                                            PICK_FROM(&seed, pieces), PICK_FROM(&seed, pieces)));
            add(&requests, span_of(PICK_FROM(&seed, methods)),
                span_of(paths.items[paths.count - 1]));
        }
        assert_int_equal(generalize_requests(requests.pointers, requests.count, &rules), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_and_many_siblings_become_wildcards),
        cmocka_unit_test(an_agents_text_is_no_wildcard),
        cmocka_unit_test(the_rules_allow_every_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
