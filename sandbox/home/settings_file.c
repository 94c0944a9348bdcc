/*
 * Each format with keys is read into a tree of jansson's. For TOML and INI its leaves are strings
 * that hold the file's own text, so values are never interpreted. Debian 12 has no TOML library for
 * C. NOLINTBEGIN(misc-no-recursion): the limits below bound the trees.
 */
#include "sandbox/home/settings_file.h"

#include <fnmatch.h>

#include "common/encode.h"
#include "common/json.h"
#include "common/table.h"

#define DEPTH_MAX 32
#define TREE_DEPTH_MAX 64
/* Each takes up to 300 bytes in a tree. This leaves ~/.claude.json room for 1,000 projects. */
#define VALUES_MAX 200000
#define HEADERS_SIZE_MAX (4 * MIB)

void contents_free(struct contents *contents)
{
    buf_free(&contents->bytes);
    *contents = (struct contents){0};
}

void contents_copy(struct contents *to, const struct contents *from)
{
    contents_free(to);
    buf_add(&to->bytes, buf_span(&from->bytes));
    to->exists = from->exists;
    to->is_executable = from->is_executable;
}

bool contents_equal(const struct contents *a, const struct contents *b)
{
    return a->exists == b->exists && a->is_executable == b->is_executable &&
           span_equal(buf_span(&a->bytes), buf_span(&b->bytes));
}

/* The merge of trees. */

static struct span text_of(const json_t *leaf)
{
    return span_make(json_string_value(leaf), json_string_length(leaf));
}

static int add_chunk(const char *bytes, size_t size, void *out)
{
    buf_add(out, span_make(bytes, size));
    return 0;
}

/* How often one value is in each version of a list, and how often the merge has met it. */
struct tally {
    size_t base, changed, into, met_in_changed, met_in_into;
};

static struct tally *tally_of(struct table *tallies, const json_t *value)
{
    AUTO_BUF struct buf key = {0};
    buf_add_byte(&key, json_is_string(value));
    if (json_is_string(value))
        buf_add(&key, text_of(value));
    else
        json_dump_callback(value, add_chunk, &key, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    if (!table_get(tallies, buf_span(&key)))
        table_put(tallies, buf_span(&key), NEW(struct tally));
    return table_get(tallies, buf_span(&key));
}

/*
 * A new list: the entries of `into` that `changed` has not removed, and then those it has added. Of
 * equal entries, the first count as removed and the last as added.
 */
static json_t *merge_lists(const json_t *base, const json_t *changed, const json_t *into)
{
    struct table tallies = {0};
    json_t *merged = mem_check(json_array()), *entry;
    size_t i;

    json_array_foreach (base, i, entry)
        tally_of(&tallies, entry)->base++;
    json_array_foreach (changed, i, entry)
        tally_of(&tallies, entry)->changed++;
    json_array_foreach (into, i, entry)
        tally_of(&tallies, entry)->into++;
    json_array_foreach (into, i, entry) {
        struct tally *tally = tally_of(&tallies, entry);
        if (++tally->met_in_into + tally->changed > MIN(tally->base, tally->into))
            json_array_append(merged, entry);
    }
    json_array_foreach (changed, i, entry) {
        struct tally *tally = tally_of(&tallies, entry);
        if (++tally->met_in_changed > MAX(tally->base, tally->into))
            json_array_append(merged, entry);
    }
    table_free(&tallies, mem_free);
    return merged;
}

/* NULL stands for a missing value, here and in merge_key. */
static bool is_same(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b);
}

static bool merge_tables(json_t *base, json_t *changed, json_t *into);

