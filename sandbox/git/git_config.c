#include "sandbox/git/git_config.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/file.h"
#include "sandbox/files/path.h"
#include "sandbox/git/git_keys.h"

void git_config_add(struct git_config *config, const char *key, const char *value)
{
    *APPEND(config->items, config->count) =
        (struct git_setting){mem_strdup(key), value ? mem_strdup(value) : NULL};
}

/* The syntax is that of git-config(1), "CONFIGURATION FILE". */
struct config_reader {
    struct span rest;
    bool is_at_end;
};

/* The end of the text reads as a newline, and so does CR LF. */
static char next(struct config_reader *reader)
{
    reader->is_at_end = !reader->rest.len;
    if (reader->is_at_end || span_take_prefix(&reader->rest, SPAN("\r\n")))
        return '\n';
    return span_take(&reader->rest, 1).ptr[0];
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

static bool is_in_name(char c)
{
    return ascii_is_alnum(c) || c == '-';
}

/* Reads from after "[" to after "]". */
static bool read_section(struct config_reader *reader, struct buf *section)
{
    char c = next(reader);
    for (; is_in_name(c) || c == '.'; c = next(reader))
        buf_add_byte(section, ascii_lower(c));
    if (!is_blank(c))
        return c == ']' && buf_len(section);
    while (is_blank(c))
        c = next(reader);
    REQUIRE(c == '"');
    buf_add_byte(section, '.');
    while ((c = next(reader)) != '"') {
        if (c == '\\')
            c = next(reader);
        REQUIRE(c != '\n');
        buf_add_byte(section, c);
    }
    return next(reader) == ']';
}

static bool read_escape(struct config_reader *reader, struct buf *value)
{
    static const char written[] = "tbn\\\"", meant[] = "\t\b\n\\\"";
    char c = next(reader);
    size_t index = span_find(span_of(written), c);
    if (written[index])
        buf_add_byte(value, meant[index]);
    return written[index] || c == '\n';
}

/* Reads from after "=" to the end of the line. */
static bool read_value(struct config_reader *reader, struct buf *value)
{
    bool is_quoted = false, is_comment = false;
    size_t kept = 0; /* the length without the blanks at the end */

    for (char c; (c = next(reader)) != '\n';) {
        is_comment |= !is_quoted && (c == '#' || c == ';');
        if (is_comment || (!is_quoted && is_blank(c) && !buf_len(value)))
            continue;
        if (c == '"')
            is_quoted = !is_quoted;
        else if (c == '\\')
            REQUIRE(read_escape(reader, value));
        else
            buf_add_byte(value, c);
        if (is_quoted || !is_blank(c))
            kept = buf_len(value);
    }
    buf_truncate(value, kept);
    return !is_quoted;
}

static bool read_setting(struct config_reader *reader, char c, struct span section,
                         struct git_config *config)
{
    AUTO_BUF struct buf key = {0};
    AUTO_BUF struct buf value = {0};

    buf_add(&key, section);
    if (section.len)
        buf_add_byte(&key, '.');
    for (; is_in_name(c); c = next(reader))
        buf_add_byte(&key, ascii_lower(c));
    while (c == ' ' || c == '\t')
        c = next(reader);
    REQUIRE(c == '\n' || (c == '=' && read_value(reader, &value)));
    git_config_add(config, buf_text(&key), c == '=' ? buf_text(&value) : NULL);
    return true;
}

static bool read_settings(struct config_reader *reader, struct git_config *config)
{
    AUTO_BUF struct buf section = {0};

    span_take_prefix(&reader->rest, SPAN("\xef\xbb\xbf"));
    for (char c = next(reader); !reader->is_at_end; c = next(reader)) {
        if (c == '#' || c == ';') {
            span_take_until(&reader->rest, '\n');
        } else if (c == '[') {
            buf_clear(&section);
            REQUIRE(read_section(reader, &section) && buf_len(&section) <= GIT_SECTION_MAX);
        } else if (c != '\n' && !is_blank(c)) {
            REQUIRE(ascii_is_letter(c) && config->count < GIT_SETTINGS_MAX &&
                    read_setting(reader, c, buf_span(&section), config));
        }
    }
    return true;
}

bool git_config_parse(struct git_config *config, struct span text, struct error *err)
{
    struct config_reader reader = {text};
    size_t line = 1;

    if (text.len > GIT_CONFIG_MAX)
        return FAIL(err, "a git config file is over %zu MiB; shorten it", GIT_CONFIG_MAX / MIB);
    if (read_settings(&reader, config))
        return true;
    if (config->count >= GIT_SETTINGS_MAX)
        return FAIL(err, "a git config file has over %d settings; shorten it", GIT_SETTINGS_MAX);
    for (size_t i = 0; i + reader.rest.len + 1 < text.len; i++)
        line += text.ptr[i] == '\n';
    return FAIL(err, "line %zu is not valid in a git config file; correct it", line);
}

bool git_config_read(struct git_config *config, const char *path, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct stat status;

    /* O_NONBLOCK, because an agent may have left a FIFO in the file's place. */
    AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return true;
    return (file_read_fd(fd, GIT_CONFIG_MAX, &text, err) &&
            git_config_parse(config, buf_span(&text), err)) ||
           FAIL_WITHIN(err, "%s", path);
}

bool git_config_read_in(struct git_config *config, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    struct error ignored;
    return git_config_read(config, path, &ignored);
}

const char *git_config_get(const struct git_config *config, const char *key)
{
    for (size_t i = config->count; i-- > 0;) {
        if (strcmp(config->items[i].key, key) == 0)
            return config->items[i].value ?: "true";
    }
    return NULL;
}

char *git_config_find(struct span text, const char *key)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    struct error ignored;
    const char *value =
        git_config_parse(&config, text, &ignored) ? git_config_get(&config, key) : NULL;
    return value ? mem_strdup(value) : NULL;
}

