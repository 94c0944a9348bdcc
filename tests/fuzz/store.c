/*
 * The store's file and its entries. Without the key, no file opens to anything but what the seed
 * holds. Entries that are merged are in order and hold the last value of each name, and sealed
 * text opens only as it was made.
 *
 * Input: 'f' and the file, or 'e', entries, "~~" and changes to them.
 */
#include "broker/secrets/store/disk.h"
#include "broker/secrets/store/entries.h"
#include "broker/secrets/store/lock.h"
#include "broker/secrets/store/usual_key.h"
#include "broker/secrets/vault/vault.h"
#include "common/work.h"
#include "tests/fuzz/fuzz.h"

#define USER_KEY "a made-up key of thirty-two bytes or more"
#define SEED_ENTRIES "a 3\nonebb 2\n\n\n"

STAND_IN(sources_fetch);
STAND_IN(usual_key_find);
STAND_IN(vault_ask);
STAND_IN(work_abandon);
STAND_IN(work_start);

void __wrap_sources_fetch(struct sources *sources, const struct source *source, enum source_use use,
                          struct errand *errand)
{
    (void)sources, (void)source, (void)use;
    errand_give(errand, SPAN(USER_KEY));
}

void __wrap_work_abandon(struct work *work)
{
    CHECK(!work);
}

/* The policy chooses the lock, and no header may turn it into another. */
bool __wrap_usual_key_find(struct source *source, bool makes, struct error *err)
{
    (void)source, (void)makes, (void)err;
    fuzz_fail(__FILE__, __LINE__, "the lock is the policy's");
}

void __wrap_vault_ask(struct vault *vault, const struct vault_question *asked,
                      struct errand *errand)
{
    (void)vault, (void)asked, (void)errand;
    fuzz_fail(__FILE__, __LINE__, "the lock is the policy's");
}

struct work *__wrap_work_start(struct event_base *loop, void (*run)(void *), void (*done)(void *),
                               void *context, struct error *err)
{
    (void)loop, (void)run, (void)done, (void)context, (void)err;
    fuzz_fail(__FILE__, __LINE__, "the lock is the policy's");
}

static void check_file(struct span bytes)
{
    AUTO_IMAGE struct disk_image image = {0};
    struct error err;
    if (!disk_read(scratch_write("store/secrets", bytes), &image, &err))
        return;
    AUTO_EXACT struct span header = exact_copy(image.header);
    AUTO_EXACT struct span sealed = exact_copy(image.sealed);
    image.header = header;
    image.sealed = sealed;

    struct store_settings settings = {STORE_LOCK_KEY};
    struct sources sources = {0};
    struct lock_memo memo = {0};
    struct lock_terms terms = {&sources, &settings, &memo};
    AUTO_ERRAND struct errand errand = {0};
    lock_open(&terms, header, &errand);
    CHECK(errand.outcome == ERRAND_OK || errand.outcome == ERRAND_REFUSED);
    if (errand.outcome != ERRAND_OK)
        return;

    AUTO_BUF struct buf entries = {0};
    CHECK(buf_len(&errand.bytes) == SEAL_KEY_SIZE);
    bool opens = disk_open(&image, (struct seal_key *)buf_bytes(&errand.bytes), &entries, &err);
    CHECK_SAME(buf_span(&entries), opens ? SPAN(SEED_ENTRIES) : SPAN(""));
}

static bool comes_before(struct span a, struct span b)
{
    int order = memcmp(a.ptr, b.ptr, MIN(a.len, b.len));
    return order < 0 || (order == 0 && a.len < b.len);
}

static struct span last_value(struct span entries, struct span name, struct span value)
{
    for (struct store_entry entry; entries_take(&entries, &entry);) {
        if (span_equal(entry.name, name))
            value = entry.value;
    }
    return value;
}

static void check_values(struct span names, struct span before, struct span changes,
                         struct span after)
{
    for (struct store_entry entry; entries_take(&names, &entry);) {
        struct span wanted =
            last_value(changes, entry.name, last_value(before, entry.name, SPAN("")));
        struct span value;
        CHECK(entries_find(after, entry.name, &value) == (wanted.len > 0));
        CHECK(wanted.len == 0 || span_equal(value, wanted));
    }
}

static void check_seal(struct span bound, struct span plain)
{
    const struct seal_key key = {{1}};
    AUTO_BUF struct buf sealed = {0};
    AUTO_BUF struct buf opened = {0};
    seal_add(&sealed, &key, bound, plain);
    CHECK(bound.len == 0 || !seal_open(&opened, &key, span_skip(bound, 1), buf_span(&sealed)));
    CHECK(seal_open(&opened, &key, bound, buf_span(&sealed)));
    CHECK_SAME(buf_span(&opened), plain);
}

static void check_entries(struct span before, struct span changes)
{
    /* store_check_entry lets no name have a NUL. */
    for (struct span rest = before, more = changes;;) {
        struct store_entry entry;
        if (!entries_take(&rest, &entry) && !entries_take(&more, &entry))
            break;
        if (span_contains(entry.name, '\0'))
            return;
    }
    AUTO_BUF struct buf merged = {0};
    entries_merge(&merged, before, changes);
    AUTO_EXACT struct span after = exact_copy(buf_span(&merged));

    struct span rest = after;
    for (struct store_entry entry, last = {0}; entries_take(&rest, &entry); last = entry)
        CHECK(!last.value.len || comes_before(last.name, entry.name));
    CHECK(rest.len == 0);
    check_values(before, before, changes, after);
    check_values(changes, before, changes, after);
    check_values(after, before, changes, after);
    check_seal(changes, after);
}

void fuzz(struct span input)
{
    if (take_byte(&input) == 'f') {
        check_file(input);
        return;
    }
    AUTO_EXACT struct span before = exact_copy(take_section(&input, SPAN("~~")));
    check_entries(before, input);
}
