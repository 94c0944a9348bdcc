/* The characters of a secret, as editors save them. No error repeats any of the secret. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

/* Adds text as UTF-8 with no byte order mark. */
MUST_USE bool secret_text_decode(struct buf *out, struct span raw, struct error *err);

/* These take a tidied secret. This fails for invisible characters, and for curly quotes around it.
 */
MUST_USE bool secret_text_check(struct span value, struct error *err);
/* The same for text that is meant as it stands: it may have curly quotes, and anything inside. */
MUST_USE bool secret_text_check_literal(struct span value, struct error *err);

bool variable_is_upper_char(char c);
/* Takes a variable's name in upper case, if one starts here. */
struct span variable_take_upper(struct span *cursor);