/* Returns whether `table` has changed. A removal leaves what the other side has put there. */
static bool merge_key(json_t *base, json_t *changed, json_t *table, const char *key)
{
    json_t *present = json_object_get(table, key);
    const json_t *shape = changed ?: base;
    json_auto_t *merged = NULL;
    bool has_changed = true;

    if (is_same(base, changed) || is_same(changed, present) ||
        (!changed && json_typeof(base) != json_typeof(present)))
        return false;
    if (is_same(base, present) || (changed && !json_is_object(shape) && !json_is_array(shape))) {
        merged = json_incref(changed);
    } else if (json_is_array(shape)) {
        merged = merge_lists(base, changed, present);
        has_changed = !is_same(merged, present);
    } else if (json_is_object(shape)) {
        merged = json_is_object(present) ? json_incref(present) : mem_check(json_object());
        has_changed = merge_tables(base, changed, merged) || merged != present;
    } else {
        return false;
    }
    if (changed || json_object_size(merged) || json_array_size(merged))
        json_object_set_nocheck(table, key, merged);
    else
        return json_object_del(table, key) == 0;
    return has_changed;
}

static bool merge_tables(json_t *base, json_t *changed, json_t *into)
{
    const char *key;
    json_t *value;
    bool has_changed = false;
    json_object_foreach (base, key, value) {
        if (!json_object_get(changed, key))
            has_changed |= merge_key(value, NULL, into, key);
    }
    json_object_foreach (changed, key, value)
        has_changed |= merge_key(json_object_get(base, key), value, into, key);
    return has_changed;
}

struct parser {
    struct span rest;
    json_t *root;
    bool takes_parts; /* several JSON objects in a row, which only a policy may write */
    bool has_repeats; /* a table is opened twice, which tools refuse */
};

static json_t *new_leaf(struct span text)
{
    return mem_check(json_stringn_nocheck(text.len ? text.ptr : "", text.len));
}

/* The table at `key`, which is made if need be; or NULL if a value is there. */
static json_t *enter_table(json_t *table, const char *key)
{
    if (!json_object_get(table, key))
        json_object_set_new_nocheck(table, key, json_object());
    json_t *found = json_object_get(table, key);
    if (json_is_array(found))
        found = json_array_get(found, json_array_size(found) - 1);
    return json_is_object(found) ? found : NULL;
}

/*
 * An agent writes these files, so the limits below keep time and memory in proportion to a file's
 * size. This one is checked before a tree is made: each value needs one of the `marks`.
 */
static bool has_few_values(struct span text, struct span marks)
{
    size_t count = 0;
    for (size_t i = 0; i < text.len; i++)
        count += span_contains(marks, text.ptr[i]);
    return count <= VALUES_MAX;
}

/* A merge compares a tree once for each level. */
static bool is_shallow(json_t *value, unsigned depth)
{
    const char *key;
    json_t *below;
    size_t i;
    REQUIRE(depth <= TREE_DEPTH_MAX);
    json_object_foreach (value, key, below)
        REQUIRE(is_shallow(below, depth + 1));
    json_array_foreach (value, i, below)
        REQUIRE(is_shallow(below, depth + 1));
    return true;
}

/* Each header in TOML repeats the keys above it. */
static size_t measure_headers(json_t *value, size_t above)
{
    const char *key;
    json_t *below;
    size_t i, size = json_is_object(value) ? above : 0;
    json_object_foreach (value, key, below)
        size += measure_headers(below, above + strlen(key));
    json_array_foreach (value, i, below)
        size += measure_headers(below, above);
    return size;
}

/* JSON. */

/* Whether the text starts with the escape of a surrogate whose second digit is one of `digits`. */
static bool starts_surrogate(struct span text, struct span digits)
{
    return text.len >= strlen("\\ud800") && span_take_prefix_nocase(&text, SPAN("\\ud")) &&
           span_contains(digits, ascii_lower(text.ptr[0]));
}

/*
 * Counts the values. It also replaces each lone surrogate, which JavaScript writes when it cuts a
 * text inside an emoji, and which jansson refuses.
 */
