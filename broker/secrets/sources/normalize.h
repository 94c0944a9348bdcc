/*
 * Turns a secret as editors and shells save it into the value that was meant, and finds the
 * mistakes that they leave in it, which would only draw a 401. No error repeats any of the secret.
 */
#pragma once

#include "broker/secrets/async/source_reader.h"

/* Adds `raw` as UTF-8, without the blanks and line ends around it, if its form suits `use`. */
MUST_USE bool normalize_text(struct buf *out, struct span raw, enum source_use use,
                             struct error *err);

/*
 * The same, but it also fails for a secret that seems mistyped. If `is_verbatim`, that includes
 * syntax that only a shell or a .env file would have read: quotes, $NAME or `export NAME=`.
 */
MUST_USE bool normalize_secret(struct buf *out, struct span raw, enum source_use use,
                               bool is_verbatim, struct error *err);

/* Whether `raw` has nothing but blanks and line ends. */
bool normalize_is_blank(struct span raw);
