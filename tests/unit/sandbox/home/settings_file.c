/* Merges of two sets of changes, and that no spelling gets an unlisted key through a filter (P1).
 */
#include <stdlib.h>

#include "common/json.h"
#include "sandbox/home/settings_file.h"
#include "tests/unit/unit.h"

/* NULL is a missing file. */
static struct contents contents_of(const char *text)
{
    struct contents contents = {.exists = text != NULL};
    buf_add(&contents.bytes, span_of(text));
    return contents;
}

static void assert_contents(struct contents *contents, const char *expected)
{
    assert_string_equal(contents->exists ? buf_text(&contents->bytes) : "(missing)",
                        expected ?: "(missing)");
}

TEST(changes_merge)
{
    static const struct {
        const char *path, *base, *changed, *into, *merged;
    } cases[] = {
        /* A file that only one side has changed stays as it was written. */
        {"a.toml", "a=1", "# why\na=2", "a=1", "# why\na=2"},
        {"a.toml", "a=1", "a=1", "# why\na=2", "# why\na=2"},
        {"a.toml", NULL, "a=1", "# why\na = 1", "# why\na = 1"},
        {"a.toml", NULL, "top=1\n[t]\nx=1", "[t]\ny=2", "top = 1\n\n[t]\ny = 2\nx = 1\n"},
        {"a.toml", "a=1\nb=1", "b=2", "a=1\nb=3\nc=4", "b = 2\nc = 4\n"},
        {"a.toml", NULL, "'t'.\"\\u0061\"=2", "t={a=1,'b c'=[1, # one\n{x=2}]}",
         "\n[t]\na = 2\n\"b c\" = [1, \n{x=2}]\n"},
        {"a.toml", NULL, "[[s]]\nn=2", "[[s]]\nn=1\n[s.e]\nk='#'",
         "\n[[s]]\nn = 1\n\n[s.e]\nk = '#'\n\n[[s]]\nn = 2\n"},
        {"a.toml", NULL, "b=1",
         "\xef\xbb\xbf"
         "a=\"\"\"\r\n[x]\\\"\"\"\"\"\r\nd=1979-05-27 07:32:00Z\r\n",
         "a = \"\"\"\r\n[x]\\\"\"\"\"\"\nd = 1979-05-27 07:32:00Z\nb = 1\n"},
        {"a.json", "{\"l\":[1,2]}", "{\"l\":[2,3]}", "{\"l\":[1,2,4]}", "{\"l\": [2, 4, 3]}\n"},
        {"a.json", "{\"t\":{\"a\":1}}", "{}", "{\"t\":{\"a\":1,\"b\":2}}", "{\"t\": {\"b\": 2}}\n"},
        {"a.json", NULL, "{\"t\":{\"a\":1}}", "{\"t\":5}", "{\"t\": {\"a\": 1}}\n"},
        {"a.json", "{\"a\":1,\"b\":1}", NULL, "{\"a\":2,\"b\":1}", "{\"a\": 2}\n"},
        {"a.json", "{\"l\":[1]}", NULL, "{\"l\":[1,2]}", "{\"l\": [2]}\n"},
        {"a.json", "{\"l\":[1,1]}", "{\"l\":[1,2,2]}", "{\"l\":[1,1,3,3]}",
         "{\"l\": [1, 3, 3, 2, 2]}\n"},
        {"a.json", NULL, "{\"a\":\"\\ud83d\\ud83d\\uDE00\\udc00\\\\ud83d\"}", "{}",
         "{\"a\": \"\xef\xbf\xbd\xf0\x9f\x98\x80\xef\xbf\xbd\\\\ud83d\"}\n"},
        {".npmrc", NULL, "audit=false", "audit = true\n//h:1/:x=1\n//h:2/:x=2\nc[]=1\nc[]=2",
         "audit=false\n//h:1/:x=1\n//h:2/:x=2\nc[]=1\nc[]=2\n"},
        {"pip.conf", NULL, "[global]\na = 1",
         "[global]\r\n  a: 0\r\n  b =\r\n    x\r\n[list]\r\nc=1",
         "[global]\na = 1\nb =\n    x\n[list]\nc=1\n"},
        {"a.jsonl", "1\n", "1\n2\n", "1\n3\n", "1\n3\n2\n"},
        {".bash_history", "1\n", "2\n", "1\n3\n", "2\n3\n"},
        {".bash_history", "1\n2\n3\n", "2\n3\na\na\n", "3\n\xff\n", "3\n\xff\na\na\n"},
        {"a.rules", NULL, "2\n", "1\n2\n3\n", "1\n2\n3\n"},
        {"unknown", "1\n", "1\n2\n", "1\n3\n", "1\n2\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CONTENTS struct contents base = contents_of(cases[i].base);
        AUTO_CONTENTS struct contents changed = contents_of(cases[i].changed);
        AUTO_CONTENTS struct contents into = contents_of(cases[i].into);
        assert_int_equal(settings_file_merge(cases[i].path, &base, &changed, &into),
                         strcmp(cases[i].path, "unknown") == 0 ? MERGE_REPLACED : MERGE_DONE);
        assert_contents(&into, cases[i].merged);
    }
}

/* Few keys and few values, so that lists repeat entries and versions overlap. */
static json_t *random_value(unsigned *seed, unsigned depth) // NOLINT(misc-no-recursion)
{
    int kind = depth ? rand_r(seed) % (depth < 4 ? 4 : 1) : 1;
    json_t *value = kind == 0   ? json_integer(rand_r(seed) % 2)
                    : kind == 1 ? json_object()
                                : json_array();
    for (int count = kind ? rand_r(seed) % 5 : 0; count > 0; count--) {
        const char key[] = {(char)('a' + rand_r(seed) % 3), '\0'};
        if (kind == 1)
            json_object_set_new(value, key, random_value(seed, depth + 1));
        else
            json_array_append_new(value, random_value(seed, depth + 1));
    }
    return value;
}

/* A key of its own keeps each side's file from being taken whole. */
static struct contents file_of(json_t *value, int ours, int theirs)
{
    json_auto_t *root = json_pack("{sOsisi}", "value", value, "ours", ours, "theirs", theirs);
    struct contents contents = {.exists = true};
    json_add_line(&contents.bytes, root);
    return contents;
}

TEST(a_value_that_one_side_has_changed_comes_through_exactly)
{
    unsigned seed = 1;
    for (int round = 0; round < 4000; round++) {
        json_auto_t *old = random_value(&seed, 0);
        json_auto_t *new = random_value(&seed, 0);
        json_auto_t *ours = json_deep_copy(round % 2 ? new : old);
        json_auto_t *theirs = json_deep_copy(round % 2 ? old : new);
        json_object_set_new(ours, "ours", json_true());
        json_object_set_new(theirs, "theirs", json_true());
        AUTO_CONTENTS struct contents base = file_of(old, 0, 0);
        AUTO_CONTENTS struct contents changed = file_of(ours, 1, 0);
        AUTO_CONTENTS struct contents into = file_of(theirs, 0, 1);

        assert_int_equal(settings_file_merge("a.json", &base, &changed, &into), MERGE_DONE);
        json_auto_t *merged = json_loads(buf_text(&into.bytes), 0, NULL);
        json_object_set_new(new, "ours", json_true());
        json_object_set_new(new, "theirs", json_true());
        if (!json_equal(json_object_get(merged, "value"), new))
            fail_msg("round %d: %s", round, buf_text(&into.bytes));
    }
}

TEST(what_would_cost_too_much_is_damaged)
{
    static const struct {
        const char *path, *start, *part, *end;
        int good, bad; /* how often the part is repeated */
    } cases[] = {
        {"a.json", "", "{}", "", 1, 2},
        {"a.json", "", "{}", "", 1, 0},
        {"a.json", "{\"a\":[", "\"\\\",,[{\",", "0]}", 199000, 200000},
        {"a.toml", "", "[[a]]\n", "", 99000, 101000},
        {"a.ini", "", "a=1\r", "", 199000, 201000},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        AUTO_CONTENTS struct contents file = contents_of(cases[i / 2].start);
        for (int count = i % 2 ? cases[i / 2].bad : cases[i / 2].good; count > 0; count--)
            buf_add_text(&file.bytes, cases[i / 2].part);
        buf_add_text(&file.bytes, cases[i / 2].end);
        assert_int_equal(settings_file_is_damaged(cases[i / 2].path, &file), i % 2);
    }

    AUTO_CONTENTS struct contents headers = contents_of("");
    buf_printf(&headers.bytes, "[%010000d]\n", 0);
    for (int i = 0; i < 1000; i++)
        buf_printf(&headers.bytes, "k%d={}\n", i);
    assert_true(settings_file_is_damaged("a.toml", &headers));
}

TEST(parts_that_repeat_a_table_are_joined)
{
    AUTO_CONTENTS struct contents parts = contents_of("[global]\na=1\n[global]\nb=2\n");
    settings_file_join_parts("pip.conf", &parts);
    assert_contents(&parts, "[global]\na=1\nb=2\n");
    AUTO_CONTENTS struct contents objects = contents_of("{\"a\":[1]}\n{\"a\":[2]}");
    settings_file_join_parts("a.json", &objects);
    assert_contents(&objects, "{\"a\": [1, 2]}\n");
}

static bool is_not_marked(void *context, const char *place, struct span value)
{
    (void)context, (void)place;
    return !span_contains(value, '!');
}

TEST(only_listed_keys_pass)
{
    static const struct {
        const char *path, *text, *passed;
    } cases[] = {
        {"a.toml", "model='a' # key\nkey='b'", "model = 'a'\n"},
        {"a.toml", "key='''\nmodel='b'\n'''", NULL},
        {"a.toml", "key=\"\"\"\\\"\"\"\nmodel='b'\n\"\"\"", NULL},
        {"a.toml", "key=[\n['model'],\n]\n[other]\nmodel='b'", NULL},
        {"a.toml", "\"p.a.model\"=1\np.a.b.model=2\np.'c.d'.model=3",
         "\n[p]\n\n[p.\"c.d\"]\nmodel = 3\n"},
        {"a.toml", "model=['a','!']", NULL},
        {"a.json", "{\"model\":[\"a\",\"!\",{\"!\":1}],\"key\":1}", "{\"model\": [\"a\", {}]}\n"},
        {".npmrc", "model=a\r  _auth=b\n;model=c", "model=a\n"},
    };
    AUTO_STRLIST struct strlist keys = {0};
    STRLIST_ADD(&keys, "model", "p.*.model");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CONTENTS struct contents contents = contents_of(cases[i].text);
        assert_true(settings_file_filter(cases[i].path, &contents,
                                         &(struct settings_filter){&keys, is_not_marked}));
        assert_contents(&contents, cases[i].passed);
    }
}