static bool prepare_json(struct buf *json)
{
    const struct span text = buf_span(json);
    const size_t escape = strlen("\\ufffd");
    bool is_in_string = false;
    size_t count = 0;

    for (size_t at = 0; at < text.len; at++) {
        const struct span rest = span_skip(text, at);
        if (rest.ptr[0] != '\\') {
            is_in_string ^= rest.ptr[0] == '"';
            count += !is_in_string && span_contains(SPAN("{[,"), rest.ptr[0]);
            continue;
        }
        if (starts_surrogate(rest, SPAN("89ab")) &&
            starts_surrogate(span_skip(rest, escape), SPAN("cdef")))
            at += escape;
        else if (starts_surrogate(rest, SPAN("89abcdef")) && hex_value(rest.ptr[4]) >= 0 &&
                 hex_value(rest.ptr[5]) >= 0)
            memcpy(buf_bytes(json) + at, "\\ufffd", escape);
        at++;
    }
    return count <= VALUES_MAX;
}

static bool read_json(struct parser *parser)
{
    AUTO_BUF struct buf json = {0};
    buf_add(&json, parser->rest);
    REQUIRE(prepare_json(&json));

    for (struct span rest = buf_span(&json);; parser->has_repeats = true) {
        json_error_t end;
        json_auto_t *part =
            json_loadb(rest.ptr, rest.len, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &end);
        REQUIRE(json_is_object(part) && is_shallow(part, 0));
        merge_tables(NULL, part, parser->root);
        span_take(&rest, (size_t)end.position);
        span_take_while(&rest, ascii_is_space);
        if (!rest.len || !parser->takes_parts)
            return !rest.len;
    }
}

/* On one line, because indentation would multiply the size of a deep tree. */
static void write_json(struct buf *out, json_t *root)
{
    json_dump_callback(root, add_chunk, out, 0);
    buf_add_byte(out, '\n');
}

/* TOML. */

static bool is_bare_key_char(char c)
{
    return ascii_is_identifier_char(c) || c == '-';
}

static bool take_mark(struct span *rest, const char *mark)
{
    span_take_while(rest, ascii_is_blank);
    return span_take_prefix(rest, span_of(mark));
}

static void skip_spaces_and_comments(struct span *rest)
{
    for (span_take_while(rest, ascii_is_space); span_take_prefix(rest, SPAN("#"));
         span_take_while(rest, ascii_is_space))
        span_take_until(rest, '\n');
}

static bool starts_string(struct span rest)
{
    return rest.len && (rest.ptr[0] == '"' || rest.ptr[0] == '\'');
}

/* Takes a string of any of the four kinds, with its quotes. */
static bool take_string(struct span *rest, struct span *string)
{
    const struct span start = *rest;
    bool is_long = span_starts_with(start, SPAN("\"\"\"")) || span_starts_with(start, SPAN("'''"));
    struct span quote = span_take(rest, is_long ? 3 : 1);

    while (!span_take_prefix(rest, quote)) {
        REQUIRE(rest->len && (is_long || rest->ptr[0] != '\n'));
        span_take(rest, rest->ptr[0] == '\\' && quote.ptr[0] == '"' ? 2 : 1);
    }
    /* A long string's text may end with quotes. */
    while (is_long && span_take_prefix(rest, span_head(quote, 1)))
        continue;
    *string = span_head(start, start.len - rest->len);
    return true;
}

static char *take_key(struct span *rest)
{
    struct span text;
    span_take_while(rest, ascii_is_blank);
    if (!starts_string(*rest)) {
        text = span_take_while(rest, is_bare_key_char);
        return text.len ? span_dup(text) : NULL;
    }
    if (!take_string(rest, &text) || span_contains(text, '\0'))
        return NULL;
    json_auto_t *decoded = text.ptr[0] == '"'
                               ? json_loadb(text.ptr, text.len, JSON_DECODE_ANY, NULL)
                               : json_stringn(text.ptr + 1, text.len - 2);
    return decoded ? mem_strdup(json_string_value(decoded)) : NULL;
}

/* Takes "a.b.c", moves `*table` to a.b, and gives "c"; or NULL. */
static char *take_dotted_key(struct span *rest, json_t **table, unsigned *depth)
{
    while (*table && ++*depth <= DEPTH_MAX) {
        AUTO_FREE char *key = take_key(rest);
        if (!key || !take_mark(rest, "."))
            return TAKE(key);
        *table = enter_table(*table, key);
    }
    return NULL;
}

