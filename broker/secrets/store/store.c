/*
 * Requests are served in turn. The first is taken a step at a time, and starts again from reading
 * the file after each wait: unwrap the data key; for a new store or a rekey, create one; write a
 * draft; record the change in the audit log; commit the draft.
 */
#include "broker/secrets/store/store.h"

#include <sys/queue.h>

#include "audit/chain.h"
#include "audit/writer.h"
#include "broker/secrets/store/entries.h"
#include "broker/secrets/store/keywrap.h"
#include "broker/secrets/store/store_file.h"
#include "common/log.h"
#include "common/text.h"
#include "common/work.h"

/* How often a change starts again because another process has created or rekeyed the store. */
#define RESTARTS_MAX 8

enum store_verb {
    STORE_GET,
    STORE_LIST,
    STORE_CHECK,
    STORE_REMOVE, /* this one and those below are changes */
    STORE_PUT,
    STORE_REKEY,
};

struct store_request {
    TAILQ_ENTRY(store_request) link;
    enum store_verb verb;
    struct async_op *op; /* NULL once it has been cleared */
    char *name;          /* of an entry that must exist, or NULL */
    const char *action;  /* of a change, for its audit records */
    struct secret *changes, *expected;
    bool keeps_values;
    const struct store_settings *old_settings;
    bool has_unwrapped; /* the key's source has been asked since the request came */
    unsigned restarts;
};

/* It is empty while the key is not known. */
struct data_key {
    struct secret *key;
    struct buf header;
};

struct store {
    struct event_base *loop;
    const char *state;
    const struct store_settings *settings;
    struct audit *audit; /* or NULL */
    TAILQ_HEAD(, store_request) requests;

    struct keywrap keywrap;
    struct async_op key_op;
    struct buf opening;            /* the header that `key_op` is unwrapping */
    struct data_key current, next; /* the second is for a file that is about to be written */
    /* The lifetimes of the user's key, at the last unwrapping and the last creation. */
    int64_t key_fresh_until, key_valid_until, key_grace;
    int64_t created_fresh_until;

    /* The change that is being written. While `work` runs, these belong to its thread. */
    struct work *work;
    struct store_change change;
    struct store_draft draft;
    enum draft_result result;
    bool is_recorded, is_committed;
    struct error err;
};

static void serve_requests(struct store *store);

static bool is_change(const struct store_request *request)
{
    return request->verb >= STORE_REMOVE;
}

static void forget_key(struct data_key *key)
{
    secret_unref(TAKE(key->key));
    buf_free(&key->header);
}

/* Ends the first request. `err` is NULL if the status is ASYNC_OK. */
static void finish(struct store *store, enum async_status status, const struct error *err)
{
    struct store_request *request = TAILQ_FIRST(&store->requests);

    if (request->op && err) {
        AUTO_FREE char *path = store_file_path(store->state);
        error_format(&request->op->err, "the store %s: %s", path, err->text);
    }
    if (request->op)
        async_finish(request->op, status);
    forget_key(&store->next);
    TAILQ_REMOVE(&store->requests, request, link);
    mem_free(request->name);
    secret_unref(request->changes);
    secret_unref(request->expected);
    mem_free(request);
}

/* Keys */

static bool has_key_for(const struct store *store, struct span header)
{
    return span_equal(header, buf_span(&store->current.header));
}

static void keep_unwrapped(struct store *store, struct async_op *op)
{
    int64_t now = clock_steady();
    forget_key(&store->current);
    store->current.key = TAKE(op->value);
    buf_add(&store->current.header, buf_span(&store->opening));
    store->key_fresh_until = now + op->lifetime.fresh;
    store->key_valid_until = now + op->lifetime.valid;
    store->key_grace = op->lifetime.grace;
}