TEST(damaged_files_are_known)
{
    static const char *const texts[] = {
        "a",
        "a=",
        "a=[",
        "a='\nb='",
        "a=1 b=2",
        "a={b=1",
        "[a",
        "a=1\n[a]",
        "a=1\n[[a]]",
        "a=]",
        "[[a]]\nb='\xff'",
        "a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a.a=1"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        AUTO_CONTENTS struct contents contents = contents_of(texts[i]);
        if (!settings_file_is_damaged("a.toml", &contents))
            fail_msg("%s", texts[i]);
    }
}

TEST(deep_json_is_not_merged)
{
    AUTO_CONTENTS struct contents deep = contents_of("{\"a\":");
    for (int i = 0; i < 200; i++)
        buf_add_byte(&deep.bytes, i < 100 ? '[' : ']');
    buf_add_byte(&deep.bytes, '}');
    assert_true(settings_file_is_damaged("a.json", &deep));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_merge),
        cmocka_unit_test(a_value_that_one_side_has_changed_comes_through_exactly),
        cmocka_unit_test(what_would_cost_too_much_is_damaged),
        cmocka_unit_test(parts_that_repeat_a_table_are_joined),
        cmocka_unit_test(only_listed_keys_pass),
        cmocka_unit_test(damaged_files_are_known),
        cmocka_unit_test(deep_json_is_not_merged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
