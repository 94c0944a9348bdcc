/* Reads a query as loosely as any server might, so that nothing in it can hide from a check. */
#pragma once

#include "common/encode.h"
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
