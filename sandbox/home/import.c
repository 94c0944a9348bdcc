#include "sandbox/home/import.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/writable.h"
#include "policy/regex.h"
#include "policy/scan_settings.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"
#include "sandbox/plan/expose.h"

#define FILE_SIZE_MAX (16 * MIB)
#define TOTAL_SIZE_MAX (64 * MIB)
#define ENTRIES_MAX 10000
#define DEPTH_MAX 12
/* A shorter secret would be found in any text. */
#define SECRET_LENGTH_MIN 8
#define NOTICES_MAX 5

/* Beside the scanner's patterns: a long random value, after a word that says what it is. */
#define NAMED_KEY                                                                   \
    "(?i)(?:(?:key|token|secret|password)[\"']?\\s{0,3}[=:]\\s{0,3}[\"']?|bearer )" \
    "(?=[a-z_+/-]{0,23}\\d)(?=[\\d_+/-]{0,23}[a-z])[\\w+/-]{24}"
/* Prose has examples of these, but settings do not: any such value, and a password in a URL. */
#define NAMED_KEY_IN_SETTING                                                   \
    "(?i)(?:key|token|secret|password)=[^\\s$*]|(?:bearer|basic) [\\w+/-]{8}|" \
    "(?:key|token): ?[\\w+/-]{8}|://[^/\\s:@]{0,200}:[^/\\s@]{1,200}@"

struct key_pattern {
    struct regex *regex;
    bool (*confirm)(struct span match);
};

struct reading {
    struct imported *imported;
    const struct plan *plan;
    const struct strlist *secrets;
    struct strlist hidden; /* real paths */
    const struct import_setting *setting;
    size_t entries, size, notices;
    /* These are compiled for the first file. */
    struct key_pattern *patterns; /* the first is only for settings */
    size_t pattern_count;
};

static void reading_free(struct reading *reading)
{
    strlist_free(&reading->hidden);
    for (size_t i = 0; i < reading->pattern_count; i++)
        regex_free(reading->patterns[i].regex);
    mem_free(reading->patterns);
}

static void leave_out(struct reading *reading, const char *path, const char *why)
{
    if (reading->notices++ < NOTICES_MAX)
        log_line("%s is not copied into the sandbox, because %s", path, why);
}

static void add_pattern(struct reading *reading, const char *source, bool (*confirm)(struct span))
{
    struct error ignored;
    *APPEND(reading->patterns, reading->pattern_count) =
        (struct key_pattern){mem_check(regex_compile(span_of(source), false, &ignored)), confirm};
}

static void prepare_search(struct reading *reading)
{
    add_pattern(reading, NAMED_KEY_IN_SETTING, NULL);
    add_pattern(reading, NAMED_KEY, NULL);
    for (const struct built_in_pattern *row = scan_built_in; row->name; row++) {
        if (row->direction == SCAN_REQUESTS && strcmp(row->name, "card_number") != 0)
            add_pattern(reading, row->regex, row->confirm);
    }
}

static bool has_match(const struct key_pattern *pattern, struct span text)
{
    struct span match;
    for (size_t start = 0;; start = (size_t)(match.ptr - text.ptr) + match.len) {
        enum regex_result result = regex_search(pattern->regex, text, start, true, &match);
        if (result != REGEX_FOUND || !pattern->confirm || pattern->confirm(match))
            return result != REGEX_ABSENT;
    }
}

static bool has_credential(struct reading *reading, struct span text, bool is_setting)
{
    if (!reading->pattern_count)
        prepare_search(reading);
    for (size_t i = 0; i < reading->secrets->count; i++) {
        struct span secret = span_of(reading->secrets->items[i]);
        if (secret.len >= SECRET_LENGTH_MIN && span_search(text, secret) < text.len)
            return true;
    }
    for (size_t i = !is_setting; i < reading->pattern_count; i++) {
        if (text.len && has_match(&reading->patterns[i], text))
            return true;
    }
    return false;
}

static bool may_setting_pass(void *reading, struct span value)
{
    return !has_credential(reading, value, true);
}

/* Gives the reason why the file cannot pass, or NULL. */
static const char *read_file(struct reading *reading, const char *real, const char *path,
                             bool has_keys, struct contents *contents)
{
    const struct settings_filter filter = {&reading->setting->only, may_setting_pass, reading};

    contents->exists = home_read(AT_FDCWD, real, MIN(FILE_SIZE_MAX, TOTAL_SIZE_MAX - reading->size),
                                 &contents->bytes, &contents->is_executable);
    if (!contents->exists)
        return errno == EFBIG ? "it is over 16 MiB, or all such files are over 64 MiB"
                              : "it cannot be read";
    reading->size += buf_len(&contents->bytes);
    if (has_keys)
        return settings_file_filter(path, contents, &filter)
                   ? NULL
                   : "it is not valid JSON, TOML or INI in UTF-8, so its keys cannot be chosen";
    return has_credential(reading, buf_span(&contents->bytes), false)
               ? "it seems to hold a credential; move that elsewhere"
               : NULL;
}