/* Takes any value but an inline table, and adds it without its comments. */
static bool take_plain_value(struct span *rest, struct buf *out)
{
    size_t open = 0;
    while (rest->len && (open || !span_contains(SPAN("\r\n#,}]="), rest->ptr[0]))) {
        char c = rest->ptr[0];
        struct span piece = SPAN("\n");
        if (c == '#')
            span_take_until(rest, '\n');
        else if (starts_string(*rest))
            REQUIRE(take_string(rest, &piece));
        else
            piece = span_take(rest, 1);
        REQUIRE(is_ascii(c));
        open += c == '[' || c == '{';
        open -= c == ']' || c == '}';
        buf_add(out, piece);
    }
    return !open && span_trim(buf_span(out)).len;
}

static bool take_pair(struct span *rest, json_t *table, unsigned depth)
{
    AUTO_FREE char *key = take_dotted_key(rest, &table, &depth);
    AUTO_BUF struct buf value = {0};

    REQUIRE(key && take_mark(rest, "="));
    if (!take_mark(rest, "{")) {
        REQUIRE(take_plain_value(rest, &value));
        /* This refuses a text that is not UTF-8, as TOML does. */
        struct span text = span_trim(buf_span(&value));
        return json_object_set_new_nocheck(table, key, json_stringn(text.ptr, text.len)) == 0;
    }
    REQUIRE(table = enter_table(table, key));
    for (skip_spaces_and_comments(rest); !take_mark(rest, "}"); skip_spaces_and_comments(rest))
        REQUIRE(take_mark(rest, ",") || take_pair(rest, table, depth));
    return true;
}

/* Takes the rest of "[a.b]" or "[[a.b]]", and gives the table that it opens; or NULL. */
static json_t *take_header(struct parser *parser, unsigned *depth)
{
    json_t *table = parser->root;
    bool is_list = span_take_prefix(&parser->rest, SPAN("["));
    AUTO_FREE char *key = take_dotted_key(&parser->rest, &table, depth);

    if (!key || !take_mark(&parser->rest, is_list ? "]]" : "]"))
        return NULL;
    parser->has_repeats |= !is_list && json_object_get(table, key);
    if (is_list && !json_object_get(table, key))
        json_object_set_new_nocheck(table, key, json_array());
    if (is_list && json_array_append_new(json_object_get(table, key), json_object()) < 0)
        return NULL;
    return enter_table(table, key);
}

static bool read_toml(struct parser *parser)
{
    struct span *rest = &parser->rest;
    json_t *table = parser->root;
    unsigned depth = 0;

    REQUIRE(has_few_values(*rest, SPAN("=.[")));
    for (skip_spaces_and_comments(rest); rest->len; skip_spaces_and_comments(rest)) {
        if (take_mark(rest, "[")) {
            depth = 0;
            REQUIRE(table = take_header(parser, &depth));
        } else {
            REQUIRE(take_pair(rest, table, depth));
        }
    }
    return is_shallow(parser->root, 0) && measure_headers(parser->root, 0) <= HEADERS_SIZE_MAX;
}

static void add_toml_key(struct buf *out, const char *key)
{
    json_auto_t *string = new_leaf(span_of(key));
    if (key[0] && span_all(span_of(key), is_bare_key_char))
        buf_add_text(out, key);
    else
        json_dump_callback(string, add_chunk, out, JSON_ENCODE_ANY);
}

