/* The sources file:PATH and dotenv:PATH#KEY. */
#pragma once

#include "broker/secrets/async/source_reader.h"
#include "common/dotenv.h"

/*
 * Gives `op` the bytes of an ordinary file. It is opened by name each time, so links may be
 * swapped, and read on a thread, so a file server that hangs does not stop the loop.
 */
void file_source_read(struct event_base *loop, const char *path, size_t limit,
                      bool waits_for_writer, struct async_op *op);

/* Adds the value that a .env file gives to the source's key, and sets `*line` to its line. */
MUST_USE bool file_source_find_key(const struct source *source, struct span file, struct buf *value,
                                   unsigned *line, bool *is_mistyped, struct error *err);
