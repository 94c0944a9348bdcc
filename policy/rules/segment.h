/* Splits a path into segments, and a segment into characters, as one kind of server would. */
#pragma once

#include "common/span.h"

/* A reading is one way to split and compare a path: any combination of these bits. */
enum reading {
    READ_ESCAPED_SLASH = 1 << 0, /* %2F divides segments */
    READ_BACKSLASH = 1 << 1,     /* so do \ and %5C */
    READ_EARLY_PARAMS = 1 << 2,  /* before decoding, all from ';' to the next '/' is dropped */
    READ_LATE_PARAMS = 1 << 3,   /* after decoding, all from ';' to the segment's end is dropped */
    READ_NO_EMPTY = 1 << 4,      /* doubled and trailing slashes mean nothing */
    READ_LOOSELY = 1 << 5,       /* letter case and escapes mean nothing */
};

/* The readings in which more than a slash may end a segment. */
#define READ_OTHER_DIVIDERS \
    (READ_ESCAPED_SLASH | READ_BACKSLASH | READ_EARLY_PARAMS | READ_LATE_PARAMS)

/* The readings up to READ_NO_EMPTY that may change how this path is split. */
unsigned segment_ambiguities(struct span path);

/* Takes the next segment of a path, which starts at a divider. False when there is none. */
bool segment_take(struct span *path, unsigned reading, struct span *segment);

/* Marks the escape of a reserved character, which a server may tell from the character itself. */
#define SEGMENT_ESCAPED 0x100

/* For segment_take_char, at a '%'. */
int segment_take_escape(struct span *segment, unsigned reading);

/* Takes one character of a segment that is not empty. Spellings that mean the same are equal. */
static inline int segment_take_char(struct span *segment, unsigned reading)
{
    char c = segment->ptr[0];
    if (c == '%')
        return segment_take_escape(segment, reading);
    span_take(segment, 1);
    return (unsigned char)(reading & READ_LOOSELY ? ascii_lower(c) : c);
}
