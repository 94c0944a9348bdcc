#include "proxy/filter/hold.h"

#include "common/error.h"

#define PIECE_SIZE (32 * KIB)

static void drop_body(struct hold *hold)
{
    buf_free(&hold->body);
    memory_release(&hold->charge);
}

bool hold_fill(struct hold *hold, struct filter *below, size_t enough, struct part *part)
{
    if (hold_is_whole(hold) || buf_len(&hold->body) > enough)
        return true;
    if (buf_len(&hold->body) == 0)
        drop_body(hold);
    *part = filter_read(below);
    if (part->kind == PART_NONE || part->kind == PART_ERROR ||
        (part->kind == PART_HEAD && part->head && head_is_interim(part->head)))
        return false;

    if (part->kind == PART_HEAD)
        hold->head = *part;
    else if (part->kind == PART_END)
        hold->end = *part;
    buf_add(&hold->body, part->data);
    *part = PART_AGAIN;
    REQUIRE(filter_charge(below, &hold->charge, hold->body.dirty, part));
    return hold_is_whole(hold) || buf_len(&hold->body) > enough;
}

struct part hold_release(struct hold *hold, struct filter *below)
{
    struct part part = hold->head;
    if (part.kind == PART_HEAD) {
        hold->head = (struct part){0};
        return part;
    }
    struct span piece = buf_take(&hold->body, PIECE_SIZE);
    if (piece.len)
        return part_data(piece);
    drop_body(hold);
    if (!hold_is_whole(hold))
        return filter_read(below);
    return (struct part){.kind = PART_END, .head = TAKE(hold->end.head)};
}

void hold_free(struct hold *hold)
{
    head_free(hold->head.head);
    head_free(hold->end.head);
    drop_body(hold);
}