static void on_unwrapped(void *context)
{
    struct store *store = context;
    struct async_op *op = &store->key_op;
    struct store_request *request = TAILQ_FIRST(&store->requests);
    /* A refresh token that has just been rotated must be saved even while Vault is down. */
    bool uses_last_key = op->status == ASYNC_FAILED && request->verb == STORE_PUT &&
                         has_key_for(store, buf_span(&store->opening));

    if (op->status == ASYNC_OK)
        keep_unwrapped(store, op);
    /* P7: a wrong or revoked key voids the data key. An outage does not. */
    if (op->status == ASYNC_REFUSED)
        forget_key(&store->current);
    if (op->status == ASYNC_OK || uses_last_key) {
        request->has_unwrapped = true;
    } else {
        /* Reads that have queued behind a source that is down need not each wait for it in turn. */
        do
            finish(store, op->status, &op->err);
        while ((request = TAILQ_FIRST(&store->requests)) && !is_change(request));
    }
    async_clear(op);
    serve_requests(store);
}

static void unwrap_key(struct store *store, const struct store_request *request, struct span header)
{
    buf_clear(&store->opening);
    buf_add(&store->opening, header);
    keywrap_open(&store->keywrap, request->old_settings ?: store->settings, header,
                 async_begin(&store->key_op, store->loop, on_unwrapped, store));
}

static void on_created(void *context)
{
    struct store *store = context;
    struct async_op *op = &store->key_op;

    if (op->status == ASYNC_OK) {
        store->next.key = TAKE(op->value);
        buf_add(&store->next.header, buf_span(&op->text));
        store->created_fresh_until = clock_steady() + op->lifetime.fresh;
    } else {
        finish(store, op->status, &op->err);
    }
    async_clear(op);
    serve_requests(store);
}

static void create_key(struct store *store)
{
    keywrap_create(&store->keywrap, store->settings,
                   async_begin(&store->key_op, store->loop, on_created, store));
}

/* Audit records */

