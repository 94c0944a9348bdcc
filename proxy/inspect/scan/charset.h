/* Patterns are ASCII, so a body can be scanned only in a charset where ASCII is itself. */
#pragma once

#include "common/span.h"

/* Whether each charset that this Content-Type names is known to be one of those. */
bool charset_is_readable(struct span type);
/* Whether the text starts with the byte-order mark of UTF-16 or UTF-32. */
bool charset_has_wide_mark(struct span text);
