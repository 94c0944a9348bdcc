#include "proxy/scrub/framing/range.h"

/* The margin is a multiple of this, so that it says little about the length of any secret. */
#define MARGIN_STEP (4 * KIB)
#define POSITION_MAX (UINT64_C(1) << 62)

struct range_filter {
    struct filter filter;
    /* The client asked for the last `suffix` bytes if that is not 0, else first to last. */
    uint64_t first, last, suffix;
    uint64_t margin;

    struct head *request;
    struct span name; /* of the header that has the range */
    struct compressed *compressed;

    bool is_cutting, is_from_start;
    uint64_t to_read; /* of a range from the start: how much more to check before ending it */
    uint64_t to_skip, to_give;
};

static bool take_position(struct span *cursor, uint64_t *position)
{
    return span_to_number(span_take_while(cursor, ascii_is_digit), POSITION_MAX, position);
}

/* RFC 9110 14.1.2; one range only. */
static bool read_range(struct range_filter *self, struct span value)
{
    self->last = POSITION_MAX;
    if (span_take_prefix_nocase(&value, SPAN("bytes=-")))
        return take_position(&value, &self->suffix) && self->suffix && value.len == 0;
    return span_take_prefix_nocase(&value, SPAN("bytes=")) && take_position(&value, &self->first) &&
           span_take_prefix(&value, SPAN("-")) &&
           (value.len == 0 || take_position(&value, &self->last)) && value.len == 0 &&
           self->first <= self->last;
}

static void set_field(struct head *head, struct span name, struct buf *value)
{
    head_remove(head, name);
    head_add(head, name, head_copy_bytes(head, buf_span(value)));
}

static void widen(const struct range_filter *self, struct head *request, struct span name)
{
    AUTO_BUF struct buf value = {0};
    buf_add_text(&value, "bytes=");
    if (!self->suffix)
        buf_add_number(&value, self->first - MIN(self->first, self->margin));
    buf_add_byte(&value, '-');
    if (self->suffix || self->last < POSITION_MAX)
        buf_add_number(&value, (self->suffix ? self->suffix : self->last) + self->margin);
    set_field(request, name, &value);
}

/* RFC 9110 14.4. */
bool range_read_content(const struct head *response, struct content_range *range)
{
    struct span value = head_value(response, SPAN("content-range"));
    if (!span_take_prefix_nocase(&value, SPAN("bytes ")) || !take_position(&value, &range->first) ||
        !span_take_prefix(&value, SPAN("-")) || !take_position(&value, &range->last) ||
        !span_take_prefix(&value, SPAN("/")) || range->first > range->last)
        return false;
    range->size_text = value;
    range->size = range->last + 1;
    return span_equal(value, SPAN("*")) ||
           (span_to_number(value, POSITION_MAX, &range->size) && range->size > range->last);
}

/* These digests are of the wider range. */
static void drop_digests(struct head *head)
{
    head_remove(head, SPAN("content-md5"));
    head_remove(head, SPAN("content-digest"));
    for (size_t i = head->field_count; i--;) {
        struct span name = i < head->field_count ? head->fields[i].name : SPAN("");
        if (span_take_prefix_nocase(&name, SPAN("x-amz-checksum-")))
            head_remove(head, head->fields[i].name);
    }
}

static bool narrow(struct range_filter *self, struct head *head)
{
    struct content_range got;
    REQUIRE(range_read_content(head, &got));

    uint64_t size = got.size;
    uint64_t first = self->suffix ? size - MIN(size, self->suffix) : self->first;
    /* An upstream may send less than it was asked for; its last bytes then serve as the margin. */
    uint64_t safe_end =
        got.last + 1 == size ? size : got.last + 1 - MIN(got.last + 1, self->margin);
    uint64_t end = MIN(self->last + 1, safe_end);
    if (got.first > first - MIN(first, self->margin) || (first < size && first >= end))
        return false;

    AUTO_BUF struct buf value = {0};
    buf_add_text(&value, "bytes ");
    if (first < size) {
        self->to_skip = first - got.first;
        self->to_give = end - first;
        /* Check as much again, so that the next ranges of a download are known to be clean. */
        self->to_read = 2 * end;
        buf_printf(&value, "%ju-%ju/", (uintmax_t)first, (uintmax_t)end - 1);
    } else {
        head->status = 416;
        head->reason = SPAN("Range Not Satisfiable");
        buf_add_text(&value, "*/");
    }
    buf_add(&value, got.size_text);
    set_field(head, SPAN("Content-Range"), &value);
    drop_digests(head);
    head->length = (int64_t)self->to_give;
    self->is_cutting = true;
    return true;
}

/* Only a request that changes nothing, and has no body to keep, is sent twice. */
static bool ask_from_start(struct range_filter *self)
{
    REQUIRE(head_is_method(self->request, "GET") && !self->request->has_body);
    REQUIRE(compressed_wants_start(self->compressed));
    head_remove(self->request, self->name);
    head_add(self->request, self->name, SPAN("bytes=0-"));
    self->is_from_start = true;
    return true;
}

static struct part read_part(struct filter *filter)
{
    struct range_filter *self = CONTAINER_OF(filter, struct range_filter, filter);
    if (self->is_from_start && self->is_cutting && self->to_read == 0)
        return (struct part){.kind = PART_END};

    struct part part = filter_read(filter->below);
    if (part.kind == PART_ERROR)
        part.wants_resend = ask_from_start(self);
    if (part.kind == PART_HEAD && part.head->status == 206 && !narrow(self, part.head))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, "its range is not the one asked for");
    if (part.kind == PART_END && self->to_give)
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, "its range is cut short");
    if (part.kind == PART_DATA && self->is_cutting) {
        self->to_read -= MIN(self->to_read, part.data.len);
        self->to_skip -= span_take(&part.data, MIN(self->to_skip, part.data.len)).len;
        part.data = span_head(part.data, MIN(self->to_give, part.data.len));
        self->to_give -= part.data.len;
    }
    return part;
}

static void free_filter(struct filter *filter)
{
    mem_free(CONTAINER_OF(filter, struct range_filter, filter));
}

struct filter *filter_range(struct filter *below, struct head *request, size_t longest_match,
                            struct compressed *compressed)
{
    /* Azure prefers its own header to Range. Some servers still obey the obsolete Request-Range. */
    struct span name = head_find(request, SPAN("x-ms-range")) ? SPAN("x-ms-range") : SPAN("Range");
    head_remove(request, SPAN("request-range"));
    const struct field *field = head_find(request, name);
    if (!field || head_is_method(request, "HEAD"))
        return below;
    /* In an upload, Azure's header says where to write. */
    if (head_is_method(request, "PUT")) {
        head_remove(request, SPAN("range"));
        return below;
    }

    struct range_filter wanted = {.filter = {below, read_part, free_filter},
                                  .request = request,
                                  .name = name,
                                  .compressed = compressed};
    wanted.margin = (longest_match / MARGIN_STEP + 1) * MARGIN_STEP;
    /* RFC 9110 14.2 lets a server answer any range with the whole. */
    bool is_plain = head_count(request, name) == 1 && read_range(&wanted, field->value);
    head_remove(request, name);
    head_remove(request, SPAN("range"));
    if (!is_plain)
        return below;
    widen(&wanted, request, name);
    struct range_filter *self = NEW(struct range_filter);
    *self = wanted;
    return &self->filter;
}
