/*
 * Tools' settings files. What a merge or a filter writes can be read again,
 * and a filter with no key passes nothing.
 *
 * Input: a byte that picks the format, then three files with "|||" between them.
 */
#include "sandbox/home/settings_file.h"
#include "tests/fuzz/fuzz.h"

static bool pass_all(void *context, const char *place, struct span value)
{
    (void)context, (void)place, (void)value;
    return true;
}

static struct contents take_file(struct span *input)
{
    struct contents contents = {.exists = input->len > 0};
    buf_add(&contents.bytes, take_section(input, SPAN("|||")));
    return contents;
}

void fuzz(struct span input)
{
    static const char *const paths[] = {"a.json", "a.toml", "pip.conf", "a.jsonl"};
    const char *path = paths[take_byte(&input) % COUNT_OF(paths)];
    const struct contents missing = {0};
    AUTO_CONTENTS struct contents into = take_file(&input);
    AUTO_CONTENTS struct contents changed = take_file(&input);
    AUTO_CONTENTS struct contents base = take_file(&input);
    AUTO_STRLIST struct strlist keys = {0};
    const struct settings_filter filter = {&keys, pass_all};

    settings_file_join_parts(path, &changed);
    bool are_good =
        !settings_file_is_damaged(path, &into) && !settings_file_is_damaged(path, &changed);
    CHECK(settings_file_merge(path, &base, &changed, &into) != MERGE_FAILED || !are_good);
    CHECK(!are_good || !settings_file_is_damaged(path, &into));
    CHECK(settings_file_merge(path, &missing, &changed, &into) != MERGE_FAILED || !are_good);

    CHECK(!settings_file_filter(path, &base, &filter) || !base.exists);
    STRLIST_ADD(&keys, "a*", "*.b");
    CHECK(!settings_file_filter(path, &into, &filter) || !settings_file_is_damaged(path, &into));
}
