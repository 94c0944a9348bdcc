/*
 * Each format with keys is read into a tree of jansson's. For TOML and INI its leaves are strings
 * that hold the file's own text, so values are never interpreted. Debian 12 has no TOML library for
 * C. NOLINTBEGIN(misc-no-recursion): the limits below bound the trees.
 */
#include "sandbox/home/settings_file.h"

#include <fnmatch.h>

#include "common/json.h"

#define DEPTH_MAX 32
#define TREE_DEPTH_MAX 64
#define KEY_PATH_MAX (16 * KIB)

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

/* Adds a value's text, which is the same for equal values, to a set. False if it was there. */
static bool add_to_set(json_t *set, const json_t *value)
{
    AUTO_FREE char *text = mem_check(json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS));
    return !json_object_get(set, text) && json_object_set_new_nocheck(set, text, json_true()) == 0;
}

/* A new list: the entries of `into` that `changed` has not removed, and then those it has added. */
static json_t *merge_lists(const json_t *base, const json_t *changed, const json_t *into)
{
    json_auto_t *wanted = mem_check(json_object());
    json_auto_t *removed = mem_check(json_object());
    json_auto_t *known = mem_check(json_object());
    json_t *merged = mem_check(json_array()), *entry;
    size_t i;

    json_array_foreach (changed, i, entry)
        add_to_set(wanted, entry);
    json_array_foreach (base, i, entry) {
        add_to_set(known, entry);
        if (add_to_set(wanted, entry))
            add_to_set(removed, entry);
    }
    json_array_foreach (into, i, entry) {
        add_to_set(known, entry);
        if (add_to_set(removed, entry))
            json_array_append(merged, entry);
    }
    json_array_foreach (changed, i, entry) {
        if (add_to_set(known, entry))
            json_array_append(merged, entry);
    }
    return merged;
}

static void merge_tables(json_t *base, json_t *changed, json_t *into);

/* NULL stands for a missing value. */
static void merge_key(json_t *base, json_t *changed, json_t *table, const char *key)
{
    json_t *present = json_object_get(table, key);
    if (json_equal(base, changed))
        return;
    if (json_equal(base, present) || !(json_is_object(changed ?: base) || json_is_array(changed))) {
        if (changed)
            json_object_set_nocheck(table, key, changed);
        else
            json_object_del(table, key);
    } else if (json_is_array(changed)) {
        json_object_set_new_nocheck(table, key, merge_lists(base, changed, present));
    } else {
        if (!json_is_object(present))
            json_object_set_new_nocheck(table, key, present = mem_check(json_object()));
        merge_tables(base, changed, present);
        if (!changed && !json_object_size(present))
            json_object_del(table, key);
    }
}

static void merge_tables(json_t *base, json_t *changed, json_t *into)
{
    const char *key;
    json_t *value;
    json_object_foreach (base, key, value) {
        if (!json_object_get(changed, key))
            merge_key(value, NULL, into, key);
    }
    json_object_foreach (changed, key, value)
        merge_key(json_object_get(base, key), value, into, key);
}

struct parser {
    struct span rest;
    json_t *root;
    bool has_repeats; /* a table is opened twice, which tools refuse */
};

static json_t *new_leaf(struct span text)
{
    return mem_check(json_stringn_nocheck(text.len ? text.ptr : "", text.len));
}

