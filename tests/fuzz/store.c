/*
 * The store's file and its entries. Without the key, no file opens to anything but what the seed
 * holds. Entries that are merged are in order and hold the last value of each name, and sealed
 * text opens only as it was made.
 *
 * Input: 'f' and the file, or 'e', entries, "~~" and changes to them.
 */
#include "broker/secrets/store/default_key.h"
#include "broker/secrets/store/entries.h"
#include "broker/secrets/store/keywrap.h"
#include "broker/secrets/store/store_file.h"
#include "common/work.h"
#include "tests/fuzz/fuzz.h"

#define USER_KEY "a made-up key of thirty-two bytes or more"
#define SEED_ENTRIES "a 3\nonebb 2\n\n\n"

STAND_IN(default_key_locate);
STAND_IN(vault_decrypt);
STAND_IN(work_start);

static void give_user_key(void *context, const struct source *source, enum source_use use,
                          struct async_op *op)
{
    (void)context, (void)source, (void)use;
    op->value = secret_new_unlocked(SPAN(USER_KEY));
    async_finish(op, ASYNC_OK);
}

/* The policy chooses the lock, and no header may turn it into another. */
bool __wrap_default_key_locate(struct source *source, struct error *err)
{
    (void)source, (void)err;
    fuzz_fail(__FILE__, __LINE__, "the lock is the policy's");
}

void __wrap_vault_decrypt(struct vault *vault, const char *key, const char *ciphertext,
                          struct async_op *op)
{
    (void)vault, (void)key, (void)ciphertext, (void)op;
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
    AUTO_STORE_FILE struct store_file file = {0};
    struct error err;
    if (!store_file_read(scratch_write("store/secrets", bytes), &file, &err))
        return;
    AUTO_EXACT struct span header = exact_copy(file.header);
    AUTO_EXACT struct span sealed = exact_copy(file.sealed);
    file.header = header;
    file.sealed = sealed;

    static struct event_base *loop;
    loop = loop ?: mem_check(event_base_new());
    struct keywrap keywrap = {loop, .reader = {give_user_key}};
    AUTO_ASYNC struct async_op op = {0};
    keywrap_open(&keywrap, &(struct store_settings){STORE_LOCK_KEY}, header,
                 async_begin(&op, loop, NULL, NULL));
    async_run(&op);
    CHECK(op.status == ASYNC_OK || op.status == ASYNC_REFUSED);
    if (op.status != ASYNC_OK)
        return;

    AUTO_SECRET struct secret *entries = NULL;
    CHECK(secret_length(op.value) == SEAL_KEY_SIZE);
    bool opens = store_file_decrypt(&file, op.value, &entries, &err);
    CHECK_SAME(secret_reveal(entries), opens ? SPAN(SEED_ENTRIES) : SPAN(""));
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
                         const struct secret *after)
{
    for (struct store_entry entry; entries_take(&names, &entry);) {
        struct span wanted =
            last_value(changes, entry.name, last_value(before, entry.name, SPAN("")));
        AUTO_FREE char *name = span_dup(entry.name);
        AUTO_SECRET struct secret *value = entries_get(after, name);
        CHECK((value != NULL) == (wanted.len > 0));
        CHECK(span_equal(secret_reveal(value), wanted));
    }
}

static void check_seal(struct span associated, const struct secret *plain)
{
    AUTO_SECRET struct secret *key = secret_new_unlocked(span_head(SPAN(USER_KEY), SEAL_KEY_SIZE));
    AUTO_BUF struct buf sealed = {0};
    seal_encrypt(&sealed, key, associated, plain);
    CHECK(associated.len == 0 || !seal_decrypt(key, span_skip(associated, 1), buf_span(&sealed)));
    AUTO_SECRET struct secret *opened = seal_decrypt(key, associated, buf_span(&sealed));
    CHECK(opened && secret_equal(opened, plain));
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
    AUTO_SECRET struct secret *old = secret_new_unlocked(before);
    AUTO_SECRET struct secret *new = secret_new_unlocked(changes);
    AUTO_SECRET struct secret *merged = entries_merge(old, new);
    AUTO_EXACT struct span after = exact_copy(secret_reveal(merged));

    struct span rest = after;
    for (struct store_entry entry, last = {0}; entries_take(&rest, &entry); last = entry)
        CHECK(!last.value.len || comes_before(last.name, entry.name));
    CHECK(rest.len == 0);
    check_values(before, before, changes, merged);
    check_values(changes, before, changes, merged);
    check_values(after, before, changes, merged);
    check_seal(changes, merged);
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
