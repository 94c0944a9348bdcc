/* A secret from standard input. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

/* Adds all of the input; from a terminal, a line or a pasted text, which is not echoed. */
MUST_USE bool prompt_read(const char *name, size_t limit, struct buf *out, struct error *err);