static struct span text_of(const json_t *leaf)
{
    return span_make(json_string_value(leaf), json_string_length(leaf));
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
 * An agent writes these files. A merge compares a tree once for each level, and each header in TOML
 * repeats the keys above it, so depth and long keys would multiply the work.
 */
static bool is_within_limits(json_t *value, unsigned depth, size_t key_length)
{
    const char *key;
    json_t *below;
    size_t i;
    REQUIRE(depth <= TREE_DEPTH_MAX && key_length <= KEY_PATH_MAX);
    json_object_foreach (value, key, below)
        REQUIRE(is_within_limits(below, depth + 1, key_length + strlen(key)));
    json_array_foreach (value, i, below)
        REQUIRE(is_within_limits(below, depth + 1, key_length));
    return true;
}

/* JSON. */

static bool read_json(struct parser *parser)
{
    for (size_t parts = 0;; parts++) {
        json_error_t end;
        span_take_while(&parser->rest, ascii_is_space);
        if (!parser->rest.len)
            return true;
        json_auto_t *part = json_loadb(parser->rest.ptr, parser->rest.len,
                                       JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &end);
        REQUIRE(json_is_object(part) && is_within_limits(part, 0, 0));
        merge_tables(NULL, part, parser->root);
        span_take(&parser->rest, (size_t)end.position);
        parser->has_repeats = parts > 0;
    }
}

static int add_chunk(const char *bytes, size_t size, void *out)
{
    buf_add(out, span_make(bytes, size));
    return 0;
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
    if (!take_mark(rest, "{"))
        return take_plain_value(rest, &value) &&
               json_object_set_new_nocheck(table, key, new_leaf(span_trim(buf_span(&value)))) == 0;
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

    for (skip_spaces_and_comments(rest); rest->len; skip_spaces_and_comments(rest)) {
        if (take_mark(rest, "[")) {
            depth = 0;
            REQUIRE(table = take_header(parser, &depth));
        } else {
            REQUIRE(take_pair(rest, table, depth));
        }
    }
    return is_within_limits(parser->root, 0, 0);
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
        if (json_is_string(value) || buf_len(out) > BUF_MAX / 2)
            continue;
        buf_printf(&name, "%s%s", above, above[0] ? "." : "");
        add_toml_key(&name, key);
        if (json_is_object(value)) {
            buf_printf(out, "\n[%s]\n", buf_text(&name));
            write_toml_table(out, value, buf_text(&name));
        }
        json_array_foreach (value, i, entry) {
            if (buf_len(out) <= BUF_MAX / 2)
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
    buf_clear(lines);
}

static bool read_ini(struct parser *parser)
{
    json_t *table = parser->root;
    AUTO_FREE char *key = NULL;
    AUTO_BUF struct buf lines = {0};
    size_t key_indent = 0;

    REQUIRE(!span_contains(parser->rest, '\0'));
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

/* Files. */

static const struct format {
    const char *ending;
    bool (*read)(struct parser *parser); /* NULL for lines that are only appended to */
    void (*write)(struct buf *out, json_t *root);
} formats[] = {
    {".json", read_json, write_json},
    {".toml", read_toml, write_toml},
    {".npmrc", read_ini, write_ini},
    {"pip.conf", read_ini, write_ini},
    {".ini", read_ini, write_ini},
    {".jsonl"},
    {"history"},
};

static const struct format *format_of(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (span_ends_with(span_of(path), span_of(formats[i].ending)))
            return &formats[i];
    }
    return NULL;
}

/* A new tree, which is empty for a missing file; or NULL. `has_repeats` may be NULL. */
static json_t *parse(const struct format *format, const struct contents *contents,
                     bool *has_repeats)
{
    json_auto_t *root = mem_check(json_object());
    struct parser parser = {buf_span(&contents->bytes), root};
    span_take_prefix(&parser.rest, SPAN("\xef\xbb\xbf"));
    if (!format || !format->read || !format->read(&parser))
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

static bool merge_keys(const struct format *format, const struct contents *base,
                       const struct contents *changed, struct contents *into)
{
    json_auto_t *before = parse(format, base, NULL);
    json_auto_t *after = parse(format, changed, NULL);
    json_auto_t *root = parse(format, into, NULL) ?: mem_check(json_object());
    json_auto_t *unmerged = mem_check(json_deep_copy(root));

    REQUIRE(after);
    merge_tables(before, after, root);
    if (!changed->exists && !json_object_size(root))
        contents_free(into);
    else if (!json_equal(root, unmerged))
        rewrite(format, root, into);
    return true;
}

bool settings_file_merge(const char *path, const struct contents *base,
                         const struct contents *changed, struct contents *into)
{
    const struct format *format = format_of(path);
    struct span added = buf_span(&changed->bytes);

    if (contents_equal(base, changed) || contents_equal(changed, into))
        return true;
    if (format && !contents_equal(base, into)) {
        if (format->read)
            return merge_keys(format, base, changed, into);
        if (into->exists && changed->exists && span_take_prefix(&added, buf_span(&base->bytes))) {
            buf_add(&into->bytes, added);
            return true;
        }
    }
    contents_copy(into, changed);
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
static json_t *copy_passing(json_t *value, const struct settings_filter *filter)
{
    const char *key;
    json_t *below;
    size_t i;

    if (!json_is_object(value) && !json_is_array(value))
        return filter->may_pass(filter->context, text_of(value)) ? json_incref(value) : NULL;
    json_t *copy = mem_check(json_is_object(value) ? json_object() : json_array());
    /* Both calls ignore a NULL value. */
    json_object_foreach (value, key, below) {
        if (filter->may_pass(filter->context, span_of(key)))
            json_object_set_new_nocheck(copy, key, copy_passing(below, filter));
    }
    json_array_foreach (value, i, below)
        json_array_append_new(copy, copy_passing(below, filter));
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

    REQUIRE(root);
    for (size_t i = 0; i < filter->keys->count; i++)
        select_keys(root, span_of(filter->keys->items[i]), selected);
    json_auto_t *passing = copy_passing(selected, filter);
    if (json_object_size(passing))
        rewrite(format_of(path), passing, contents);
    else
        contents_free(contents);
    return true;
}
/* NOLINTEND(misc-no-recursion) */
