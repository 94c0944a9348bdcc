#include "sandbox/home/import.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/state.h"
#include "common/text.h"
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
#define RECORD_SIZE_MAX (4 * MIB)

/* Beside the scanner's patterns: a long random value, after a word that says what it is. */
#define NAMED_KEY                                                                   \
    "(?i)(?:(?:key|token|secret|password)[\"']?\\s{0,3}[=:]\\s{0,3}[\"']?|bearer )" \
    "(?=[a-z_+/-]{0,23}\\d)(?=[\\d_+/-]{0,23}[a-z])[\\w+/-]{24}"
/* Prose has examples of these, but settings do not: any such value, and a password in a URL. */
#define NAMED_KEY_IN_SETTING                                                                   \
    "(?i)(?:(?:\\b|_|api|access)key|token|secret|password)"                                    \
    "(?:=[^\\s$*]|\\\\?\"\\s?:\\s?\\\\?\"[^\"$*])|(?:key|token): ?[\\w+/-]{8}|"                \
    "(?:bearer|authorization: ?\\w{1,10}) [\\w+/-]{8}|"                                        \
    "--(?:token|password|secret|api-key) [^\\s$*-]|\\s(?:-u|--user) ?[\\w.@-]{1,64}:[^\\s$*]|" \
    "sshpass -p ?[^\\s$*:)]|"                                                                  \
    "mysql\\w{0,8} .{0,200}?(?<= )(?-i:-p)[^\\s$*:)]|://[^/\\s:@]{0,200}:[^/\\s@]{1,200}@"

/*
 * P1: Claude Code and Codex store each approved command as it was typed, and a password can have
 * any shape. So an approval passes only as a program, a few short lower-case words, and flags with
 * no values. Without it the tool asks again.
 */
#define WORD_PART "(?:[a-z]{1,12}|[a-z\\d]{1,3})(?![a-z\\d])"
#define WORD "(?:[./~]{0,3}" WORD_PART "(?:[-:_./]" WORD_PART "){0,3}/?\\*{0,2}|[.*]|\\./\\.{3})"
#define PLAIN_APPROVAL                                                                      \
    "^(?:[\\w*-]{1,200}|WebFetch\\(domain:[\\w.*-]{1,253}\\)|"                              \
    "(?:Read|Write|\\w{0,8}Edit|Glob|Grep|Skill|Task|Agent)\\([\\w ./~*:@{},+-]{1,300}\\)|" \
    "Bash\\((?!.*\\b(?:auth|login|pass(?:wo?r?d)?|secret|token) (?!status|list|-|\\*))"     \
    "(?:\\*|[\\w./~+-]{1,100})(?: -m)?(?: " WORD "){0,3}"                                   \
    "(?: -[a-zA-Z]{1,3}| --[a-z-]{1,24}){0,4}(?:[: ]?\\*)?\\))\\z"
#define APPROVALS_KEY "permissions.allow"
#define RULES_ENDING ".rules"

struct key_pattern {
    struct regex *regex;
    bool (*confirm)(struct span match);
};

struct reading {
    struct imported *imported;
    const struct plan *plan;
    const struct strlist *secrets;
    struct strlist hidden; /* real paths */
    const struct sandbox_settings *settings;
    const struct import_setting *setting;
    const char *tool; /* for the files that are being added */
    /* Real paths, such as of skills and of one skill. Each lasts only while add_entry is below it.
     */
    const char *directory, *entry;
    size_t name_start; /* where that directory's name starts in a file's path */
    size_t entries, size, references;
    struct table tried;      /* the paths of the files that have passed or have got a notice */
    struct strlist unlisted; /* the paths of the files that a preset's `only` does not list */
    struct strlist dropped;  /* the places in the current file that have lost a setting */
    /* These are compiled for the first file. */
    struct key_pattern *patterns; /* the first is only for settings */
    size_t pattern_count;
    struct regex *approval;
};

static void reading_free(struct reading *reading)
{
    strlist_free(&reading->hidden);
    strlist_free(&reading->unlisted);
    path_table_free(&reading->tried);
    for (size_t i = 0; i < reading->pattern_count; i++)
        regex_free(reading->patterns[i].regex);
    mem_free(reading->patterns);
    if (reading->approval)
        regex_free(reading->approval);
}

