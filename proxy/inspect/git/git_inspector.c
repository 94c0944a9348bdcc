/* Holds a push until the broker has allowed each of its commands. Its pack is not held. */
#include "proxy/filter/hold.h"
#include "proxy/inspect/checks.h"
#include "proxy/inspect/git/push.h"

#define COMMANDS_MAX (4 * MIB)

struct git_push {
    struct filter filter;
    struct inspection *inspection;
    enum {
        READING,
        ASKING,
        PASSING,
        DRAINING /* git reads no answer until it has sent its whole pack */
    } phase;
    struct hold hold;
    size_t scanned;
    struct push push;
    struct inquiry inquiry;
    struct buf report;
};

static struct part too_large(void)
{
    return part_error(REFUSAL_BODY_TOO_LARGE,
                      "a push may change at most 10000 refs, in 4 MiB of commands; push fewer");
}

static struct part ask(struct git_push *self)
{
    struct span rest = buf_span(&self->hold.body);
    struct push *push = &self->push;
    const char *why = rest.len ? push_read(push, &rest) : NULL;

    if (why)
        return part_error(REFUSAL_BAD_REQUEST, why);
    if (push->count == 0 && rest.len)
        return part_error(REFUSAL_BAD_REQUEST, "the push has data, but no command");
    if (!inquiry_send(&self->inquiry, self->inspection, INSPECTOR_GIT, push->updates, push->count))
        return too_large();
    self->phase = ASKING;
    return (struct part){.kind = PART_DATA};
}

/* Before a large push git sends a lone flush, so a byte past it, or the end, must be seen. */
static struct part read_commands(struct git_push *self)
{
    struct span body = buf_span(&self->hold.body);
    bool has_commands = push_has_commands(body, &self->scanned);
    struct part part = {.kind = PART_DATA};

    if (self->scanned > COMMANDS_MAX)
        return too_large();
    if (hold_is_whole(&self->hold) || (has_commands && body.len > self->scanned + strlen("0000")))
        return ask(self);
    hold_fill(&self->hold, self->filter.below, body.len, &part);
    return part;
}

static struct part drain(struct git_push *self)
{
    struct part part = hold_release(&self->hold, self->filter.below);
    head_free(part.head);
    if (part.kind == PART_HEAD || part.kind == PART_DATA)
        return (struct part){.kind = PART_DATA};
    if (part.kind != PART_END)
        return part;

    part = inspection_refuse(self->inspection, inquiry_refusal(&self->inquiry));
    if (self->push.wants_report)
        buf_add(
            failure_answer(self->inspection->failure, 200, "application/x-git-receive-pack-result"),
            buf_span(&self->report));
    return part;
}

static struct part read_part(struct filter *filter)
{
    struct git_push *self = CONTAINER_OF(filter, struct git_push, filter);
    if (self->phase == READING)
        return read_commands(self);
    if (inquiry_is_waiting(&self->inquiry))
        return (struct part){.kind = PART_NONE};
    if (self->phase == ASKING) {
        self->phase = inquiry_refusal(&self->inquiry) ? DRAINING : PASSING;
        if (self->phase == DRAINING)
            push_add_report(&self->report, &self->push, self->inquiry.results);
    }
    return self->phase == DRAINING ? drain(self) : hold_release(&self->hold, filter->below);
}

static void free_filter(struct filter *filter)
{
    struct git_push *self = CONTAINER_OF(filter, struct git_push, filter);
    hold_free(&self->hold);
    mem_free(self->push.updates);
    inquiry_free(&self->inquiry);
    buf_free(&self->report);
    mem_free(self);
}

struct filter *filter_git_push(struct filter *below, struct inspection *inspection,
                               struct span terms)
{
    (void)terms;
    struct git_push *self = NEW(struct git_push);
    self->filter = (struct filter){filter_readable(below, inspection), read_part, free_filter};
    self->inspection = inspection;
    return &self->filter;
}
