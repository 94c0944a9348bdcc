#include "proxy/scrub/scrubber.h"

#include <stdlib.h>

static int by_start(const void *a, const void *b)
{
    size_t first = ((const struct range *)a)->start;
    size_t second = ((const struct range *)b)->start;
    return (first > second) - (first < second);
}

void ranges_merge(struct ranges *ranges)
{
    if (ranges->count < 2)
        return;
    qsort(ranges->items, ranges->count, sizeof *ranges->items, by_start);
    struct range *last = ranges->items;
    for (size_t i = 1; i < ranges->count; i++) {
        struct range next = ranges->items[i];
        if (next.start >= last->end)
            *++last = next;
        else if (next.end > last->end && next.start == last->start)
            *last = next;
        else
            last->end = MAX(last->end, next.end);
    }
    ranges->count = (size_t)(last - ranges->items) + 1;
}

/* A form that is broken into lines keeps them. */
static void star(char *text, size_t start, size_t end)
{
    for (size_t i = start; i < end; i++)
        text[i] = text[i] == '\n' || text[i] == '\r' ? text[i] : '*';
}

/* Stars what is marked in the first `count` bytes and gives them up. */
static struct span release(struct scrubber *scrubber, size_t count, uint64_t *redactions)
{
    struct ranges *marks = &scrubber->marks;
    struct span released = span_head(buf_span(&scrubber->held), count);
    size_t continued = scrubber->continued;
    size_t kept = 0;

    ranges_merge(marks);
    if (count == 0)
        return released;
    scrubber->continued = 0;
    for (size_t i = 0; i < marks->count; i++) {
        struct range mark = marks->items[i];
        if (mark.start < count) {
            star(buf_bytes(&scrubber->held), mark.start, MIN(mark.end, count));
            *redactions += mark.start >= continued;
            scrubber->continued = mark.end - MIN(mark.end, count);
        }
        if (mark.end > count)
            marks->items[kept++] = (struct range){MAX(mark.start, count) - count, mark.end - count};
    }
    marks->count = kept;
    buf_consume(&scrubber->held, count);
    return released;
}

struct span scrubber_feed(struct scrubber *scrubber, struct span bytes, bool is_end,
                          uint64_t *redactions)
{
    bool is_copied = buf_len(&scrubber->held) > 0;
    if (is_copied)
        buf_add(&scrubber->held, bytes);
    struct span text = is_copied ? buf_span(&scrubber->held) : bytes;
    size_t count = text.len - (is_end ? 0 : scrub_set_holdback(text));

    /*
     * Bytes are searched as they leave, when all of any form that starts in them has come, so small
     * pieces cause no repeated work. A form that starts just after them may share their last one.
     */
    if (count)
        scrub_set_find_up_to(scrubber->sender, text, count, &scrubber->marks);
    if (!is_copied && scrubber->marks.count == 0) {
        buf_add(&scrubber->held, span_skip(bytes, count));
        return span_head(bytes, count);
    }
    if (!is_copied)
        buf_add(&scrubber->held, bytes);
    return release(scrubber, count, redactions);
}

void scrubber_free(struct scrubber *scrubber)
{
    buf_free(&scrubber->held);
    mem_free(scrubber->marks.items);
    *scrubber = (struct scrubber){0};
}

uint64_t scrubber_whole(struct sender sender, char *text, size_t len)
{
    struct ranges marks = {0};
    scrub_set_find(sender, span_make(text, len), &marks);
    ranges_merge(&marks);
    for (size_t i = 0; i < marks.count; i++)
        star(text, marks.items[i].start, marks.items[i].end);
    mem_free(marks.items);
    return marks.count;
}