static void write_toml_table(struct buf *out, json_t *table, const char *above)
{
    const char *key;
    json_t *value, *entry;
    size_t i;

    json_object_foreach (table, key, value) {
        if (!json_is_string(value))
            continue;
        add_toml_key(out, key);
        buf_add_text(out, " = ");
        buf_add(out, text_of(value));
        buf_add_byte(out, '\n');
    }
    json_object_foreach (table, key, value) {
        AUTO_BUF struct buf name = {0};
        if (json_is_string(value))
            continue;
        buf_printf(&name, "%s%s", above, above[0] ? "." : "");
        add_toml_key(&name, key);
        if (json_is_object(value)) {
            buf_printf(out, "\n[%s]\n", buf_text(&name));
            write_toml_table(out, value, buf_text(&name));
        }
        json_array_foreach (value, i, entry) {
            buf_printf(out, "\n[[%s]]\n", buf_text(&name));
            write_toml_table(out, entry, buf_text(&name));
        }
    }
}

static void write_toml(struct buf *out, json_t *root)
{
    write_toml_table(out, root, "");
}

/* INI. A key's value is the list of its whole lines: it may repeat, or go on in indented lines. */

static bool is_ini_key_char(char c)
{
    return c != '=';
}

/* npm's keys may have a colon, and pip takes one in place of "=". Only pip has sections. */
static struct span ini_key_of(struct span line, bool is_in_section)
{
    struct span key = span_take_while(&line, is_ini_key_char);
    return span_trim(is_in_section ? span_take_until(&key, ':') : key);
}

static void keep_ini_lines(json_t *table, const char *key, struct buf *lines)
{
    if (key)
        json_object_set_new_nocheck(table, key, new_leaf(buf_span(lines)));
    buf_free(lines);
}

static bool read_ini(struct parser *parser)
{
    json_t *table = parser->root;
    AUTO_FREE char *key = NULL;
    AUTO_BUF struct buf lines = {0};
    size_t key_indent = 0;

    REQUIRE(!span_contains(parser->rest, '\0') && has_few_values(parser->rest, SPAN("\r\n")));
    while (parser->rest.len) {
        struct span line = span_take_while(&parser->rest, ascii_is_not_line_end);
        size_t indent = span_take_while(&line, ascii_is_blank).len;
        bool is_in_section = table != parser->root;
        span_take_while(&parser->rest, ascii_is_line_end);
        line = span_trim(line);
        if (!line.len || line.ptr[0] == '#' || line.ptr[0] == ';')
            continue;
        if (key && is_in_section && indent > key_indent) {
            buf_printf(&lines, "    %.*s\n", SPAN_ARGS(line));
        } else if (span_take_prefix(&line, SPAN("["))) {
            AUTO_FREE char *name = span_dup(span_take_until(&line, ']'));
            keep_ini_lines(table, key, &lines);
            mem_free(TAKE(key));
            parser->has_repeats |= json_object_get(parser->root, name) != NULL;
            REQUIRE(table = enter_table(parser->root, name));
        } else {
            struct span name = ini_key_of(line, is_in_section);
            if (!key || !span_ends_with(name, SPAN("[]")) || !span_equal(name, span_of(key)))
                keep_ini_lines(table, key, &lines);
            mem_free(key);
            key = span_dup(name);
            key_indent = indent;
            buf_printf(&lines, "%.*s\n", SPAN_ARGS(line));
        }
    }
    keep_ini_lines(table, key, &lines);
    return true;
}

static void write_ini(struct buf *out, json_t *table)
{
    const char *key;
    json_t *value;
    json_object_foreach (table, key, value)
        buf_add(out, text_of(value));
    json_object_foreach (table, key, value) {
        if (json_is_object(value)) {
            buf_printf(out, "[%s]\n", key);
            write_ini(out, value);
        }
    }
}

/* Lines, which tools append, and trim from the start. */

static json_t *split_lines(struct span text)
{
    json_t *lines = has_few_values(text, SPAN("\n")) ? mem_check(json_array()) : NULL;
    while (lines && text.len)
        json_array_append_new(lines, new_leaf(span_take_until(&text, '\n')));
    return lines;
}

