/*
 * Calls are served in turn. The first is taken a step at a time: unlock, make a lock, write a
 * draft, record the change in the audit log, commit the draft.
 */
#include "broker/secrets/store/store.h"

#include <sys/queue.h>

#include "audit/chain.h"
#include "audit/writer.h"
#include "broker/secrets/sources/source.h"
#include "broker/secrets/store/data_keys.h"
#include "broker/secrets/store/disk.h"
#include "broker/secrets/store/entries.h"
#include "common/log.h"
#include "common/text.h"
#include "common/work.h"

/* How often a change starts again because another process has made or rekeyed the store. */
#define OVERTAKINGS_MAX 8

enum verb {
    VERB_GET,
    VERB_LIST,
    VERB_CHECK,
    VERB_REMOVE, /* this one and those below are changes */
    VERB_PUT,
    VERB_REKEY,
};

struct call {
    TAILQ_ENTRY(call) link;
    enum verb verb;
    struct errand *errand; /* NULL once it has been dropped */
    char *name;
    const char *action; /* of a change, for its audit records */
    struct buf changes, expected;
    bool keeps_values;
    const struct store_settings *old;
    bool has_unlocked; /* the key's source has been asked since the call came */
    unsigned overtakings;
};

struct store {
    struct sources *sources;
    struct audit *audit; /* or NULL */
    TAILQ_HEAD(, call) calls;
    bool is_pumping, is_waiting;

    struct data_keys keys;
    struct errand lock;
    struct work *work;
    struct disk_change change;
    struct disk_draft draft;
    enum disk_result result;
    bool is_recorded, is_committed;
    struct error failure;
};

static void pump(struct store *store);

static bool is_change(const struct call *call)
{
    return call->verb >= VERB_REMOVE;
}

/* It is the first. */
static void free_call(struct store *store, struct call *call)
{
    data_keys_drop_next(&store->keys);
    TAILQ_REMOVE(&store->calls, call, link);
    mem_free(call->name);
    buf_free(&call->changes);
    buf_free(&call->expected);
    mem_free(call);
}

/* `err` is NULL if the outcome is OK. */
static void finish(struct store *store, enum errand_outcome outcome, const struct error *err)
{
    struct call *call = TAILQ_FIRST(&store->calls);
    struct errand *errand = call->errand;
    AUTO_FREE char *path = disk_path(store->sources->state);

    free_call(store, call);
    if (errand && err)
        error_format(&errand->err, "the store %s: %s", path, err->text);
    if (errand)
        errand_end(errand, outcome);
}

static void resume(struct store *store)
{
    store->is_waiting = false;
    pump(store);
}

/* Those that have queued behind a source that is down need not each wait for it in turn. */
static void fail_readers(struct store *store, enum errand_outcome outcome, struct error err)
{
    size_t count = 1;
    for (struct call *call = TAILQ_FIRST(&store->calls);
         (call = TAILQ_NEXT(call, link)) && !is_change(call);)
        count++;
    while (count--)
        finish(store, outcome, &err);
}

static void on_opened(struct errand *lock)
{
    struct store *store = CONTAINER_OF(lock, struct store, lock);
    struct call *call = TAILQ_FIRST(&store->calls);
    /* A refresh token that has just been rotated must be saved even while Vault is down. */
    bool makes_do = lock->outcome == ERRAND_FAILED && call->verb == VERB_PUT &&
                    data_keys_fit(&store->keys, buf_span(&store->keys.opening));

    data_keys_take_opened(&store->keys, lock);
    if (lock->outcome == ERRAND_OK || makes_do)
        call->has_unlocked = true;
    else
        fail_readers(store, lock->outcome, lock->err);
    errand_drop(lock);
    resume(store);
}

static void on_made(struct errand *lock)
{
    struct store *store = CONTAINER_OF(lock, struct store, lock);

    if (lock->outcome == ERRAND_OK)
        data_keys_take_made(&store->keys, lock);
    else
        finish(store, lock->outcome, &lock->err);
    errand_drop(lock);
    resume(store);
}

