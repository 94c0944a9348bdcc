/*
 * JSON (RFC 8259) read where it lies. A value is a span of the text, so nothing is converted and
 * whatever is passed on keeps its very bytes. All but jtext_check take only text that it has
 * passed.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define JTEXT_DEPTH_MAX 512

/* NULL if this is one value in UTF-8 in which no object repeats a key; or else what is wrong. */
const char *jtext_check(struct span text);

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

/* Adds what a string means. Any other value adds nothing. */
void jtext_add_string(struct buf *out, struct span value);

/* Finds a member, if `object` is one. False if a lax reader could take another key for `name`. */
MUST_USE bool jtext_member(struct span object, const char *name, struct span *value);
