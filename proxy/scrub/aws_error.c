#include "proxy/scrub/aws_error.h"

#include "proxy/filter/hold.h"

#define ELEMENT "<CanonicalRequestBytes>"
/* Several times the largest head that S3 takes, in that form. */
#define ERROR_BODY_MAX MIB

struct aws_error {
    struct filter filter;
    struct hold hold;
    struct scrubbing *scrubbing;
    bool is_checked;
};

static void star_element(struct aws_error *self)
{
    struct span rest = buf_span(&self->hold.body);
    rest = span_skip(rest, span_search(rest, SPAN(ELEMENT)) + strlen(ELEMENT));
    size_t len = span_find(rest, '<');
    if (len)
        memset(buf_bytes(&self->hold.body) + buf_len(&self->hold.body) - rest.len, '*', len);
    self->scrubbing->redactions += len > 0;
    self->scrubbing->has_changed_body |= len > 0;
}

static struct part read_part(struct filter *filter)
{
    struct aws_error *self = CONTAINER_OF(filter, struct aws_error, filter);
    struct part part;

    if (!self->is_checked) {
        bool is_filled = hold_fill(&self->hold, filter->below, ERROR_BODY_MAX, &part);
        const struct head *head = self->hold.head.head;
        /* Only an error response is held. */
        if (!head || (!is_filled && head->status >= 400))
            return part;
        star_element(self);
        self->is_checked = true;
    }
    return hold_release(&self->hold, filter->below);
}

static void free_filter(struct filter *filter)
{
    struct aws_error *self = CONTAINER_OF(filter, struct aws_error, filter);
    hold_free(&self->hold);
    mem_free(self);
}

struct filter *filter_aws_error(struct filter *below, struct scrubbing *scrubbing)
{
    struct aws_error *self = NEW(struct aws_error);
    self->filter = (struct filter){below, read_part, free_filter};
    self->scrubbing = scrubbing;
    return &self->filter;
}
