#include "cli/cmdline/document.h"

#include "common/clock.h"
#include "common/quantity.h"
#include "common/strlist.h"
#include "common/text.h"

const char *document_text(const json_t *document, const char *key)
{
    return json_text(document, key) ?: "";
}

json_t *document_string(struct span text)
{
    AUTO_BUF struct buf quoted = {0};
    text_add_json(&quoted, text);
    return mem_check(json_loads(buf_text(&quoted), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
}

bool document_set(json_t *document, const char *key, const char *text, struct error *err)
{
    if (text && json_object_set_new(document, key, json_string(text)) < 0)
        return FAIL(err, "the %s \"%s\" is not UTF-8 text", key, text);
    return true;
}

bool document_append(json_t *document, const char *key, const char *text, struct error *err)
{
    if (!json_object_get(document, key))
        json_object_set_new(document, key, json_array());
    return json_array_append_new(json_object_get(document, key), json_string(text)) == 0 ||
           FAIL(err, "a value for \"%s\" is not UTF-8; spell it another way", key);
}

bool document_set_ttl(json_t *document, const struct arguments *arguments, struct error *err)
{
    const char *text = arguments_value(arguments, "ttl");
    int64_t ttl = 0;
    if (!text)
        return true;
    if (!quantity_parse_duration(span_of(text), &ttl, err))
        return FAIL_WITHIN(err, "--ttl");
    if (ttl == 0 || ttl % CLOCK_SECOND)
        return FAIL(err, "--ttl %s: give a whole number of seconds, 1s or more", text);
    json_object_set_new(document, "ttl", json_integer(ttl / CLOCK_SECOND));
    return true;
}

bool document_set_scope(json_t *document, const struct arguments *arguments, struct error *err)
{
    const char *rule;
    for (size_t i = 0; (rule = arguments_value_at(arguments, "scope", i)); i++)
        TRY(document_append(document, "scope", rule, err));
    return true;
}

void document_format(struct buf *out, const json_t *value, size_t flags)
{
    AUTO_FREE char *text = json_dumps(value, flags | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    /* DEL is the one control character that jansson does not escape. */
    for (struct span rest = span_of(text); rest.len;) {
        buf_add(out, span_take(&rest, span_find(rest, '\x7f')));
        if (span_take(&rest, 1).len)
            buf_add_text(out, "\\u007f");
    }
}

void document_print(const json_t *document, size_t flags)
{
    AUTO_BUF struct buf line = {0};
    document_format(&line, document, flags);
    puts(buf_text(&line));
}

/* With no row, the cell is the column's title. */
static char *format_cell(const json_t *row, const struct document_column *column)
{
    AUTO_BUF struct buf text = {0};
    const json_t *item;
    size_t i;

    text_add_escaped(&text, span_of(row ? document_text(row, column->key) : column->title));
    json_array_foreach (json_object_get(row, column->key), i, item) {
        buf_add_text(&text, i ? "," : "");
        text_add_escaped(&text, span_of(json_string_value(item)));
    }
    return mem_strdup(buf_len(&text) ? buf_text(&text) : "-");
}

void document_print_table(const json_t *rows, const struct document_column *columns)
{
    AUTO_STRLIST struct strlist cells = {0};
    size_t count = 1;
    while (columns[count].title)
        count++;
    AUTO_FREE size_t *widths = mem_array(count, sizeof *widths);

    for (size_t row = 0; row <= json_array_size(rows); row++) {
        for (size_t i = 0; i < count; i++) {
            char *cell = format_cell(row ? json_array_get(rows, row - 1) : NULL, &columns[i]);
            widths[i] = MAX(widths[i], strlen(cell));
            strlist_take(&cells, cell);
        }
    }
    for (size_t i = 0; i < cells.count; i++) {
        if (i % count + 1 < count)
            printf("%-*s  ", (int)widths[i % count], cells.items[i]);
        else
            puts(cells.items[i]);
    }
}
