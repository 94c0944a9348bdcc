/*
 * Turns a secret as editors and shells save it into the value that was meant, and finds the
 * mistakes that they leave in it, which would only draw a 401. No error repeats any of the secret.
 */
#pragma once

#include "broker/secrets/async_op.h"

/* Each includes those before it. */
enum normalize_checks {
    CHECK_FORM,       /* the length, line breaks and control characters suit the use */
    CHECK_CHARACTERS, /* nothing invisible, and no curly quotes around it */
    CHECK_SYNTAX,     /* nothing that only a shell would read: quotes, $NAME or `export NAME=` */
};

/* `raw` as UTF-8, without the blanks and line ends around it; or NULL if it fails the checks. */
MUST_USE struct secret *normalize_secret(const struct secret *raw, enum source_use use,
                                         enum normalize_checks checks, struct error *err);

/* Whether `raw` has nothing but blanks and line ends. */
bool normalize_is_blank(const struct secret *raw);
