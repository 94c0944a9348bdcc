/* `postern secret`: set, list, rm, import and rekey. None of them prints a secret. */
#include <stdio.h>
#include <unistd.h>

#include "broker/secrets/commands/oneshot_command.h"
#include "broker/secrets/commands/prompt.h"
#include "broker/secrets/sources/normalize.h"
#include "broker/secrets/store/entries.h"
#include "broker/secrets/store/store.h"
#include "common/dotenv.h"
#include "common/file.h"
#include "common/log.h"
#include "common/secret_text.h"
#include "common/variable.h"
#include "policy/file/load.h"

static const char *operand(const struct oneshot *oneshot)
{
    return json_text(oneshot->arguments, "operand") ?: "";
}

static bool check_name(struct oneshot *oneshot, struct error *err)
{
    oneshot->is_usage_error = !source_check_store_name(span_of(operand(oneshot)), err);
    return !oneshot->is_usage_error;
}

static bool report_conflicts(struct span effects, struct error *err)
{
    for (struct store_entry effect; entries_take(&effects, &effect);) {
        if (span_equal(effect.value, ENTRY_REPLACED))
            log_line("the store has a different value for %.*s", SPAN_ARGS(effect.name));
    }
    return FAIL(err, "nothing is imported; add --force to replace what the store has, or --prefix "
                     "to keep both");
}

/* Stores all of `entries`, and reports the effect on each. */
static bool put_and_report(struct oneshot *oneshot, const char *action, struct span entries,
                           bool replaces, struct error *err)
{
    AUTO_ASYNC struct async_op put = {0};
    store_put_all(oneshot->sources->store, action, entries, replaces, oneshot_begin(oneshot, &put));
    bool is_put = async_wait(&put, err);

    struct span effects = buf_span(&put.text);
    if (!is_put)
        return put.status == ASYNC_ABSENT && effects.len && report_conflicts(effects, err);
    for (struct store_entry effect; entries_take(&effects, &effect);) {
        struct span word = span_equal(effect.value, ENTRY_ADDED) ? SPAN("stored") : effect.value;
        log_line("%.*s %.*s", SPAN_ARGS(word), SPAN_ARGS(effect.name));
    }
    return true;
}

bool oneshot_secret_set(struct oneshot *oneshot, struct error *err)
{
    AUTO_BUF struct buf raw = {0};
    AUTO_BUF struct buf value = {0};
    AUTO_BUF struct buf entry = {0};

    TRY(check_name(oneshot, err));
    if (!prompt_read(operand(oneshot), STORE_VALUE_MAX, &raw, err) ||
        !normalize_secret(&value, buf_span(&raw), SOURCE_FOR_TEXT, true, err))
        return FAIL_WITHIN(err, "nothing is stored: standard input");
    TRY(store_check_entry(span_of(operand(oneshot)), buf_len(&value), err));
    entries_add(&entry, (struct store_entry){span_of(operand(oneshot)), buf_span(&value)});
    return put_and_report(oneshot, "set", buf_span(&entry), true, err);
}

bool oneshot_secret_list(struct oneshot *oneshot, struct error *err)
{
    AUTO_ASYNC struct async_op list = {0};
    store_list(oneshot->sources->store, oneshot_begin(oneshot, &list));
    TRY(async_wait(&list, err));
    if (!json_is_true(json_object_get(oneshot->arguments, "json"))) {
        fputs(buf_text(&list.text), stdout);
        return true;
    }
    json_auto_t *names = mem_check(json_array());
    AUTO_BUF struct buf line = {0};
    for (struct span rest = buf_span(&list.text); rest.len;) {
        struct span name = span_take_until(&rest, '\n');
        json_array_append_new(names, json_pack("{ss%}", "name", name.ptr, name.len));
    }
    json_add_line(&line, names);
    fputs(buf_text(&line), stdout);
    return true;
}

bool oneshot_secret_remove(struct oneshot *oneshot, struct error *err)
{
    AUTO_ASYNC struct async_op removal = {0};
    TRY(check_name(oneshot, err));
    store_remove(oneshot->sources->store, operand(oneshot), oneshot_begin(oneshot, &removal));
    if (async_wait(&removal, err)) {
        log_line("removed %s", operand(oneshot));
        return true;
    }
    if (removal.status == ASYNC_ABSENT)
        error_format(err, "the store has no entry %s; see `postern secret list`", operand(oneshot));
    return false;
}

static bool is_padding(char c)
{
    return c == '=';
}

/* A .env file also holds text that is no secret, where a no-break space may well be meant. */
static bool check_characters(const char *file, const struct dotenv *dotenv, struct span value,
                             struct error *err)
{
    struct error cause;
    if (secret_text_check(value, &cause))
        return true;
    TRY(secret_text_check_literal(value, err));
    if (!dotenv->is_literal)
        return FAIL(err, "%s, or, if it is meant, put the value in single quotes or backticks",
                    cause.text);
    log_line("%s:%u: kept as it stands; as a credential's secret it would be refused as mistyped",
             file, dotenv->line);
    return true;
}