/* `settings` is NULL for the policy's. */
static void open_lock(struct store *store, const struct store_settings *settings,
                      struct span header)
{
    struct lock_terms terms = {store->sources, settings ?: &store->sources->policy->store,
                               &store->keys.secret->memo};
    buf_clear(&store->keys.opening);
    buf_add(&store->keys.opening, header);
    store->is_waiting = true;
    store->lock.done = on_opened;
    lock_open(&terms, header, &store->lock);
}

static void make_lock(struct store *store)
{
    struct lock_terms terms = {store->sources, &store->sources->policy->store,
                               &store->keys.secret->memo};
    store->is_waiting = true;
    store->lock.done = on_made;
    lock_make(&terms, &store->lock);
}

static bool write_records(const struct store *store, struct buf *lines, struct error *err)
{
    return store->audit ? audit_write_now(store->audit, lines, err)
                        : audit_write_chain(store->sources->state, lines, err);
}

/* No name has a character that JSON escapes. */
static void add_record(struct buf *lines, const char *action, const struct store_entry *effect)
{
    chain_begin_line(lines, "store_change");
    buf_printf(lines, ",\"action\":\"%s\"", action);
    if (effect)
        buf_printf(lines, ",\"name\":\"%.*s\",\"change\":\"%.*s\"", SPAN_ARGS(effect->name),
                   SPAN_ARGS(effect->value));
    else
        buf_add_text(lines, ",\"name\":null,\"change\":null");
    chain_end_line(lines);
}

/* The draft's lock is held, so the records say exactly what its commit does. */
static bool record(struct store *store)
{
    const struct call *call = TAILQ_FIRST(&store->calls);
    struct span effects = buf_span(&store->draft.effects);
    AUTO_BUF struct buf lines = {0};

    if (call->verb == VERB_REKEY)
        add_record(&lines, call->action, NULL);
    for (struct store_entry effect; entries_take(&effects, &effect);) {
        if (!span_equal(effect.value, ENTRY_UNCHANGED))
            add_record(&lines, call->action, &effect);
    }
    /* A write that changes nothing is a test of whether the next one will work. */
    const char *failure = store->audit ? audit_failure(store->audit) : NULL;
    store->is_recorded = buf_len(&lines) ? write_records(store, &lines, &store->failure)
                                         : !failure || FAIL(&store->failure, "%s", failure);
    return store->is_recorded ||
           FAIL_WITHIN(&store->failure, "it is as it was, since the audit log cannot be written");
}

static void record_failure(const struct store *store)
{
    AUTO_BUF struct buf line = {0};
    struct error err;
    if (!store->is_recorded || store->is_committed)
        return;
    chain_begin_line(&line, "store_failure");
    buf_printf(&line, ",\"action\":\"%s\",\"error\":", TAILQ_FIRST(&store->calls)->action);
    text_add_json(&line, span_of(store->failure.text));
    chain_end_line(&line);
    if (!write_records(store, &line, &err))
        log_line("the audit log has a change of the store that failed: %s", err.text);
}

static void end_change(void *context)
{
    struct store *store = context;
    struct call *call = TAILQ_FIRST(&store->calls);

    store->work = NULL;
    record_failure(store);
    if (call->errand)
        buf_add(&call->errand->bytes, buf_span(&store->draft.effects));
    disk_draft_free(&store->draft);
    data_keys_drop_next(&store->keys);
    if (store->is_committed)
        finish(store, ERRAND_OK, NULL);
    else if (store->result == DISK_UNEXPECTED)
        finish(store, ERRAND_ABSENT, &(struct error){"the entry has just been changed or removed"});
    else if (store->result == DISK_CONFLICT)
        finish(store, ERRAND_ABSENT, &(struct error){"it has other values under these names"});
    else if (store->result != DISK_OVERTAKEN)
        finish(store, ERRAND_FAILED, &store->failure);
    else if (++call->overtakings > OVERTAKINGS_MAX)
        finish(store, ERRAND_FAILED, &(struct error){"others keep rekeying it; try again"});
    resume(store);
}

static void commit(void *context)
{
    struct store *store = context;
    store->is_committed = disk_commit(&store->draft, &store->failure);
}

static void prepare(void *context)
{
    struct store *store = context;
    store->result = disk_prepare(&store->change, &store->draft, &store->failure);
}

