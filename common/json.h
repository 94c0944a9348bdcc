/* Helpers for jansson. */
#pragma once

#include <jansson.h>

#include "common/buf.h"
#include "common/error.h"

/* One object or list with no repeated key and no NUL, or NULL. The error quotes none of it. */
MUST_USE json_t *json_read(struct span text, struct error *err);
/* Adds the value on one line. */
void json_add_line(struct buf *out, const json_t *value);

/* The string at `key`, or NULL. */
const char *json_text(const json_t *object, const char *key);
/* A new string, with \xNN for controls, invisible characters and bytes that are not UTF-8. */
json_t *json_escaped(struct span text);
/* A new string. A text that is not UTF-8, as a path need not be, is escaped. */
json_t *json_any_text(const char *text);
/* A new string in RFC 3339. */
json_t *json_time(int64_t wall);
