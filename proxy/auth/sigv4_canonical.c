/* The canonical request, as "Create a signed AWS API request" in the IAM guide lays it out. */
#include <stdlib.h>

#include "common/encode.h"
#include "common/table.h"
#include "proxy/auth/sigv4.h"

struct pair {
    char *name, *value;
    size_t order;
};

struct pairs {
    struct pair *items;
    size_t count;
};

static void add_pair(struct pairs *pairs, struct buf *name, struct buf *value)
{
    struct pair pair = {span_dup(buf_span(name)), span_dup(buf_span(value)), pairs->count};
    *APPEND(pairs->items, pairs->count) = pair;
}

static void free_pairs(struct pairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        mem_free(pairs->items[i].name);
        mem_free(pairs->items[i].value);
    }
    mem_free(pairs->items);
}

static int by_name_and_value(const void *a, const void *b)
{
    const struct pair *first = a;
    const struct pair *second = b;
    return strcmp(first->name, second->name) ?: strcmp(first->value, second->value);
}

static int by_name_and_order(const void *a, const void *b)
{
    const struct pair *first = a;
    const struct pair *second = b;
    return strcmp(first->name, second->name)
               ?: (first->order > second->order) - (first->order < second->order);
}

static void add_kept_path(struct buf *out, struct span path)
{
    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, path);
    for (struct span rest = buf_span(&decoded); rest.len;) {
        percent_encode(out, span_take(&rest, span_find(rest, '/')));
        buf_add(out, span_take(&rest, 1));
    }
}

static void add_normal_path(struct buf *out, struct span path)
{
    AUTO_FREE struct span *segments = NULL;
    size_t count = 0;
    for (struct span rest = path; rest.len;) {
        struct span segment = span_take_until(&rest, '/');
        if (span_equal(segment, SPAN("..")))
            count -= count > 0;
        else if (segment.len && !span_equal(segment, SPAN(".")))
            *APPEND(segments, count) = segment;
    }
    for (size_t i = 0; i < count; i++) {
        buf_add_byte(out, '/');
        percent_encode(out, segments[i]);
    }
    if (count == 0 || span_ends_with(path, SPAN("/")))
        buf_add_byte(out, '/');
}

static void add_query_text(struct buf *out, struct span text)
{
    AUTO_BUF struct buf decoded = {0};
    while (text.len) {
        percent_decode(&decoded, span_take(&text, span_find(text, '+')));
        if (span_take(&text, 1).len)
            buf_add_byte(&decoded, ' ');
    }
    percent_encode(out, buf_span(&decoded));
}

static void add_query(struct buf *out, struct span query)
{
    AUTO(free_pairs) struct pairs pairs = {0};
    while (query.len) {
        struct span parameter = span_take_until(&query, '&');
        AUTO_BUF struct buf name = {0};
        AUTO_BUF struct buf value = {0};
        if (parameter.len == 0)
            continue;
        add_query_text(&name, span_take_until(&parameter, '='));
        add_query_text(&value, parameter);
        add_pair(&pairs, &name, &value);
    }
    if (pairs.count)
        qsort(pairs.items, pairs.count, sizeof *pairs.items, by_name_and_value);
    for (size_t i = 0; i < pairs.count; i++)
        buf_printf(out, "%s%s=%s", i ? "&" : "", pairs.items[i].name, pairs.items[i].value);
}

static bool is_word_char(char c)
{
    return c != ' ' && c != '\t';
}

static void add_header(struct pairs *pairs, const struct table *wanted, struct span name,
                       struct span value)
{
    AUTO_BUF struct buf lower = {0};
    AUTO_BUF struct buf folded = {0};

    for (size_t i = 0; i < name.len; i++)
        buf_add_byte(&lower, ascii_lower(name.ptr[i]));
    if (!span_starts_with(buf_span(&lower), SPAN("x-amz-")) && !table_get(wanted, buf_span(&lower)))
        return;
    for (value = span_trim(value); value.len; value = span_trim(value)) {
        buf_add_text(&folded, buf_len(&folded) ? " " : "");
        buf_add(&folded, span_take_while(&value, is_word_char));
    }
    add_pair(pairs, &lower, &folded);
}

static void list_headers(struct pairs *pairs, const struct head *head, struct span wanted_names)
{
    struct table wanted = {0};
    AUTO_BUF struct buf length = {0};

    table_put(&wanted, SPAN("host"), pairs);
    while (wanted_names.len)
        table_put(&wanted, span_take_until(&wanted_names, ';'), pairs);
    table_remove(&wanted, SPAN("authorization"));

    add_header(pairs, &wanted, SPAN("host"), head->authority);
    if (head->length != HEAD_NO_LENGTH) {
        buf_add_number(&length, (uint64_t)head->length);
        add_header(pairs, &wanted, SPAN("content-length"), buf_span(&length));
    }
    for (size_t i = 0; i < head->field_count; i++)
        add_header(pairs, &wanted, head->fields[i].name, head->fields[i].value);
    table_free(&wanted, NULL);
}

static void add_headers(struct buf *out, struct buf *names, const struct head *head,
                        struct span wanted)
{
    AUTO(free_pairs) struct pairs pairs = {0};
    list_headers(&pairs, head, wanted);
    if (pairs.count)
        qsort(pairs.items, pairs.count, sizeof *pairs.items, by_name_and_order);

    for (size_t i = 0; i < pairs.count; i++) {
        const struct pair *pair = &pairs.items[i];
        if (i && strcmp(pair->name, pair[-1].name) == 0) {
            buf_printf(out, ",%s", pair->value);
            continue;
        }
        buf_printf(out, "\n%s:%s", pair->name, pair->value);
        buf_printf(names, "%s%s", i ? ";" : "", pair->name);
    }
}

void sigv4_add_canonical(struct buf *out, struct buf *names, const struct head *head,
                         struct span wanted, bool keeps_path, struct span payload_hash)
{
    struct span query = head->target;
    struct span path = span_take_until(&query, '?');

    buf_printf(out, "%.*s\n", SPAN_ARGS(head->method));
    (keeps_path ? add_kept_path : add_normal_path)(out, path);
    buf_add_byte(out, '\n');
    add_query(out, query);
    add_headers(out, names, head, wanted);
    buf_printf(out, "\n\n%s\n%.*s", buf_text(names), SPAN_ARGS(payload_hash));
}