static void on_prepared(void *context)
{
    struct store *store = context;
    store->work = NULL;
    if (store->result == DISK_DRAFTED && record(store))
        store->work = work_start(store->sources->loop, commit, end_change, store, &store->failure);
    if (!store->work)
        end_change(store);
}

/* Nothing that the change points to is touched while the store waits. */
static void start_writing(struct store *store, const struct call *call, bool exists)
{
    bool is_new = !exists || call->verb == VERB_REKEY;
    if (is_new && !buf_len(&store->keys.next_header)) {
        make_lock(store);
        return;
    }
    store->change = (struct disk_change){
        .state = store->sources->state,
        .header = exists ? buf_span(&store->keys.header) : SPAN(""),
        .key = &store->keys.secret->present,
        .changes = buf_span(&call->changes),
        .expected = buf_span(&call->expected),
        .keeps_values = call->keeps_values,
        .new_header = buf_span(is_new ? &store->keys.next_header : &store->keys.header),
        .new_key = is_new ? &store->keys.secret->next : &store->keys.secret->present,
    };
    struct error err;
    store->is_recorded = store->is_committed = false;
    store->work = work_start(store->sources->loop, prepare, on_prepared, store, &err);
    store->is_waiting = store->work != NULL;
    if (!store->work)
        finish(store, ERRAND_FAILED, &err);
}

static void answer(struct store *store, const struct call *call, struct span entries,
                   struct span value)
{
    struct errand *errand = call->errand;
    buf_add(&errand->bytes, value);
    if (call->verb == VERB_LIST)
        entries_list(&errand->bytes, entries);
    errand->fresh_for = SOURCE_LOCAL_FRESH;
    errand->valid_for = MAX(store->keys.valid_until - clock_steady(), CLOCK_SECOND);
    errand->grace = store->keys.grace;
    finish(store, ERRAND_OK, NULL);
}

/* A command may want a person's approval, so it runs no more often than its `cache` says. */
static bool asks_afresh(const struct store *store, const struct call *call)
{
    return call->verb == VERB_CHECK && store->sources->policy->store.source.kind != SOURCE_COMMAND;
}

static bool must_try_lock(const struct store *store, const struct call *call)
{
    return call->verb == VERB_CHECK && !buf_len(&store->keys.next_header) &&
           (asks_afresh(store, call) || clock_steady() >= store->keys.made_until);
}

static void perform(struct store *store, const struct call *call, const struct disk_image *image)
{
    AUTO_BUF struct buf entries = {0};
    struct span value = {0};
    struct error err;

    if (!disk_open(image, &store->keys.secret->present, &entries, &err)) {
        finish(store, ERRAND_FAILED, &err);
    } else if (call->name && !entries_find(buf_span(&entries), span_of(call->name), &value)) {
        error_format(&err, "it has no entry %s; `postern secret set %s` adds one", call->name,
                     call->name);
        finish(store, ERRAND_ABSENT, &err);
    } else if (call->verb == VERB_REKEY && !image->exists) {
        finish(store, ERRAND_ABSENT, &(struct error){"there is none yet, so it has no key"});
    } else if (is_change(call)) {
        start_writing(store, call, image->exists);
    } else if (!image->exists && must_try_lock(store, call)) {
        make_lock(store);
    } else {
        answer(store, call, buf_span(&entries), value);
    }
}

static bool is_unlocked(const struct store *store, const struct call *call, struct span header)
{
    return data_keys_fit(&store->keys, header) &&
           (call->has_unlocked ||
            (!asks_afresh(store, call) && clock_steady() < store->keys.fresh_until));
}

static void step(struct store *store, struct call *call)
{
    AUTO_IMAGE struct disk_image image = {0};
    struct error err;

    if (!call->errand && !is_change(call))
        free_call(store, call);
    else if (!data_keys_prepare(&store->keys, &err) ||
             !disk_read(store->sources->state, &image, &err))
        finish(store, ERRAND_FAILED, &err);
    else if (image.exists && !is_unlocked(store, call, image.header))
        open_lock(store, call->old, image.header);
    else
        perform(store, call, &image);
}

