/* `postern secret`: set, list, rm, import and rekey. None of them prints a secret. */
#include <poll.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "broker/secrets/commands/oneshot.h"
#include "broker/secrets/sources/normalize.h"
#include "broker/secrets/store/entries.h"
#include "broker/secrets/store/store.h"
#include "common/dotenv.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/log.h"
#include "common/secret_text.h"
#include "common/variable.h"
#include "policy/file/load.h"

/* In milliseconds. A paste has no pause this long, and its later lines must not reach a shell. */
#define PASTE_PAUSE 100

static void erase_character(struct buf *out)
{
    struct span text = buf_span(out);
    while (text.len && (text.ptr[--text.len] & 0xc0) == 0x80)
        continue;
    buf_truncate(out, text.len);
}

/* The terminal's own editing would cut a line at 4096 bytes, and say nothing. */
static bool read_keys(const struct termios *original, size_t limit, struct buf *out,
                      struct error *err)
{
    struct pollfd input = {STDIN_FILENO, POLLIN};
    bool ends_line = false;
    cc_t key;

    while (!ends_line || poll(&input, 1, PASTE_PAUSE) > 0) {
        if (read(STDIN_FILENO, &key, 1) != 1 || key == original->c_cc[VINTR])
            return FAIL(err, "it was interrupted");
        if (key == original->c_cc[VEOF])
            break;
        if (key == original->c_cc[VERASE])
            erase_character(out);
        else if (key == original->c_cc[VKILL])
            buf_clear(out);
        else if (buf_len(out) <= limit)
            buf_add_byte(out, (char)key);
        ends_line |= key == '\n';
    }
    return buf_len(out) <= limit || FAIL(err, "it is larger than the limit of %zu bytes", limit);
}

/* Adds all of standard input; from a terminal, a line or a pasted text, which is not echoed. */
static bool prompt_read(const char *name, size_t limit, struct buf *out, struct error *err)
{
    struct termios original;
    if (tcgetattr(STDIN_FILENO, &original) < 0)
        return file_read_fd(STDIN_FILENO, limit, out, err);

    struct termios quiet = original;
    quiet.c_lflag &= ~(tcflag_t)(ECHO | ECHONL | ICANON | ISIG);
    quiet.c_cc[VMIN] = 1;
    quiet.c_cc[VTIME] = 0;
    if (tcsetattr(STDIN_FILENO, TCSADRAIN, &quiet) < 0)
        return FAIL_ERRNO(err, "the terminal's echo cannot be turned off");

    fprintf(stderr, "Value for %s (not shown): ", name);
    bool is_read = read_keys(&original, limit, out, err);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &original);
    fputc('\n', stderr);
    return is_read;
}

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
static bool put_and_report(struct oneshot *oneshot, const char *action, struct secret *entries,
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

static struct secret *read_value(const char *name, struct error *err)
{
    AUTO_BUF struct buf input = {0};
    if (!prompt_read(name, STORE_VALUE_MAX, &input, err))
        return NULL;
    AUTO_SECRET struct secret *raw = secret_new_unlocked(buf_span(&input));
    return normalize_secret(raw, SOURCE_FOR_TEXT, CHECK_SYNTAX, err);
}

bool oneshot_secret_set(struct oneshot *oneshot, struct error *err)
{
    TRY(check_name(oneshot, err));
    AUTO_SECRET struct secret *value = read_value(operand(oneshot), err);
    if (!value)
        return FAIL_WITHIN(err, "nothing is stored: standard input");
    TRY(store_check_entry(span_of(operand(oneshot)), secret_length(value), err));
    AUTO_SECRET struct secret *entry = entries_of(operand(oneshot), value);
    return put_and_report(oneshot, "set", entry, true, err);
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
    AUTO_FREE char *name = mem_format("%s%.*s", prefix, SPAN_ARGS(dotenv->key));
    struct span raw = buf_span(&dotenv->value);

    /* A line of a value that lacks its quotes, such as base64 with padding, looks like a key. */
    bool is_empty = span_all(span_trim(raw), base64_is_padding);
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
    AUTO_SECRET struct secret *written = secret_new_unlocked(raw);
    AUTO_SECRET struct secret *value =
        is_empty ? NULL : normalize_secret(written, SOURCE_FOR_TEXT, CHECK_FORM, err);
    struct span bytes = secret_reveal(value);
    if (is_empty)
        log_line("%s:%u: skipped %.*s, since it is empty", file, dotenv->line, SPAN_ARGS(shown));
    else if (!value || !check_characters(file, dotenv, bytes, err) ||
             !store_check_entry(span_of(name), bytes.len, err))
        return FAIL_WITHIN(err, "%.*s", NAME_ARGS(shown));
    entries_add(lines, (struct store_entry){span_of(name), bytes});
    return true;
}

/* The file's bytes stay in this function and in collect_line. */
static bool read_dotenv(const char *file, const char *prefix, struct secret **entries,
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
    AUTO_SECRET struct secret *changes = secret_new_unlocked(buf_span(&lines));
    *entries = entries_merge(NULL, changes);
    return true;
}

bool oneshot_secret_import(struct oneshot *oneshot, struct error *err)
{
    const char *prefix = json_text(oneshot->arguments, "prefix") ?: "";
    AUTO_SECRET struct secret *entries = NULL;

    oneshot->is_usage_error = prefix[0] && !source_check_store_name(span_of(prefix), err);
    if (oneshot->is_usage_error)
        return FAIL_WITHIN(err, "--prefix");
    if (!read_dotenv(operand(oneshot), prefix, &entries, err))
        return FAIL_WITHIN(err, "nothing is imported");
    if (!secret_length(entries)) {
        log_line("%s has no value to import", operand(oneshot));
        return true;
    }
    return put_and_report(oneshot, "import", entries,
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
