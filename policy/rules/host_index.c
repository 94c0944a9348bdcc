#include "policy/rules/host_index.h"

struct host_bucket {
    void **values;
    size_t count;
};

bool host_pattern_parse(struct host_pattern *pattern, uint16_t *port, struct span text,
                        struct error *err)
{
    *pattern = (struct host_pattern){0};
    if (span_take_prefix(&text, SPAN("*."))) {
        pattern->reach = HOST_BELOW;
    } else if (span_equal(text, SPAN("*")) || span_starts_with(text, SPAN("*:"))) {
        /* The port is read by the one parser, behind a dummy name. */
        AUTO_BUF struct buf authority = {0};
        struct host unused;
        buf_add_text(&authority, "any");
        buf_add(&authority, span_skip(text, 1));
        pattern->reach = HOST_ANY;
        return host_parse_authority(&unused, port, buf_span(&authority), err);
    }

    if (span_contains(text, '*'))
        return FAIL(err, "* stands inside the host or port; write *.example.com for subdomains, "
                         "or * alone for any host");
    if (span_starts_with(text, SPAN(".")))
        return FAIL(err, "the host starts with a dot; write *.example.com for subdomains");
    TRY(host_parse_authority(&pattern->base, port, text, err));
    if (pattern->reach == HOST_BELOW && pattern->base.is_address)
        return FAIL(err, "an address has no subdomains; remove the \"*.\"");
    return true;
}

void host_pattern_format(struct buf *out, const struct host_pattern *pattern, uint16_t port)
{
    static const char *const marks[] = {[HOST_EXACT] = "", [HOST_BELOW] = "*.", [HOST_ANY] = "*"};
    buf_add_text(out, marks[pattern->reach]);
    host_format_authority(out, &pattern->base, port);
}

bool host_pattern_covers(const struct host_pattern *outer, const struct host_pattern *inner)
{
    struct span base = span_of(outer->base.name);
    struct span name = span_of(inner->base.name);
    if (outer->reach == HOST_ANY)
        return true;
    if (span_equal(base, name))
        return outer->reach == inner->reach;
    return outer->reach == HOST_BELOW && span_ends_with(name, base) &&
           name.ptr[name.len - base.len - 1] == '.';
}

bool host_pattern_overlaps(const struct host_pattern *a, const struct host_pattern *b)
{
    return host_pattern_covers(a, b) || host_pattern_covers(b, a);
}

bool host_pattern_may_share_server(const struct host_pattern *a, const struct host_pattern *b)
{
    return host_pattern_overlaps(a, b) || (a->base.is_this_machine && b->base.is_this_machine);
}

void host_index_add(struct host_index *index, const struct host_pattern *pattern, void *value)
{
    struct table *table = pattern->reach == HOST_EXACT ? &index->exact : &index->below;
    struct span key = span_of(pattern->base.name);
    struct host_bucket *bucket = table_get(table, key);
    if (!bucket) {
        bucket = NEW(struct host_bucket);
        table_put(table, key, bucket);
    }
    if (bucket->count == 0 || bucket->values[bucket->count - 1] != value)
        *APPEND(bucket->values, bucket->count) = value;
}

void *host_index_get(const struct host_index *index, const struct host_pattern *pattern)
{
    const struct table *table = pattern->reach == HOST_EXACT ? &index->exact : &index->below;
    const struct host_bucket *bucket = table_get(table, span_of(pattern->base.name));
    return bucket ? bucket->values[0] : NULL;
}

static void free_bucket(void *value)
{
    struct host_bucket *bucket = value;
    mem_free(bucket->values);
    mem_free(bucket);
}

void host_index_free(struct host_index *index)
{
    table_free(&index->exact, free_bucket);
    table_free(&index->below, free_bucket);
    *index = (struct host_index){0};
}

struct host_cursor host_cursor_at(const struct host *host)
{
    return (struct host_cursor){.name = span_of(host->name), .is_address = host->is_address};
}

struct host_cursor host_cursor_over(const struct host_pattern *pattern)
{
    struct host_cursor cursor = host_cursor_at(&pattern->base);
    cursor.reach = pattern->reach;
    return cursor;
}

/* Looks up the cursor's key, and moves it to the next wider one: a.b.c, *.b.c, *.c, *. */
static void probe(const struct host_index *index, struct host_cursor *cursor)
{
    const struct table *table = cursor->reach == HOST_EXACT ? &index->exact : &index->below;
    const struct host_bucket *bucket = table->count ? table_get(table, cursor->name) : NULL;
    cursor->values = bucket ? bucket->values : NULL;
    cursor->value_count = bucket ? bucket->count : 0;
    cursor->probes++;

    cursor->is_done = cursor->name.len == 0 || index->below.count == 0;
    cursor->reach = HOST_BELOW;
    if (cursor->is_address)
        cursor->name = SPAN("");
    else
        span_take_until(&cursor->name, '.');
}

void *host_index_next(const struct host_index *index, struct host_cursor *cursor)
{
    while (cursor->value_count == 0) {
        if (cursor->is_done)
            return NULL;
        probe(index, cursor);
    }
    cursor->value_count--;
    return *cursor->values++;
}

bool host_index_covers(const struct host_index *index, const struct host *host)
{
    REQUIRE(index->exact.count || index->below.count);
    struct host_cursor cursor = host_cursor_at(host);
    return host_index_next(index, &cursor) != NULL;
}