/* An empty value goes in too, since it takes the place of an earlier line's. */
static bool collect_line(const char *file, const char *prefix, struct dotenv *dotenv,
                         struct buf *lines, struct error *err)
{
    AUTO_BUF struct buf value = {0};
    AUTO_FREE char *name = mem_format("%s%.*s", prefix, SPAN_ARGS(dotenv->key));
    struct span raw = buf_span(&dotenv->value);

    /* A line of a value that lacks its quotes, such as base64 with padding, looks like a key. */
    bool is_empty = span_all(span_trim(raw), is_padding);
    bool is_name = !variable_looks_random(dotenv->key) && !(is_empty && span_contains(raw, '='));
    struct span shown = is_name ? dotenv->key : SPAN("a value");

    if (!dotenv->key.len && dotenv->problem)
        return FAIL(err, "%s", dotenv->problem);
    if (!dotenv->key.len) {
        log_line("%s:%u: skipped, since it is not KEY=VALUE", file, dotenv->line);
        return true;
    }
    if (dotenv->problem)
        return FAIL(err, "%.*s: %s", NAME_ARGS(shown), dotenv->problem);
    if (is_empty)
        log_line("%s:%u: skipped %.*s, since it is empty", file, dotenv->line, SPAN_ARGS(shown));
    else if (!normalize_text(&value, raw, SOURCE_FOR_TEXT, err) ||
             !check_characters(file, dotenv, buf_span(&value), err) ||
             !store_check_entry(span_of(name), buf_len(&value), err))
        return FAIL_WITHIN(err, "%.*s", NAME_ARGS(shown));
    entries_add(lines, (struct store_entry){span_of(name), buf_span(&value)});
    return true;
}

static bool read_dotenv(const char *file, const char *prefix, struct buf *entries,
                        struct error *err)
{
    AUTO_BUF struct buf bytes = {0};
    AUTO_BUF struct buf lines = {0};
    AUTO_DOTENV struct dotenv dotenv = {0};

    TRY(strcmp(file, "-") == 0 ? file_read_fd(STDIN_FILENO, DOTENV_SIZE_MAX, &bytes, err)
                               : file_read(file, DOTENV_SIZE_MAX, &bytes, err));
    if (!dotenv_open(&dotenv, buf_span(&bytes), err))
        return FAIL_WITHIN(err, "%s", file);
    while (dotenv_next(&dotenv)) {
        if (!collect_line(file, prefix, &dotenv, &lines, err))
            return FAIL_WITHIN(err, "%s:%u", file, dotenv.line);
    }
    entries_merge(entries, SPAN(""), buf_span(&lines));
    return true;
}

bool oneshot_secret_import(struct oneshot *oneshot, struct error *err)
{
    const char *prefix = json_text(oneshot->arguments, "prefix") ?: "";
    AUTO_BUF struct buf entries = {0};

    oneshot->is_usage_error = prefix[0] && !source_check_store_name(span_of(prefix), err);
    if (oneshot->is_usage_error)
        return FAIL_WITHIN(err, "--prefix");
    if (!read_dotenv(operand(oneshot), prefix, &entries, err))
        return FAIL_WITHIN(err, "nothing is imported");
    if (!buf_len(&entries)) {
        log_line("%s has no value to import", operand(oneshot));
        return true;
    }
    return put_and_report(oneshot, "import", buf_span(&entries),
                          json_is_true(json_object_get(oneshot->arguments, "force")), err);
}

static char *describe_lock(const struct store_settings *lock)
{
    if (lock->lock == STORE_LOCK_DEFAULT)
        return mem_strdup("the key file " STORE_DEFAULT_KEY ", since no policy gives a `store:`");
    if (lock->lock == STORE_LOCK_TRANSIT)
        return mem_format("the transit key %s", lock->transit);
    AUTO_FREE char *source = source_describe(&lock->source);
    return mem_format("the %s in %s", lock->lock == STORE_LOCK_KEY ? "key" : "passphrase", source);
}

bool oneshot_secret_rekey(struct oneshot *oneshot, struct error *err)
{
    AUTO(store_settings_free) struct store_settings old = {0};
    AUTO_ASYNC struct async_op rekey = {0};
    json_t *flags = json_object_get(oneshot->arguments, "old");
    bool has_old = json_object_size(flags) > 0;
    struct error ignored;

    oneshot->is_usage_error =
        !store_settings_parse(&old, &oneshot->sources->policy->vault, flags, err);
    TRY(!oneshot->is_usage_error);
    store_rekey(oneshot->sources->store, has_old ? &old : NULL, oneshot_begin(oneshot, &rekey));
    bool is_done = async_wait(&rekey, err);
    /* Most often the policy has just been given its first `store`, and `old` is the default key. */
    if (rekey.status == ASYNC_REFUSED && !has_old) {
        store_rekey(oneshot->sources->store, &old, oneshot_begin(oneshot, &rekey));
        is_done = async_wait(&rekey, &ignored);
    }
    TRY(is_done);
    AUTO_FREE char *lock = describe_lock(&oneshot->sources->policy->store);
    log_line("the store has a new data key, and is now locked with %s", lock);
    log_line("if that lock is a new one, reload each instance");
    return true;
}
