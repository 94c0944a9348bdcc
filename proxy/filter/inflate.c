#include "proxy/filter/inflate.h"

#include "proxy/filter/inflater.h"

struct inflate_filter {
    struct filter filter;
    struct inflater inflater;
    struct buf out;
    enum refusal blame; /* names the side that sent a bad body */
    bool has_unknown_coding;
};

static bool read_head(struct inflate_filter *self, struct head *head)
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

static struct part next_piece(struct inflate_filter *self)
{
    buf_truncate(&self->out, 0);
    if (!inflater_step(&self->inflater, &self->out))
        return part_error(self->blame, "the compressed body is damaged");
    return part_data(buf_span(&self->out));
}

static struct part read_part(struct filter *filter)
{
    struct inflate_filter *self = CONTAINER_OF(filter, struct inflate_filter, filter);
    if (inflater_has_work(&self->inflater))
        return next_piece(self);

    struct part part = filter_read(filter->below);
    if (part.kind == PART_HEAD && part.head)
        self->has_unknown_coding = !read_head(self, part.head);
    if (self->has_unknown_coding)
        return filter_reject(part, self->blame,
                             "the body is compressed in a way that cannot be checked; only gzip "
                             "and deflate can");
    /* P8: the positions of a range count compressed bytes, so it cannot be sent on inflated. */
    if (part.kind == PART_HEAD && part.head && part.head->status == 206 && self->inflater.coding)
        return filter_reject(part, self->blame,
                             "a range of a compressed body cannot be checked for MCP messages; "
                             "ask without Range");
    if (part.kind == PART_END && self->inflater.is_in_member)
        return filter_reject(part, self->blame, "the compressed body is cut short");
    if (part.kind != PART_DATA || part.data.len == 0 || self->inflater.coding == CODING_NONE)
        return part;
    buf_add(&self->inflater.in, part.data);
    return next_piece(self);
}

static void free_filter(struct filter *filter)
{
    struct inflate_filter *self = CONTAINER_OF(filter, struct inflate_filter, filter);
    inflater_free(&self->inflater);
    buf_free(&self->out);
    mem_free(self);
}

struct filter *filter_inflate_response(struct filter *below)
{
    struct inflate_filter *self = NEW(struct inflate_filter);
    self->filter = (struct filter){below, read_part, free_filter};
    self->blame = REFUSAL_UPSTREAM_FAILED;
    return &self->filter;
}

struct filter *filter_inflate_request(struct filter *below, struct head *request)
{
    struct inflate_filter *self =
        CONTAINER_OF(filter_inflate_response(below), struct inflate_filter, filter);
    self->blame = REFUSAL_BAD_REQUEST;
    self->has_unknown_coding = !read_head(self, request);
    return &self->filter;
}
