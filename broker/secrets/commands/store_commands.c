#include "broker/secrets/commands/store_commands.h"

#include <stdio.h>
#include <unistd.h>

#include "broker/secrets/commands/prompt.h"
#include "broker/secrets/sources/source.h"
#include "broker/secrets/store/entries.h"
#include "broker/secrets/store/store.h"
#include "common/dotenv.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/variable.h"
#include "policy/file/load.h"

static const char *operand(const struct once *once)
{
    return json_text(once->arguments, "operand") ?: "";
}

static bool check_name(const struct once *once, bool *is_misuse, struct error *err)
{
    *is_misuse = !source_check_store_name(span_of(operand(once)), err);
    return !*is_misuse;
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

/* Stores all of `entries`, and says what has become of each. */
static bool put_and_tell(struct once *once, const char *action, struct span entries, bool replaces,
                         struct error *err)
{
    AUTO_ERRAND struct errand put = {0};
    store_put_all(once->sources->store, action, entries, replaces, &put);
    bool is_put = once_wait(once, &put, err);

    struct span effects = buf_span(&put.bytes);
    if (!is_put)
        return put.outcome == ERRAND_ABSENT && effects.len && report_conflicts(effects, err);
    for (struct store_entry effect; entries_take(&effects, &effect);) {
        struct span word = span_equal(effect.value, ENTRY_ADDED) ? SPAN("stored") : effect.value;
        log_line("%.*s %.*s", SPAN_ARGS(word), SPAN_ARGS(effect.name));
    }
    return true;
}

bool once_secret_set(struct once *once, bool *is_misuse, struct error *err)
{
    AUTO_BUF struct buf raw = {0};
    AUTO_BUF struct buf value = {0};
    AUTO_BUF struct buf entry = {0};

    TRY(check_name(once, is_misuse, err));
    if (!prompt_read(operand(once), STORE_VALUE_MAX, &raw, err) ||
        !source_tidy(&value, buf_span(&raw), SOURCE_FOR_TEXT, err) ||
        !secret_text_check(buf_span(&value), err) || !source_check_syntax(buf_span(&value), err))
        return FAIL_WITHIN(err, "nothing is stored: standard input");
    TRY(store_check_entry(span_of(operand(once)), buf_span(&value), err));
    entries_add(&entry, (struct store_entry){span_of(operand(once)), buf_span(&value)});
    return put_and_tell(once, "set", buf_span(&entry), true, err);
}

bool once_secret_list(struct once *once, bool *is_misuse, struct error *err)
{
    (void)is_misuse;
    AUTO_ERRAND struct errand list = {0};
    store_list(once->sources->store, &list);
    TRY(once_wait(once, &list, err));
    if (!json_is_true(json_object_get(once->arguments, "json"))) {
        fputs(buf_text(&list.bytes), stdout);
        return true;
    }
    /* No name has a character that JSON escapes. */
    putchar('[');
    for (struct span rest = buf_span(&list.bytes); rest.len;) {
        struct span name = span_take_until(&rest, '\n');
        printf("{\"name\":\"%.*s\"}%s", SPAN_ARGS(name), rest.len ? "," : "");
    }
    puts("]");
    return true;
}

bool once_secret_remove(struct once *once, bool *is_misuse, struct error *err)
{
    AUTO_ERRAND struct errand removal = {0};
    TRY(check_name(once, is_misuse, err));
    store_remove(once->sources->store, operand(once), &removal);
    if (once_wait(once, &removal, err)) {
        log_line("removed %s", operand(once));
        return true;
    }
    if (removal.outcome == ERRAND_ABSENT)
        error_format(err, "the store has no entry %s; see `postern secret list`", operand(once));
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

    if (!dotenv->key.len && dotenv->doubt)
        return FAIL(err, "%s", dotenv->doubt);
    if (!dotenv->key.len) {
        log_line("%s:%u: skipped, since it is not KEY=VALUE", file, dotenv->line);
        return true;
    }
    if (dotenv->doubt)
        return FAIL(err, "%.*s: %s", NAME_ARGS(shown), dotenv->doubt);
    if (is_empty)
        log_line("%s:%u: skipped %.*s, since it is empty", file, dotenv->line, SPAN_ARGS(shown));
    else if (!source_tidy(&value, raw, SOURCE_FOR_TEXT, err) ||
             !check_characters(file, dotenv, buf_span(&value), err) ||
             !store_check_entry(span_of(name), buf_span(&value), err))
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

bool once_secret_import(struct once *once, bool *is_misuse, struct error *err)
{
    const char *prefix = json_text(once->arguments, "prefix") ?: "";
    AUTO_BUF struct buf entries = {0};

    *is_misuse = prefix[0] && !source_check_store_name(span_of(prefix), err);
    if (*is_misuse)
        return FAIL_WITHIN(err, "--prefix");
    if (!read_dotenv(operand(once), prefix, &entries, err))
        return FAIL_WITHIN(err, "nothing is imported");
    if (!buf_len(&entries)) {
        log_line("%s has no value to import", operand(once));
        return true;
    }
    return put_and_tell(once, "import", buf_span(&entries),
                        json_is_true(json_object_get(once->arguments, "force")), err);
}

/* The flags are read as the policy's `store` would be. */
static bool read_old_lock(const struct once *once, struct store_settings *old, struct error *err)
{
    return store_settings_parse(old, &once->sources->policy->vault,
                                json_object_get(once->arguments, "old"), err);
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

bool once_secret_rekey(struct once *once, bool *is_misuse, struct error *err)
{
    AUTO(store_settings_free) struct store_settings old = {0};
    AUTO_ERRAND struct errand rekey = {0};
    bool has_old = json_object_size(json_object_get(once->arguments, "old")) > 0;
    struct error ignored;

    *is_misuse = !read_old_lock(once, &old, err);
    TRY(!*is_misuse);
    store_rekey(once->sources->store, has_old ? &old : NULL, &rekey);
    bool is_done = once_wait(once, &rekey, err);
    /* Most often the policy has just been given its first `store`, and `old` is the usual key. */
    if (rekey.outcome == ERRAND_REFUSED && !has_old) {
        errand_drop(&rekey);
        store_rekey(once->sources->store, &old, &rekey);
        is_done = once_wait(once, &rekey, &ignored);
    }
    TRY(is_done);
    AUTO_FREE char *lock = describe_lock(&once->sources->policy->store);
    log_line("the store has a new data key, and is now locked with %s", lock);
    log_line("if that lock is a new one, reload each instance");
    return true;
}
