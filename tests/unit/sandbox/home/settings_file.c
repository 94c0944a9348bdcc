/* Merges of two sets of changes, and that no spelling gets an unlisted key through a filter (P1).
 */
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
        {"a.json", "{\"a\":1}", NULL, "{\"a\":2}", NULL},
        {".npmrc", NULL, "audit=false", "audit = true\n//h:1/:x=1\n//h:2/:x=2\nc[]=1\nc[]=2",
         "audit=false\n//h:1/:x=1\n//h:2/:x=2\nc[]=1\nc[]=2\n"},
        {"pip.conf", NULL, "[global]\na = 1",
         "[global]\r\n  a: 0\r\n  b =\r\n    x\r\n[list]\r\nc=1",
         "[global]\na = 1\nb =\n    x\n[list]\nc=1\n"},
        {"a.jsonl", "1\n", "1\n2\n", "1\n3\n", "1\n3\n2\n"},
        {".bash_history", "1\n", "2\n", "1\n3\n", "2\n"},
        {"unknown", "1\n", "1\n2\n", "1\n3\n", "1\n2\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CONTENTS struct contents base = contents_of(cases[i].base);
        AUTO_CONTENTS struct contents changed = contents_of(cases[i].changed);
        AUTO_CONTENTS struct contents into = contents_of(cases[i].into);
        assert_true(settings_file_merge(cases[i].path, &base, &changed, &into));
        assert_contents(&into, cases[i].merged);
    }
}

TEST(parts_that_repeat_a_table_are_joined)
{
    AUTO_CONTENTS struct contents parts = contents_of("[global]\na=1\n[global]\nb=2\n");
    settings_file_join_parts("pip.conf", &parts);
    assert_contents(&parts, "[global]\na=1\nb=2\n");
}

static bool is_not_marked(void *context, struct span value)
{
    (void)context;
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
        cmocka_unit_test(parts_that_repeat_a_table_are_joined),
        cmocka_unit_test(only_listed_keys_pass),
        cmocka_unit_test(damaged_files_are_known),
        cmocka_unit_test(deep_json_is_not_merged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
