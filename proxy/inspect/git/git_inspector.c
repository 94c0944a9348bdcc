/* Holds a push until the broker has allowed each of its ref updates. The pack is not held. */
#include "proxy/filter/hold.h"
#include "proxy/inspect/git/push.h"
#include "proxy/inspect/inspector.h"

#define COMMANDS_MAX (4 * MIB)

struct git_filter {
    struct filter filter;
    struct inspection *inspection;
    enum {
        READING,
        WAITING,
        PASSING,
        DRAINING /* git reads no answer until it has sent its whole pack */
    } phase;
    struct hold hold;
    size_t scanned;
    struct git_push push;
    struct inspect_rpc rpc;
    struct buf report;
};

static struct part too_large(void)
{
    return part_error(REFUSAL_BODY_TOO_LARGE,
                      "a push may change at most 10000 refs, in 4 MiB of commands; push fewer");
}

static struct part report_updates(struct git_filter *self)
{
    struct span rest = buf_span(&self->hold.body);
    struct git_push *push = &self->push;
    struct error err;

    if (rest.len && !git_push_read(push, &rest, &err))
        return inspection_refuse(self->inspection, REFUSAL_BAD_REQUEST, span_of(err.text));
    if (push->count == 0 && rest.len)
        return part_error(REFUSAL_BAD_REQUEST, "the push has data, but no command");
    if (!inspect_rpc_send(&self->rpc, self->inspection, INSPECTOR_GIT, push->updates, push->count))
        return too_large();
    self->phase = WAITING;
    return PART_AGAIN;
}

/* Before a large push git sends a lone flush. So wait for the end, or for a byte past the flush. */
static struct part read_commands(struct git_filter *self)
{
    struct span body = buf_span(&self->hold.body);
    bool has_commands = git_push_has_commands(body, &self->scanned);
    struct part part = PART_AGAIN;

    if (self->scanned > COMMANDS_MAX)
        return too_large();
    if (hold_is_whole(&self->hold) || (has_commands && body.len > self->scanned + strlen("0000")))
        return report_updates(self);
    hold_fill(&self->hold, self->filter.below, body.len, &part);
    return part;
}

/* Discards the rest of a refused push, and then answers as a git server would. */
static struct part drain(struct git_filter *self)
{
    struct part part = hold_release(&self->hold, self->filter.below);
    head_free(part.head);
    if (part.kind == PART_HEAD || part.kind == PART_DATA)
        return PART_AGAIN;
    if (part.kind != PART_END)
        return part;

    const struct inspect_result *refused = inspect_rpc_refusal(&self->rpc);
    part = inspection_refuse(self->inspection, refused->refusal, refused->reason);
    if (self->push.wants_report)
        buf_add(
            failure_answer(self->inspection->failure, 200, "application/x-git-receive-pack-result"),
            buf_span(&self->report));
    return part;
}

static struct part read_part(struct filter *filter)
{
    struct git_filter *self = CONTAINER_OF(filter, struct git_filter, filter);
    if (self->phase == READING)
        return read_commands(self);
    if (inspect_rpc_is_waiting(&self->rpc))
        return PART_WAIT;
    if (self->phase == WAITING) {
        self->phase = inspect_rpc_refusal(&self->rpc) ? DRAINING : PASSING;
        if (self->phase == DRAINING)
            git_push_add_report(&self->report, &self->push, self->rpc.results);
    }
    return self->phase == DRAINING ? drain(self) : hold_release(&self->hold, filter->below);
}

static void free_filter(struct filter *filter)
{
    struct git_filter *self = CONTAINER_OF(filter, struct git_filter, filter);
    hold_free(&self->hold);
    mem_free(self->push.updates);
    inspect_rpc_free(&self->rpc);
    buf_free(&self->report);
    mem_free(self);
}

static struct filter *inspect_push(struct filter *below, struct inspection *inspection,
                                   struct span settings)
{
    (void)settings;
    struct git_filter *self = NEW(struct git_filter);
    self->filter =
        (struct filter){inspection_plain_body(inspection, below), read_part, free_filter};
    self->inspection = inspection;
    return &self->filter;
}

const struct inspector git_inspector = {inspect_push};
