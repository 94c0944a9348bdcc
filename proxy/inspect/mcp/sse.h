/* Server-sent events: a text/event-stream (HTML 9.2.6). Its lines end with CR, LF or both. */
#pragma once

#include "common/buf.h"

/* The progress of the search for an event's end. Zero it first. */
struct sse_scanner {
    size_t scanned;
    bool is_in_line, is_after_cr;
};

/*
 * The length of the first piece of `bytes` that can be passed on by itself, or 0 if more must come.
 * A piece is an event, or a comment or line end between events. The next call starts after it.
 */
size_t sse_scan(struct sse_scanner *scanner, struct span bytes);

/* The event's type, or nothing if it names none. */
struct span sse_event_type(struct span event);
/* Adds the event's data, with LF between its lines. */
void sse_add_data(struct buf *out, struct span event);
/* Adds a `message` event that holds this JSON text. */
void sse_add_message(struct buf *out, struct span json);
/* Adds the event with other data. */
void sse_add_changed(struct buf *out, struct span event, struct span data);
