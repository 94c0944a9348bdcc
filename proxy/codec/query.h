/* Reads a query as loosely as any server might, so that nothing in it can hide from a check. */
#pragma once

#include "common/encode.h"
#include "common/error.h"
#include "proxy/codec/head.h"

/* Some servers split a query at ';' too. */
static inline bool query_is_parameter_char(char c)
{
    return c != '&' && c != ';';
}

/* The result lives as long as `head` and `text`. */
static inline struct span query_decode(struct head *head, struct span text)
{
    if (!span_contains(text, '%'))
        return text;
    AUTO_BUF struct buf decoded = {0};
    percent_decode(&decoded, text);
    return head_copy_bytes(head, buf_span(&decoded));
}

struct query_parameter {
    struct span name;  /* decoded */
    struct span value; /* as it was sent */
};

/* Takes one parameter from `rest`, which starts at a '?' or a separator. False at the end. */
static inline bool query_next(struct head *head, struct span *rest, struct query_parameter *next)
{
    REQUIRE(span_take(rest, 1).len);
    next->value = span_take_while(rest, query_is_parameter_char);
    next->name = query_decode(head, span_take_until(&next->value, '='));
    return true;
}