static bool merge_lines(struct span base, struct span changed, struct span into, struct buf *out)
{
    bool has_appended = span_starts_with(changed, base);
    /* A policy's lines are applied again at each start. */
    if (!base.len && span_search(into, changed) < into.len) {
        buf_add(out, into);
        return true;
    }
    if (has_appended || span_starts_with(into, base)) {
        buf_add(out, has_appended ? into : changed);
        buf_add(out, span_skip(has_appended ? changed : into, base.len));
        return true;
    }
    json_auto_t *before = split_lines(base);
    json_auto_t *after = split_lines(changed);
    json_auto_t *present = split_lines(into);
    REQUIRE(before && after && present);

    json_auto_t *merged = merge_lists(before, after, present);
    for (size_t i = 0; i < json_array_size(merged); i++) {
        buf_add(out, text_of(json_array_get(merged, i)));
        buf_add_byte(out, '\n');
    }
    return true;
}

/* Files. */

static const struct format {
    const char *ending;
    bool (*read)(struct parser *parser); /* NULL for lines */
    void (*write)(struct buf *out, json_t *root);
} formats[] = {
    {".json", read_json, write_json},
    {".toml", read_toml, write_toml},
    {".npmrc", read_ini, write_ini},
    {"pip.conf", read_ini, write_ini},
    {".ini", read_ini, write_ini},
    {".jsonl"},
    {"history"},
    {".rules"},
};

static const struct format *format_of(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (span_ends_with(span_of(path), span_of(formats[i].ending)))
            return &formats[i];
    }
    return NULL;
}

/* A new tree, which is empty for a missing file; or NULL. Only parts need `has_repeats`. */
static json_t *parse(const struct format *format, const struct contents *contents,
                     bool *has_repeats)
{
    json_auto_t *root = mem_check(json_object());
    struct parser parser = {buf_span(&contents->bytes), root, .takes_parts = has_repeats != NULL};
    span_take_prefix(&parser.rest, SPAN("\xef\xbb\xbf"));
    if (!format || !format->read || (contents->exists && !format->read(&parser)))
        return NULL;
    if (has_repeats)
        *has_repeats = parser.has_repeats;
    return TAKE(root);
}

static void rewrite(const struct format *format, json_t *root, struct contents *contents)
{
    buf_clear(&contents->bytes);
    format->write(&contents->bytes, root);
    contents->exists = true;
}

bool settings_file_is_damaged(const char *path, const struct contents *contents)
{
    const struct format *format = format_of(path);
    json_auto_t *root = parse(format, contents, NULL);
    return format && format->read && !root;
}

static enum merge_result merge_keys(const struct format *format, const struct contents *base,
                                    const struct contents *changed, struct contents *into)
{
    json_auto_t *after = parse(format, changed, NULL);
    if (!after)
        return MERGE_FAILED;
    json_auto_t *before = parse(format, base, NULL);
    json_auto_t *present = parse(format, into, NULL);
    json_auto_t *root = mem_check(json_incref(present) ?: json_object());

    bool has_changed = merge_tables(before, after, root);
    if (!changed->exists && !json_object_size(root))
        contents_free(into);
    else if (has_changed || !present)
        rewrite(format, root, into);
    return present ? MERGE_DONE : MERGE_REPLACED;
}

enum merge_result settings_file_merge(const char *path, const struct contents *base,
                                      const struct contents *changed, struct contents *into)
{
    const struct format *format = format_of(path);
    AUTO_CONTENTS struct contents lines = {.exists = true};
    bool have_both_changed = !contents_equal(base, into);

    if (contents_equal(base, changed) || contents_equal(changed, into))
        return MERGE_DONE;
    if (format && format->read && have_both_changed)
        return merge_keys(format, base, changed, into);
    bool is_merged = format && have_both_changed &&
                     merge_lines(buf_span(&base->bytes), buf_span(&changed->bytes),
                                 buf_span(&into->bytes), &lines.bytes);
    contents_copy(into, is_merged ? &lines : changed);
    return is_merged || !have_both_changed ? MERGE_DONE : MERGE_REPLACED;
}

static bool take_added_lines(struct span *text, struct span base)
{
    return span_take_prefix(text, base) && (!base.len || span_ends_with(base, SPAN("\n")) ||
                                            (text->len && ascii_is_line_end(text->ptr[0])));
}

