/*
 * JSON (RFC 8259), read in place. A value is a span of the text, so nothing is converted, and a
 * value that is passed on keeps its exact bytes, which jansson cannot do. Call jtext_check first:
 * the other functions take only text that has passed it.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define JTEXT_DEPTH_MAX 512

/* Fails unless the text is one value, in UTF-8, in which no object repeats a key. */
MUST_USE bool jtext_check(struct span text, struct error *err);

/* A value's first character tells its type. An absent value is empty. */
static inline bool jtext_is(struct span value, char first)
{
    return value.len && value.ptr[0] == first;
}

/* A cursor on the items of an array, or on the keys and values of an object in turn. */
static inline struct span jtext_inside(struct span value)
{
    return span_skip(value, 1);
}

/* Takes the next value. It is empty if there is none. */
struct span jtext_take(struct span *cursor);

/* Adds a string without its quotes and escapes. Any other value adds nothing. */
void jtext_add_string(struct buf *out, struct span value);

/*
 * Finds the member `name`; `*value` is empty if there is none, or if `object` is no object. False
 * if a lax parser could take another key for `name`.
 */
MUST_USE bool jtext_member(struct span object, const char *name, struct span *value);
