/* The source dotenv:PATH#KEY. sources.c reads the file, and this finds the key in it. */
#pragma once

#include "common/dotenv.h"
#include "common/secret.h"
#include "policy/source.h"

/* The value that a .env file gives to the source's key, or NULL. It sets `*line` to its line. */
MUST_USE struct secret *dotenv_source_find(const struct source *source, const struct secret *file,
                                           unsigned *line, bool *is_mistyped, struct error *err);
