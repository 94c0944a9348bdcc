#include "proxy/inspect/body_preview.h"

#include "proxy/filter/hold.h"
#include "proxy/io/broker_rpc.h"

struct preview_filter {
    struct filter filter;
    struct hold hold;
    uint64_t id;
    struct span query;
    size_t shown;
    bool is_upgrade, has_begun, is_final;
};

static struct preview_filter *of_filter(struct filter *filter)
{
    return CONTAINER_OF(filter, struct preview_filter, filter);
}

struct part filter_preview_fill(struct filter *filter)
{
    struct preview_filter *self = of_filter(filter);
    struct part part = PART_AGAIN;
    if (self->is_final)
        return PART_WAIT;

    while (part.kind == PART_DATA && !self->is_final)
        self->is_final = hold_fill(&self->hold, filter->below, MESSAGE_PREVIEW_MAX, &part);
    struct span start = span_head(buf_span(&self->hold.body), MESSAGE_PREVIEW_MAX);
    if (!self->has_begun || self->is_final || start.len > self->shown)
        rpc_send(&(struct message){
            .type = MESSAGE_PREVIEW,
            .preview = {self->id, start, self->is_final, hold_is_whole(&self->hold), self->query,
                        self->is_upgrade},
        });
    self->has_begun = true;
    self->shown = start.len;
    return part;
}

static struct part read_part(struct filter *filter)
{
    return hold_release(&of_filter(filter)->hold, filter->below);
}

static void free_filter(struct filter *filter)
{
    hold_free(&of_filter(filter)->hold);
    mem_free(of_filter(filter));
}

struct filter *filter_preview(struct filter *below, uint64_t id, struct span query, bool is_upgrade)
{
    struct preview_filter *self = NEW(struct preview_filter);
    self->filter = (struct filter){below, read_part, free_filter};
    self->id = id;
    self->query = query;
    self->is_upgrade = is_upgrade;
    return &self->filter;
}
