/*
 * The syntax of a complete HTTP/1.1 head, trailer block or chunk size line. Each function returns
 * NULL, or a literal that says what is wrong. Spans in the head point into `block`, which the head
 * must own. A request must be well formed; a response is repaired unless its framing is in doubt.
 */
#pragma once

#include "proxy/codec/head.h"

/* Each takes its line from `block`. */
const char *http1_take_request_line(struct head *head, bool *is_version_1_0, struct span *block);
const char *http1_take_status_line(struct head *head, bool *is_version_1_0, struct span *block);

/* Stops early once the head has more than HEAD_FIELDS_MAX fields. */
const char *http1_read_fields(struct head *head, struct span block, bool is_response);

/* `line` has its line ending. Extensions are checked and dropped. */
const char *http1_read_chunk_size(uint64_t *size, struct span line, bool is_response);