static void pump(struct store *store)
{
    if (store->is_pumping)
        return;
    store->is_pumping = true;
    while (!store->is_waiting && !TAILQ_EMPTY(&store->calls))
        step(store, TAILQ_FIRST(&store->calls));
    store->is_pumping = false;
}

static void cancel(struct errand *errand)
{
    struct call *call = errand->doing;
    call->errand = NULL;
}

static void submit(struct store *store, struct call wanted, const char *name)
{
    struct call *call = NEW(struct call);
    *call = wanted;
    call->name = name ? mem_strdup(name) : NULL;
    call->errand->cancel = cancel;
    call->errand->doing = call;
    TAILQ_INSERT_TAIL(&store->calls, call, link);
    pump(store);
}

void store_get(struct store *store, const char *name, struct errand *errand)
{
    submit(store, (struct call){.verb = VERB_GET, errand}, name);
}

void store_list(struct store *store, struct errand *errand)
{
    submit(store, (struct call){.verb = VERB_LIST, errand}, NULL);
}

void store_check(struct store *store, struct errand *errand)
{
    submit(store, (struct call){.verb = VERB_CHECK, errand}, NULL);
}

void store_rekey(struct store *store, const struct store_settings *old, struct errand *errand)
{
    submit(store, (struct call){.verb = VERB_REKEY, errand, .action = "rekey", .old = old}, NULL);
}

void store_remove(struct store *store, const char *name, struct errand *errand)
{
    struct call call = {.verb = VERB_REMOVE, errand, .action = "remove"};
    entries_add(&call.changes, (struct store_entry){span_of(name)});
    submit(store, call, name);
}

void store_put_all(struct store *store, const char *action, struct span entries, bool replaces,
                   struct errand *errand)
{
    struct call call = {.verb = VERB_PUT, errand, .action = action, .keeps_values = !replaces};
    buf_add(&call.changes, entries);
    submit(store, call, NULL);
}

bool store_check_entry(struct span name, struct span value, struct error *err)
{
    TRY(source_check_store_name(name, err));
    return (value.len && value.len <= STORE_VALUE_MAX) ||
           FAIL(err, "a value in the store has from 1 to %zu bytes", STORE_VALUE_MAX);
}

void store_put(struct store *store, const char *name, struct span value, struct errand *errand)
{
    AUTO_BUF struct buf entry = {0};
    entries_add(&entry, (struct store_entry){span_of(name), value});
    if (store_check_entry(span_of(name), value, &errand->err))
        store_put_all(store, "login", buf_span(&entry), true, errand);
    else
        errand_end(errand, ERRAND_REFUSED);
}

void store_swap(struct store *store, const char *name, struct span before, struct span value,
                struct errand *errand)
{
    if (value.len && !store_check_entry(span_of(name), value, &errand->err)) {
        errand_end(errand, ERRAND_REFUSED);
        return;
    }
    struct call call = {.verb = VERB_PUT, errand, .action = "refresh"};
    entries_add(&call.expected, (struct store_entry){span_of(name), before});
    entries_add(&call.changes, (struct store_entry){span_of(name), value});
    submit(store, call, NULL);
}

struct store *store_new(struct sources *sources)
{
    struct store *store = NEW(struct store);
    store->sources = sources;
    store->draft = DISK_NO_DRAFT;
    TAILQ_INIT(&store->calls);
    return store;
}

void store_use_audit(struct store *store, struct audit *audit)
{
    store->audit = audit;
}

void store_doubt_key(struct store *store)
{
    store->keys.fresh_until = store->keys.made_until = 0;
}

bool store_is_changing(const struct store *store)
{
    const struct call *call;
    TAILQ_FOREACH (call, &store->calls, link) {
        if (is_change(call))
            return true;
    }
    return false;
}

void store_free(struct store *store)
{
    work_abandon(store->work);
    /* This may be the last chance to save a refresh token. */
    if (store->work && !store->is_recorded && store->result == DISK_DRAFTED && record(store))
        commit(store);
    if (store->work)
        record_failure(store);
    disk_draft_free(&store->draft);
    errand_drop(&store->lock);
    while (!TAILQ_EMPTY(&store->calls))
        free_call(store, TAILQ_FIRST(&store->calls));
    data_keys_free(&store->keys);
    mem_free(store);
}