static bool write_records(const struct store *store, struct buf *lines, struct error *err)
{
    return store->audit ? audit_write_now(store->audit, lines, err)
                        : audit_write_chain(store->state, lines, err);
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

/* The draft's lock is held, so the records describe its commit exactly. */
static bool record_change(struct store *store, struct error *err)
{
    const struct store_request *request = TAILQ_FIRST(&store->requests);
    struct span effects = buf_span(&store->draft.effects);
    AUTO_BUF struct buf lines = {0};

    if (request->verb == STORE_REKEY)
        add_record(&lines, request->action, NULL);
    for (struct store_entry effect; entries_take(&effects, &effect);) {
        if (!span_equal(effect.value, ENTRY_UNCHANGED))
            add_record(&lines, request->action, &effect);
    }
    /* A write that changes nothing is a test of whether the next one will work. */
    const char *failure = store->audit ? audit_failure(store->audit) : NULL;
    store->is_recorded =
        buf_len(&lines) ? write_records(store, &lines, err) : !failure || FAIL(err, "%s", failure);
    return store->is_recorded ||
           FAIL_WITHIN(err, "it is as it was, since the audit log cannot be written");
}

static void record_if_failed(const struct store *store)
{
    AUTO_BUF struct buf line = {0};
    struct error err;
    if (!store->is_recorded || store->is_committed)
        return;
    chain_begin_line(&line, "store_failure");
    buf_printf(&line, ",\"action\":\"%s\",\"error\":", TAILQ_FIRST(&store->requests)->action);
    text_add_json(&line, span_of(store->err.text));
    chain_end_line(&line);
    if (!write_records(store, &line, &err))
        log_line("the audit log has a change of the store that failed: %s", err.text);
}

/* Changes */

static void end_change(void *context)
{
    struct store *store = context;
    struct store_request *request = TAILQ_FIRST(&store->requests);

    store->work = NULL;
    record_if_failed(store);
    if (request->op)
        buf_add(&request->op->text, buf_span(&store->draft.effects));
    store_draft_free(&store->draft);
    forget_key(&store->next);
    if (store->is_committed)
        finish(store, ASYNC_OK, NULL);
    else if (store->result == DRAFT_UNEXPECTED || store->result == DRAFT_CONFLICT)
        finish(store, ASYNC_ABSENT, &store->err);
    else if (store->result != DRAFT_REKEYED || ++request->restarts > RESTARTS_MAX)
        finish(store, ASYNC_FAILED, &store->err);
    serve_requests(store);
}

static void commit_draft(void *context)
{
    struct store *store = context;
    store->is_committed = store_draft_commit(&store->draft, &store->err);
}

static void write_draft(void *context)
{
    struct store *store = context;
    store->result = store_draft_write(&store->change, &store->draft, &store->err);
}

static void on_draft_written(void *context)
{
    struct store *store = context;
    store->work = NULL;
    if (store->result == DRAFT_WRITTEN && record_change(store, &store->err))
        store->work = work_start(store->loop, commit_draft, end_change, store, &store->err);
    if (!store->work)
        end_change(store);
}

static void start_change(struct store *store, const struct store_request *request, bool exists)
{
    const struct data_key *new =
        !exists || request->verb == STORE_REKEY ? &store->next : &store->current;
    struct error err;

    if (!new->key) {
        create_key(store);
        return;
    }
    store->change = (struct store_change){
        .state = store->state,
        .header = exists ? buf_span(&store->current.header) : SPAN(""),
        .key = store->current.key,
        .changes = request->changes,
        .expected = request->expected,
        .keeps_values = request->keeps_values,
        .new_header = buf_span(&new->header),
        .new_key = new->key,
    };
    store->is_recorded = store->is_committed = false;
    store->work = work_start(store->loop, write_draft, on_draft_written, store, &err);
    if (!store->work)
        finish(store, ASYNC_FAILED, &err);
}

/* Requests */

/* An entry serves no longer than the key that opened it, nor than a file would. */
static struct lifetime entry_lifetime(const struct store *store)
{
    int64_t valid = MAX(store->key_valid_until - clock_steady(), CLOCK_SECOND);
    return (struct lifetime){SOURCE_LOCAL_FRESH,
                             store->key_grace ? valid : MIN(valid, SOURCE_LOCAL_VALID),
                             store->key_grace};
}

/* A command may want a person's approval, so it runs no more often than its `cache` says. */
static bool asks_afresh(const struct store *store, const struct store_request *request)
{
    return request->verb == STORE_CHECK && store->settings->source.kind != SOURCE_COMMAND;
}

/* With no store to open, a check proves that one could be locked. */
static bool must_try_lock(const struct store *store, const struct store_request *request)
{
    return request->verb == STORE_CHECK && !store->next.key &&
           (asks_afresh(store, request) || clock_steady() >= store->created_fresh_until);
}

static void perform(struct store *store, const struct store_request *request,
                    const struct store_file *file)
{
    AUTO_SECRET struct secret *entries = NULL;
    AUTO_SECRET struct secret *value = NULL;
    struct error err;

    if (!store_file_decrypt(file, store->current.key, &entries, &err)) {
        finish(store, ASYNC_FAILED, &err);
    } else if (request->name && !(value = entries_get(entries, request->name))) {
        error_format(&err, "it has no entry %s; `postern secret set %s` adds one", request->name,
                     request->name);
        finish(store, ASYNC_ABSENT, &err);
    } else if (request->verb == STORE_REKEY && !file->exists) {
        finish(store, ASYNC_ABSENT, &(struct error){"there is none yet, so it has no key"});
    } else if (is_change(request)) {
        start_change(store, request, file->exists);
    } else if (!file->exists && must_try_lock(store, request)) {
        create_key(store);
    } else {
        if (request->verb == STORE_GET)
            request->op->value = TAKE(value);
        if (request->verb == STORE_LIST)
            entries_list(&request->op->text, entries);
        request->op->lifetime = entry_lifetime(store);
        finish(store, ASYNC_OK, NULL);
    }
}

static bool is_unlocked(const struct store *store, const struct store_request *request,
                        struct span header)
{
    return has_key_for(store, header) &&
           (request->has_unwrapped ||
            (!asks_afresh(store, request) && clock_steady() < store->key_fresh_until));
}

static void serve_requests(struct store *store)
{
    while (!TAILQ_EMPTY(&store->requests) && !store->work && store->key_op.status == ASYNC_IDLE) {
        struct store_request *request = TAILQ_FIRST(&store->requests);
        AUTO_STORE_FILE struct store_file file = {0};
        struct error err;

        if (!request->op && !is_change(request))
            finish(store, ASYNC_OK, NULL);
        else if (!store_file_read(store->state, &file, &err))
            finish(store, ASYNC_FAILED, &err);
        else if (file.exists && !is_unlocked(store, request, file.header))
            unwrap_key(store, request, file.header);
        else
            perform(store, request, &file);
    }
}

static void cancel(void *context)
{
    struct store_request *request = context;
    request->op = NULL;
}

static void submit(struct store *store, struct store_request wanted)
{
    struct store_request *request = NEW(struct store_request);
    *request = wanted;
    request->op->cancel = cancel;
    request->op->job = request;
    TAILQ_INSERT_TAIL(&store->requests, request, link);
    serve_requests(store);
}

void store_get(struct store *store, const char *name, struct async_op *op)
{
    submit(store, (struct store_request){.verb = STORE_GET, op, mem_strdup(name)});
}

void store_list(struct store *store, struct async_op *op)
{
    submit(store, (struct store_request){.verb = STORE_LIST, op});
}

void store_check(struct store *store, struct async_op *op)
{
    submit(store, (struct store_request){.verb = STORE_CHECK, op});
}

void store_rekey(struct store *store, const struct store_settings *old, struct async_op *op)
{
    submit(store,
           (struct store_request){.verb = STORE_REKEY, op, .action = "rekey", .old_settings = old});
}

void store_remove(struct store *store, const char *name, struct async_op *op)
{
    submit(store,
           (struct store_request){
               .verb = STORE_REMOVE, op, mem_strdup(name), "remove", entries_of(name, NULL)});
}

void store_put_all(struct store *store, const char *action, struct secret *entries, bool replaces,
                   struct async_op *op)
{
    submit(store, (struct store_request){.verb = STORE_PUT,
                                         op,
                                         .action = action,
                                         secret_ref(entries),
                                         .keeps_values = !replaces});
}

bool store_check_entry(struct span name, size_t length, struct error *err)
{
    TRY(source_check_store_name(name, err));
    return (length && length <= STORE_VALUE_MAX) ||
           FAIL(err, "a value in the store has from 1 to %zu bytes", STORE_VALUE_MAX);
}

void store_put(struct store *store, const char *action, const char *name,
               const struct secret *value, struct async_op *op)
{
    if (store_check_entry(span_of(name), secret_length(value), &op->err))
        submit(store, (struct store_request){
                          .verb = STORE_PUT, op, .action = action, entries_of(name, value)});
    else
        async_finish(op, ASYNC_REFUSED);
}

void store_swap(struct store *store, const char *name, const struct secret *before,
                const struct secret *value, struct async_op *op)
{
    if (!value || store_check_entry(span_of(name), secret_length(value), &op->err))
        submit(store, (struct store_request){.verb = STORE_PUT,
                                             op,
                                             .action = "refresh",
                                             entries_of(name, value),
                                             entries_of(name, before)});
    else
        async_finish(op, ASYNC_REFUSED);
}

struct store *store_new(struct event_base *loop, const char *state, struct vault *vault,
                        struct source_reader reader)
{
    struct store *store = NEW(struct store);
    store->loop = loop;
    store->state = state;
    store->keywrap = (struct keywrap){loop, vault, reader};
    store->draft.directory = -1;
    TAILQ_INIT(&store->requests);
    return store;
}

void store_configure(struct store *store, const struct store_settings *settings)
{
    store->settings = settings;
    store->key_fresh_until = store->created_fresh_until = 0;
}

void store_set_audit(struct store *store, struct audit *audit)
{
    store->audit = audit;
}

bool store_is_changing(const struct store *store)
{
    const struct store_request *request;
    TAILQ_FOREACH (request, &store->requests, link) {
        if (is_change(request))
            return true;
    }
    return false;
}

void store_free(struct store *store)
{
    if (store->work) {
        work_abandon(store->work);
        /* This may be the last chance to save a refresh token. */
        if (!store->is_recorded && store->result == DRAFT_WRITTEN &&
            record_change(store, &store->err))
            commit_draft(store);
        record_if_failed(store);
    }
    store_draft_free(&store->draft);
    async_clear(&store->key_op);
    while (!TAILQ_EMPTY(&store->requests))
        finish(store, ASYNC_FAILED, &(struct error){"Postern is stopping"});
    forget_key(&store->current);
    buf_free(&store->opening);
    keywrap_free(&store->keywrap);
    mem_free(store);
}