static void leave_out(struct reading *reading, const char *path, const char *why)
{
    strlist_take(&reading->imported->notices,
                 mem_format("%s is not copied into the sandbox, because %s", path, why));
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

static bool is_plain_approval(struct reading *reading, struct span text)
{
    struct error ignored;
    struct span match;
    if (!reading->approval)
        reading->approval = mem_check(regex_compile(SPAN(PLAIN_APPROVAL), true, &ignored));
    return text.len && regex_search(reading->approval, text, 0, true, &match) == REGEX_FOUND &&
           !has_credential(reading, text, true);
}

static bool may_setting_pass(void *context, const char *place, struct span text)
{
    struct reading *reading = context;
    if (strcmp(place, APPROVALS_KEY) == 0)
        return is_plain_approval(reading, text);
    bool may_pass = !has_credential(reading, text, true);
    if (!may_pass && reading->dropped.count < NOTICES_MAX)
        strlist_add_once(&reading->dropped, span_of(place[0] ? place : "the top level"));
    return may_pass;
}

/* Codex adds a line like this for each approval: prefix_rule(pattern=["ls"], decision="allow") */
static bool may_rule_pass(struct reading *reading, struct span line)
{
    AUTO_BUF struct buf command = {0};
    span_take_prefix(&line, SPAN("\xef\xbb\xbf"));
    line = span_strip(line, ascii_is_space);
    if (!span_take_prefix(&line, SPAN("prefix_rule(pattern=[")) ||
        !span_drop_suffix(&line, SPAN("], decision=\"allow\")")))
        return true;
    buf_add_text(&command, "Bash(");
    while (line.len) {
        struct span word = span_trim(span_take_until(&line, ','));
        REQUIRE(span_take_prefix(&word, SPAN("\"")) && span_drop_suffix(&word, SPAN("\"")));
        buf_add(&command, word);
        buf_add_text(&command, line.len ? " " : "");
    }
    buf_add_byte(&command, ')');
    return is_plain_approval(reading, buf_span(&command));
}

static void filter_rules(struct reading *reading, struct buf *rules)
{
    AUTO_BUF struct buf all = *rules;
    *rules = (struct buf){0};
    for (struct span rest = buf_span(&all); rest.len;) {
        struct span line = span_take(&rest, span_find(rest, '\n') + 1);
        if (may_rule_pass(reading, line))
            buf_add(rules, line);
    }
}

static bool is_listed(const struct strlist *patterns, const char *path)
{
    for (size_t i = 0; i < patterns->count; i++) {
        if (fnmatch(patterns->items[i], basename(path), FNM_CASEFOLD) == 0)
            return true;
    }
    return !patterns->count;
}

static bool is_key_imported(const struct sandbox_settings *settings, const char *path,
                            const char *key)
{
    for (size_t i = 0; i < settings->import_count; i++) {
        const struct import_setting *setting = &settings->imports[i];
        if (strlist_has(&setting->paths, path) && is_listed(&setting->only, key))
            return true;
    }
    return false;
}

/* A setting that stays out may be a rule that denies something, so the user is told. */
static bool filter_keys(struct reading *reading, const char *real, const char *path,
                        struct contents *contents)
{
    const struct import_setting *setting = reading->setting;
    AUTO_STRLIST struct strlist keys = {0};
    const struct settings_filter filter = {&setting->only, may_setting_pass, reading, &keys};
    if (!buf_len(&contents->bytes)) {
        contents_free(contents);
        return true;
    }
    bool is_valid = settings_file_filter(path, contents, &filter);
    for (size_t i = 0; i < setting->warn.count; i++) {
        const char *key = setting->warn.items[i];
        if (strlist_has(&keys, key) && !is_key_imported(reading->settings, path, key))
            strlist_take(&reading->imported->missing, mem_format("%s in ~/%s", key, path));
    }
    for (size_t i = 0; i < reading->dropped.count; i++)
        strlist_take(
            &reading->imported->warnings,
            mem_format(
                "in %s, an entry of %s does not apply in the sandbox, because it seems to hold a "
                "credential; write it without that",
                real, reading->dropped.items[i]));
    strlist_free(&reading->dropped);
    reading->dropped = (struct strlist){0};
    return is_valid;
}

/* Gives the reason why the file cannot pass, or NULL. */
static const char *read_file(struct reading *reading, const char *real, const char *path,
                             bool has_keys, struct contents *contents)
{
    bool has_rules = span_ends_with(span_of(path), SPAN(RULES_ENDING));

    contents->exists = home_read(AT_FDCWD, real, MIN(FILE_SIZE_MAX, TOTAL_SIZE_MAX - reading->size),
                                 &contents->bytes, &contents->is_executable);
    if (!contents->exists)
        return errno == EFBIG ? "it is over 16 MiB, or all such files are over 64 MiB"
                              : "it cannot be read";
    reading->size += buf_len(&contents->bytes);
    if (has_keys)
        return filter_keys(reading, real, path, contents)
                   ? NULL
                   : "it is not valid JSON, TOML or INI in UTF-8, so its keys cannot be chosen";
    if (has_rules)
        filter_rules(reading, &contents->bytes);
    return has_credential(reading, buf_span(&contents->bytes), has_rules)
               ? "it seems to hold a credential; move that elsewhere"
               : NULL;
}

/* A script whose name has no ending counts as "*.sh". */
static bool is_file_listed(const struct strlist *patterns, const char *path, const char *real)
{
    char start[2];
    /* A link's own name says nothing about what it leads to. */
    if (is_listed(patterns, path) && is_listed(patterns, real))
        return true;
    REQUIRE(is_listed(patterns, "any.sh") && !strchr(basename(path), '.') &&
            !strchr(basename(real), '.'));
    AUTO_FD int fd = tree_open(AT_FDCWD, real, O_RDONLY);
    return fd >= 0 && read(fd, start, sizeof start) == sizeof start &&
           span_equal(span_make(start, sizeof start), SPAN("#!"));
}

static void add_file(struct reading *reading, const char *source, const char *real,
                     const char *path, bool is_named)
{
    const struct strlist *only = &reading->setting->only;
    bool has_keys = is_named && only->count;
    AUTO_CONTENTS struct contents contents = {0};

    if (!has_keys && (names_is_hidden(source) || names_is_hidden(real)))
        return;
    if (!is_named && !is_file_listed(only, path, real)) {
        if (reading->setting->is_from_service)
            STRLIST_ADD(&reading->unlisted, path);
        return;
    }
    table_put(&reading->tried, span_of(path), reading);
    const char *why = read_file(reading, real, path, has_keys, &contents);
    if (why) {
        leave_out(reading, source, why);
    } else if (contents.exists) {
        *APPEND(reading->imported->files, reading->imported->count) = (struct imported_file){
            mem_strdup(path), mem_strdup(source), mem_strdup(reading->tool), contents};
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

/*
 * P1: a link inside a skill comes from its author. It may lead to a skill, or to what the agent
 * sees anyway. Other skills, as in a dotfiles repository, are known by the name of their directory,
 * which the author cannot choose.
 */
static bool stays_in_entry(const struct reading *reading, const char *path, const char *real)
{
    struct span below = span_of(path + reading->name_start);
    AUTO_FREE char *ending = mem_format("/%s", below.ptr);
    AUTO_FREE char *beside = path_parent(reading->entry);
    bool has_name = span_equal(span_of(basename(beside)), span_take_until(&below, '/'));

    return path_is_within(real, has_name ? beside : reading->entry) ||
           path_is_within(real, reading->directory) || plan_shows(reading->plan, real) ||
           span_ends_with(span_of(real), span_of(ending));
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
    if (depth == 0) {
        reading->directory = real;
        reading->name_start = strlen(path) - strlen(basename(path));
    } else if (depth == 1) {
        reading->entry = real;
    } else if (!stays_in_entry(reading, path, real)) {
        leave_out(
            reading, source,
            "it is a link that leads elsewhere; copy its target there, or pass that to --read");
        return;
    }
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
        if (name[0] != '.' && strcmp(name, "node_modules") != 0 && strcmp(name, "__pycache__") != 0)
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
        AUTO_FREE char *tool = moved && moved[0] ? mem_strdup(moved)
                                                 : mem_format("%s/%.*s", reading->plan->home,
                                                              (int)strcspn(path, "/"), path);
        reading->tool = tool;
        if (source[0] == '/' && !plan_shows_in_home(reading->plan, path))
            add_entry(reading, source, path, 0);
        reading->tool = NULL;
    }
}

/* References: instructions take in other files as "@style.md" or "@~/.claude/style.md". */

static char *follow_steps(const char *home, const char *directory, struct span reference)
{
    char *path = mem_strdup(span_take_prefix(&reference, SPAN("~/"))  ? home
                            : span_take_prefix(&reference, SPAN("/")) ? "/"
                                                                      : directory);
    while (reference.len)
        path_step(&path, span_take_until(&reference, '/'));
    return path;
}

static bool is_in_kept_directory(const struct strlist *kept, const char *path)
{
    for (size_t i = 0; i < kept->count; i++) {
        if (span_ends_with(span_of(kept->items[i]), SPAN("/")) &&
            span_starts_with(span_of(path), span_of(kept->items[i])))
            return true;
    }
    return false;
}

/*
 * P1: anyone may have written a skill. So a text comes only from the tool's directory, where it may
 * be a link of the user's, and not from its conversations and other kept parts; or from beside a
 * file that is linked from elsewhere, which is all that a file of an agent's can take in.
 */
static bool may_take_in(const struct reading *reading, const struct imported_file *file,
                        const char *file_real, const char *path, const char *source,
                        const char *real)
{
    const struct plan *plan = reading->plan;
    const struct strlist *kept = &reading->settings->service_keep;
    int step = (int)strcspn(file->path, "/") + 1;
    AUTO_FREE char *tool = tree_resolve(file->tool);
    AUTO_FREE char *beside = path_parent(file_real);
    AUTO_FREE char *home = tree_resolve(plan->home);
    AUTO_FREE char *real_path = mem_format("%.*s%s", step, file->path, path_below(tool, real));

    REQUIRE(strncmp(path, file->path, (size_t)step) == 0 && !is_in_kept_directory(kept, real_path));
    if (!path_is_within(file_real, tool) && path_is_within(real, beside) &&
        !path_is_within(home, beside))
        return true;
    return (!expose_is_agents(plan, file_real) || expose_is_agents(plan, tool)) &&
           (path_is_within(source, file->tool) || path_is_within(source, tool)) &&
           !path_is_within(home, tool) && !is_in_kept_directory(kept, path);
}

static void add_reference(struct reading *reading, size_t number, struct span reference)
{
    const struct plan *plan = reading->plan;
    const struct imported_file *file = &reading->imported->files[number];
    AUTO_FREE char *file_inside = path_join(plan->home, file->path);
    AUTO_FREE char *file_real = tree_resolve(file->source);
    AUTO_FREE char *directory = path_parent(file_inside);
    AUTO_FREE char *inside = follow_steps(plan->home, directory, reference);
    const char *path = path_below(plan->home, inside);
    AUTO_FREE char *source = NULL;
    struct stat status;

    if (table_get(&reading->tried, span_of(path)) || plan_shows(plan, inside))
        return;
    /* If the file is a link, the other may lie beside either of its ends. */
    for (const char **end = (const char *[]){file_real, file->source, NULL}; *end && !source;
         end++) {
        AUTO_FREE char *beside = path_parent(*end);
        source = follow_steps(plan->home, beside, reference);
        if (stat(source, &status) < 0 || !S_ISREG(status.st_mode))
            mem_free(TAKE(source));
    }
    AUTO_FREE char *real = source ? resolve(reading, source) : NULL;
    if (!real)
        return;
    reading->tool = file->tool;
    if (may_take_in(reading, file, file_real, path, source, real))
        add_entry(reading, source, path, 1);
    if (!table_put(&reading->tried, span_of(path), reading))
        strlist_take(&reading->imported->missing,
                     mem_format("%s%s", path == inside ? "" : "~/", path));
}

static bool is_not_space(char c)
{
    return !ascii_is_space(c);
}

static void add_references_of(struct reading *reading, size_t number)
{
    const struct imported_file *file = &reading->imported->files[number];
    struct span rest = buf_span(&file->contents.bytes);
    if (!span_ends_with(span_of(file->path), SPAN(".md")))
        return;
    span_take_prefix(&rest, SPAN("\xef\xbb\xbf"));
    while (span_take_while(&rest, ascii_is_space), rest.len) {
        struct span word = span_take_while(&rest, is_not_space);
        if (!span_take_prefix(&word, SPAN("@")) || word.len > PATH_MAX ||
            span_contains(word, '\0') || reading->references++ >= ENTRIES_MAX)
            continue;
        word = span_take_until(&word, '#');
        while (word.len && span_contains(SPAN(".,;:)"), word.ptr[word.len - 1]))
            word.len--;
        add_reference(reading, number, word);
    }
}

/* The list grows on the way, so this follows the references of references too. */
static void add_references(struct reading *reading)
{
    struct import_setting texts = {0};
    STRLIST_ADD(&texts.only, "*.md", "*.txt");
    reading->setting = &texts;
    for (size_t i = 0; i < reading->imported->count; i++)
        add_references_of(reading, i);
    reading->setting = NULL;
    strlist_free(&texts.only);
}

/* Two entries can name one file, each with some of its keys. */
static void join_repeats(struct imported *imported)
{
    AUTO_PATH_TABLE struct table latest = {0};
    for (size_t i = 0; i < imported->count; i++) {
        struct imported_file *file = &imported->files[i];
        struct imported_file *earlier = table_put(&latest, span_of(file->path), file);
        if (earlier && settings_file_merge(file->path, &(struct contents){0}, &file->contents,
                                           &earlier->contents) == MERGE_DONE)
            contents_copy(&file->contents, &earlier->contents);
    }
}

void import_read(struct imported *imported, const struct plan *plan,
                 const struct sandbox_settings *settings, const struct strlist *hide,
                 const struct strlist *secrets)
{
    AUTO(reading_free) struct reading reading = {imported, plan, secrets, .settings = settings};

    for (size_t i = 0; settings->import_count && i < hide->count; i++)
        strlist_take(&reading.hidden, tree_resolve(hide->items[i]));
    for (size_t i = 0; i < settings->import_count; i++)
        add_setting(&reading, &settings->imports[i]);
    add_references(&reading);
    join_repeats(imported);
    for (size_t i = 0; i < reading.unlisted.count; i++) {
        if (!table_get(&reading.tried, span_of(reading.unlisted.items[i])))
            strlist_take(&imported->missing, mem_format("~/%s", reading.unlisted.items[i]));
    }
}

/* Adds the texts that are not in `told` to `fresh`, and their lines to `lines`. */
static void select_fresh(const struct strlist *texts, struct table *told, struct strlist *fresh,
                         struct buf *lines)
{
    for (size_t i = 0; i < texts->count; i++) {
        AUTO_BUF struct buf line = {0};
        text_add_escaped(&line, span_of(texts->items[i]));
        if (table_put(told, buf_span(&line), told))
            continue;
        STRLIST_ADD(fresh, texts->items[i]);
        buf_printf(lines, "%s\n", buf_text(&line));
    }
}

void import_report(const struct imported *imported, const char *record)
{
    AUTO_BUF struct buf lines = {0};
    AUTO_BUF struct buf names = {0};
    AUTO_PATH_TABLE struct table told = {0};
    AUTO_STRLIST struct strlist missing = {0};
    AUTO_STRLIST struct strlist notices = {0};
    AUTO_FREE char *directory = path_parent(record);
    struct error ignored;

    for (size_t i = 0; i < MIN(imported->warnings.count, NOTICES_MAX); i++)
        log_line("%s", imported->warnings.items[i]);
    if (!file_read(record, RECORD_SIZE_MAX, &lines, &ignored))
        buf_clear(&lines);
    for (struct span rest = buf_span(&lines); rest.len;)
        table_put(&told, span_take_until(&rest, '\n'), &told);
    select_fresh(&imported->missing, &told, &missing, &lines);
    select_fresh(&imported->notices, &told, &notices, &lines);
    if (!missing.count && !notices.count)
        return;

    path_list_format(&names, &missing, NOTICES_MAX, NOTICES_MAX);
    if (missing.count)
        log_line("not copied into the sandbox: %s; `sandbox.import` in a policy can add them",
                 buf_text(&names));
    for (size_t i = 0; i < MIN(notices.count, NOTICES_MAX); i++)
        log_line("%s", notices.items[i]);
    /* Without the record, the next run says it all again. */
    if (file_make_directory(directory, STATE_DIRECTORY_MODE, &ignored) &&
        file_replace_unsynced(record, buf_span(&lines), 0600, &ignored) &&
        MAX(missing.count, notices.count) > NOTICES_MAX)
        log_line("%s lists all that is not copied", record);
}

void imported_free(struct imported *imported)
{
    for (size_t i = 0; i < imported->count; i++) {
        mem_free(imported->files[i].path);
        mem_free(imported->files[i].source);
        mem_free(imported->files[i].tool);
        contents_free(&imported->files[i].contents);
    }
    mem_free(imported->files);
    strlist_free(&imported->sources);
    strlist_free(&imported->missing);
    strlist_free(&imported->notices);
    strlist_free(&imported->warnings);
}
