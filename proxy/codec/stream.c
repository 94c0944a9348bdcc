#include "proxy/codec/stream.h"

void stream_respond(struct stream *client, struct head *head, struct span body)
{
    head->has_body = body.len > 0;
    head->length = head->status == 204 ? HEAD_NO_LENGTH : (int64_t)body.len;
    stream_write(client, (struct part){.kind = PART_HEAD, .head = head});
    stream_write(client, (struct part){.kind = PART_DATA, .data = body});
    stream_write(client, (struct part){.kind = PART_END});
}

void stream_write_status(struct stream *client, unsigned status)
{
    AUTO(head_free_at) struct head *head = head_new_response(status);
    stream_write(client, (struct part){.kind = PART_HEAD, .head = head});
}

/* RFC 9110 10.1.1. The header is removed, so the upstream sends no second 100. */
void stream_invite_body(struct stream *client, struct head *request)
{
    if (!head_find(request, SPAN("expect")))
        return;
    head_remove(request, SPAN("expect"));
    stream_write_status(client, 100);
}
