#include "proxy/filter/filter.h"
#include "proxy/filter/inflater.h"

struct inflate {
    struct filter filter;
    struct inflater inflater;
    struct buf out;
    enum refusal blame;
    bool is_unknown; /* the coding */
};

static bool read_head(struct inflate *self, struct head *head)
{
    /* These describe the compressed bytes. */
    static const struct span outdated[] = {
        SPAN_INIT("content-encoding"), SPAN_INIT("content-md5"), SPAN_INIT("digest"),
        SPAN_INIT("content-digest"),   SPAN_INIT("repr-digest"),
    };
    if (!head->has_body || head->upgrade.len)
        return true;
    for (size_t i = 0; i < head->field_count; i++) {
        if (span_equal_nocase(head->fields[i].name, SPAN("content-encoding")) &&
            !inflater_choose(&self->inflater, head->fields[i].value))
            return false;
    }
    if (self->inflater.coding == CODING_NONE)
        return true;
    for (size_t i = 0; i < COUNT_OF(outdated); i++)
        head_remove(head, outdated[i]);
    head->length = HEAD_NO_LENGTH;
    return true;
}

static struct part next_piece(struct inflate *self)
{
    buf_truncate(&self->out, 0);
    if (!inflater_step(&self->inflater, &self->out))
        return part_error(self->blame, "the compressed body is damaged");
    return (struct part){.kind = PART_DATA, .data = buf_span(&self->out)};
}

static struct part read_part(struct filter *filter)
{
    struct inflate *self = CONTAINER_OF(filter, struct inflate, filter);
    if (inflater_has_work(&self->inflater))
        return next_piece(self);

    struct part part = filter_read(filter->below);
    if (part.kind == PART_HEAD && part.head)
        self->is_unknown = !read_head(self, part.head);
    if (self->is_unknown)
        return filter_reject(part, self->blame,
                             "the body is compressed in a way that cannot be checked; only gzip "
                             "and deflate can");
    /* P8: its positions count compressed bytes. */
    if (part.kind == PART_HEAD && part.head && part.head->status == 206 && self->inflater.coding)
        return filter_reject(part, self->blame,
                             "a range of a compressed body cannot be checked for MCP messages; "
                             "ask without Range");
    if (part.kind == PART_END && self->inflater.is_inside)
        return filter_reject(part, self->blame, "the compressed body is cut short");
    if (part.kind != PART_DATA || part.data.len == 0 || self->inflater.coding == CODING_NONE)
        return part;
    buf_add(&self->inflater.in, part.data);
    return next_piece(self);
}

static void free_filter(struct filter *filter)
{
    struct inflate *self = CONTAINER_OF(filter, struct inflate, filter);
    inflater_free(&self->inflater);
    buf_free(&self->out);
    mem_free(self);
}

struct filter *filter_inflate(struct filter *below)
{
    struct inflate *self = NEW(struct inflate);
    self->filter = (struct filter){below, read_part, free_filter};
    self->blame = REFUSAL_UPSTREAM_FAILED;
    return &self->filter;
}

struct filter *filter_inflate_request(struct filter *below, struct head *request)
{
    struct inflate *self = CONTAINER_OF(filter_inflate(below), struct inflate, filter);
    self->blame = REFUSAL_BAD_REQUEST;
    self->is_unknown = !read_head(self, request);
    return &self->filter;
}