static void add_quoted(struct buf *out, struct span text)
{
    buf_add_byte(out, '"');
    for (size_t i = 0; i < text.len; i++) {
        if (strchr("\"\\\n", text.ptr[i]))
            buf_add_byte(out, '\\');
        buf_add_byte(out, text.ptr[i] == '\n' ? 'n' : text.ptr[i]);
    }
    buf_add_byte(out, '"');
}

static bool needs_no_quotes(char c)
{
    return c != ' ' && !ascii_is_control(c) && !strchr("\"\\#;", c);
}

static void add_header(struct buf *out, struct span section)
{
    bool has_subsection = span_contains(section, '.');
    struct span name = span_take_until(&section, '.');
    buf_printf(out, "[%.*s%s", SPAN_ARGS(name), has_subsection ? " " : "");
    if (has_subsection)
        add_quoted(out, section);
    buf_add_text(out, "]\n");
}

void git_config_format(const struct git_config *config, struct buf *out)
{
    struct span current = SPAN("");
    for (size_t i = 0; i < config->count; i++) {
        const struct git_setting *setting = &config->items[i];
        const char *dot = strrchr(setting->key, '.');
        /* Git lists a key that precedes every section, but no command can read that key. */
        if (!dot)
            continue;
        struct span section = span_make(setting->key, (size_t)(dot - setting->key));
        if (!span_equal(section, current))
            add_header(out, section);
        current = section;
        buf_printf(out, "\t%s%s", dot + 1, setting->value ? " = " : "");
        if (span_all(span_of(setting->value), needs_no_quotes))
            buf_add(out, span_of(setting->value));
        else
            add_quoted(out, span_of(setting->value));
        buf_add_byte(out, '\n');
    }
}

void git_config_free(struct git_config *config)
{
    for (size_t i = 0; i < config->count; i++) {
        mem_free(config->items[i].key);
        mem_free(config->items[i].value);
    }
    mem_free(config->items);
    *config = (struct git_config){0};
}

/* An old token is often commented out. A "#" in a value is taken for a comment too. */
static bool comments_may_hold_credential(struct span text)
{
    AUTO_BUF struct buf comments = {0};
    while (text.len) {
        struct span line = span_take_until(&text, '\n');
        buf_add(&comments, span_skip(line, MIN(span_find(line, '#'), span_find(line, ';'))));
        buf_add_text(&comments, " \n");
    }
    return git_text_may_hold_credential(buf_span(&comments));
}

bool git_config_sanitize(struct span text, struct buf *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config all = {0};
    AUTO_GIT_CONFIG struct git_config kept = {0};
    bool is_parsed = git_config_parse(&all, text, err);
    bool is_clean = !span_contains(text, '\0') && !comments_may_hold_credential(text);

    for (size_t i = 0; i < all.count; i++) {
        const char *value = all.items[i].value ?: "";
        AUTO_FREE char *clean = git_key_without_credential(all.items[i].key, value);
        is_clean &= clean && strcmp(clean, value) == 0;
        if (clean)
            git_config_add(&kept, all.items[i].key, all.items[i].value ? clean : NULL);
    }
    /* Pass a broken file without credentials on, so that git reports it inside as outside. */
    TRY(is_parsed || (is_clean && !git_text_may_hold_credential(text)));
    if (is_clean)
        buf_add(out, text);
    else
        git_config_format(&kept, out);
    return true;
}

void git_config_sanitize_or_drop(struct span text, struct buf *out)
{
    struct error ignored;
    if (!git_config_sanitize(text, out, &ignored))
        buf_clear(out);
}

bool git_config_is_sparse(const struct git_config *config)
{
    return !git_value_is_false(git_config_get(config, "core.sparsecheckout") ?: "false");
}

bool git_config_has(const struct git_config *config, const struct git_setting *setting)
{
    for (size_t i = 0; i < config->count; i++) {
        if (strcmp(config->items[i].key, setting->key) == 0 &&
            strcmp(config->items[i].value ?: "true", setting->value ?: "true") == 0)
            return true;
    }
    return false;
}

bool git_config_adds_program(struct span before, struct span after, struct strlist *keys)
{
    AUTO_GIT_CONFIG struct git_config old = {0};
    AUTO_GIT_CONFIG struct git_config new = {0};
    struct error ignored;
    bool is_found = false;

    if (span_equal(before, after))
        return false;
    if (!git_config_parse(&new, after, &ignored))
        return true;
    /* If `before` cannot be parsed, every setting counts as new. */
    bool has_old = git_config_parse(&old, before, &ignored);
    for (size_t i = 0; i < new.count; i++) {
        const struct git_setting *setting = &new.items[i];
        bool is_added = git_key_runs_program(setting->key, setting->value ?: "true") &&
                        !(has_old && git_config_has(&old, setting));
        if (is_added && keys)
            STRLIST_ADD(keys, setting->key);
        is_found |= is_added;
    }
    return is_found;
}
