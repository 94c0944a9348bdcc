/* Inspectors look for ASCII text, so they can read a body only in a charset that extends ASCII. */
#pragma once

#include "common/span.h"

/* Whether each charset that this Content-Type names is known to be one of those. */
bool charset_is_readable(struct span type);
/* Whether the text starts with the byte-order mark of UTF-16 or UTF-32. */
bool charset_has_wide_mark(struct span text);