bool settings_file_merge_notes(const char *path, const struct contents *base,
                               const struct contents *changed, struct contents *into)
{
    const struct span before = buf_span(&base->bytes);
    struct span added = buf_span(&changed->bytes);
    AUTO_CONTENTS struct contents merged = {0};

    REQUIRE(strcmp(basename(path), "CLAUDE.md") == 0 || strcmp(basename(path), "AGENTS.md") == 0);
    REQUIRE(!contents_equal(base, changed) && !contents_equal(base, into));
    bool has_changed_added = take_added_lines(&added, before);
    if (!has_changed_added) {
        added = buf_span(&into->bytes);
        REQUIRE(take_added_lines(&added, before));
    }
    contents_copy(&merged, has_changed_added ? into : changed);
    struct span text = buf_span(&merged.bytes);
    /* A user may have copied the agent's lines into their own file. */
    struct span head = text, tail = text;
    bool has_them = span_drop_suffix(&head, added) && take_added_lines(&tail, head);
    if (added.len && !has_them) {
        if (text.len && !span_ends_with(text, SPAN("\n")) && !ascii_is_line_end(added.ptr[0]))
            buf_add_byte(&merged.bytes, '\n');
        buf_add(&merged.bytes, added);
        merged.exists = true;
    }
    contents_copy(into, &merged);
    return true;
}

void settings_file_join_parts(const char *path, struct contents *contents)
{
    bool has_repeats = false;
    json_auto_t *root = parse(format_of(path), contents, &has_repeats);
    if (has_repeats)
        rewrite(format_of(path), root, contents);
}

/* A new copy without the texts that may not pass, or NULL if the value is such a text. */
static json_t *copy_passing(json_t *value, const char *place, const struct settings_filter *filter)
{
    const char *key;
    json_t *below;
    size_t i;

    if (!json_is_object(value) && !json_is_array(value))
        return filter->may_pass(filter->context, place, text_of(value)) ? json_incref(value) : NULL;
    json_t *copy = mem_check(json_is_object(value) ? json_object() : json_array());
    /* Both calls ignore a NULL value. */
    json_object_foreach (value, key, below) {
        AUTO_FREE char *place_below = mem_format("%s%s%s", place, place[0] ? "." : "", key);
        if (filter->may_pass(filter->context, place, span_of(key)))
            json_object_set_new_nocheck(copy, key, copy_passing(below, place_below, filter));
    }
    json_array_foreach (value, i, below)
        json_array_append_new(copy, copy_passing(below, place, filter));
    return copy;
}

static void select_keys(json_t *table, struct span pattern, json_t *selected)
{
    AUTO_FREE char *first = span_dup(span_take_until(&pattern, '.'));
    const char *key;
    json_t *value;

    json_object_foreach (table, key, value) {
        if (fnmatch(first, key, 0) != 0)
            continue;
        if (!pattern.len) {
            json_object_set_new_nocheck(selected, key, json_deep_copy(value));
        } else if (json_is_object(value)) {
            json_t *below = enter_table(selected, key);
            select_keys(value, pattern, below);
            if (!json_object_size(below))
                json_object_del(selected, key);
        }
    }
}

bool settings_file_filter(const char *path, struct contents *contents,
                          const struct settings_filter *filter)
{
    json_auto_t *root = parse(format_of(path), contents, NULL);
    json_auto_t *selected = mem_check(json_object());
    const char *key;
    json_t *value;

    REQUIRE(root);
    json_object_foreach (root, key, value) {
        if (filter->top_keys && (!json_is_object(value) || json_object_size(value)))
            STRLIST_ADD(filter->top_keys, key);
    }
    for (size_t i = 0; i < filter->keys->count; i++)
        select_keys(root, span_of(filter->keys->items[i]), selected);
    json_auto_t *passing = copy_passing(selected, "", filter);
    if (json_object_size(passing))
        rewrite(format_of(path), passing, contents);
    else
        contents_free(contents);
    return true;
}
/* NOLINTEND(misc-no-recursion) */
