#include "tests/fuzz/pipe.h"

static struct part read_bottom(struct filter *filter)
{
    struct pipe *pipe = CONTAINER_OF(filter, struct pipe, bottom);
    exact_free(&pipe->piece);
    if (!pipe->has_begun) {
        pipe->has_begun = true;
        return (struct part){.kind = PART_HEAD, .head = TAKE(pipe->head)};
    }
    if (pipe->rest.len == 0)
        return (struct part){.kind = PART_END};
    pipe->piece = exact_copy(cutter_take(&pipe->cutter, &pipe->rest));
    return (struct part){.kind = PART_DATA, .data = pipe->piece};
}

void pipe_init(struct pipe *pipe, struct head *head, struct span body, struct cutter cutter)
{
    *pipe = (struct pipe){{.read = read_bottom, .session = 1}, cutter, head, body};
}

void pipe_run(struct pipe *pipe, struct filter *top)
{
    struct part part;
    do {
        part = filter_read(top);
        CHECK(part.kind != PART_NONE);
        if (part.kind == PART_HEAD)
            pipe->head = part.head;
        buf_add(&pipe->body, part.data);
    } while (part.kind != PART_END && part.kind != PART_ERROR);
    pipe->why = part.why;
    filter_free(top);
}

void pipe_free(struct pipe *pipe)
{
    head_free(pipe->head);
    exact_free(&pipe->piece);
    buf_free(&pipe->body);
}

struct head *pipe_head(unsigned status, struct span lines)
{
    struct head *head = head_new_response(status);
    head->has_body = true;
    while (lines.len) {
        struct span value = span_take_until(&lines, '\n');
        struct span name = span_take_until(&value, ':');
        if (name.len && span_all(name, ascii_is_tchar) && span_all(value, head_is_value_char))
            head_add(head, head_copy_bytes(head, name), head_copy_bytes(head, span_trim(value)));
    }
    return head;
}