static bool is_listed(const struct strlist *patterns, const char *path)
{
    for (size_t i = 0; i < patterns->count; i++) {
        if (fnmatch(patterns->items[i], basename(path), FNM_CASEFOLD) == 0)
            return true;
    }
    return !patterns->count;
}

static void add_file(struct reading *reading, const char *source, const char *real,
                     const char *path, bool is_named)
{
    const struct strlist *only = &reading->setting->only;
    bool has_keys = is_named && only->count;
    AUTO_CONTENTS struct contents contents = {0};

    /* A link's own name says nothing about what it leads to. */
    if ((!is_named && !(is_listed(only, path) && is_listed(only, real))) ||
        (!has_keys && (names_is_hidden(source) || names_is_hidden(real))))
        return;
    const char *why = read_file(reading, real, path, has_keys, &contents);
    if (why) {
        leave_out(reading, source, why);
    } else if (contents.exists) {
        *APPEND(reading->imported->files, reading->imported->count) =
            (struct imported_file){mem_strdup(path), contents};
        contents = (struct contents){0};
    }
}

/* The real path, for mem_free; or NULL. Dotfile managers make links, and so can agents. */
static char *resolve(struct reading *reading, const char *source)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(source, &links);

    if (!real || path_is_within_any(real, &reading->hidden) || path_is_within(real, "/proc") ||
        path_is_within(reading->plan->home, real))
        return NULL;
    for (size_t i = 0; i < links.count; i += 2) {
        if (expose_is_agents(reading->plan, links.items[i])) {
            leave_out(reading, source, "the way to it has a link that an agent can have made");
            return NULL;
        }
    }
    return TAKE(real);
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes DEPTH_MAX deep */
static void add_entry(struct reading *reading, const char *source, const char *path, unsigned depth)
{
    AUTO_STRLIST struct strlist names = {0};
    struct stat status;

    if (reading->entries++ == ENTRIES_MAX)
        leave_out(reading, source, "there are over 10,000 files to copy; the rest stay out too");
    AUTO_FREE char *real = reading->entries <= ENTRIES_MAX ? resolve(reading, source) : NULL;
    if (!real || !tree_stat(real, &status))
        return;
    if (!path_is_within_any(real, &reading->imported->sources))
        STRLIST_ADD(&reading->imported->sources, real);
    if (S_ISREG(status.st_mode))
        add_file(reading, source, real, path, depth == 0);
    else if (S_ISDIR(status.st_mode) && (depth == DEPTH_MAX || !tree_list_at(real, &names)))
        leave_out(reading, source, "it cannot be listed, or is over 12 directories deep");
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        AUTO_FREE char *source_below = path_join(real, name);
        AUTO_FREE char *path_below = path_join(path, name);
        if (name[0] != '.' && strcmp(name, "node_modules") != 0)
            add_entry(reading, source_below, path_below, depth + 1);
    }
}

static void add_setting(struct reading *reading, const struct import_setting *setting)
{
    const char *moved = setting->variable ? getenv(setting->variable) : NULL;
    reading->setting = setting;

    for (size_t i = 0; i < setting->paths.count; i++) {
        const char *path = setting->paths.items[i];
        AUTO_FREE char *source = moved && moved[0] ? path_join(moved, basename(path))
                                                   : path_join(reading->plan->home, path);
        if (source[0] == '/' && !plan_shows_in_home(reading->plan, path))
            add_entry(reading, source, path, 0);
    }
}

void import_read(struct imported *imported, const struct plan *plan,
                 const struct sandbox_settings *settings, const struct strlist *hide,
                 const struct strlist *secrets)
{
    AUTO(reading_free) struct reading reading = {imported, plan, secrets};

    for (size_t i = 0; settings->import_count && i < hide->count; i++)
        strlist_take(&reading.hidden, tree_resolve(hide->items[i]));
    for (size_t i = 0; i < settings->import_count; i++)
        add_setting(&reading, &settings->imports[i]);
    if (reading.notices > NOTICES_MAX)
        log_line("%zu more of your files are not copied in", reading.notices - NOTICES_MAX);
}

void imported_free(struct imported *imported)
{
    for (size_t i = 0; i < imported->count; i++) {
        mem_free(imported->files[i].path);
        contents_free(&imported->files[i].contents);
    }
    mem_free(imported->files);
    strlist_free(&imported->sources);
}
