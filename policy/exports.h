/* The variables and the files under its home that a session gets from the policy. */
#pragma once

#include "common/buf.h"
#include "common/error.h"
#include "common/table.h"

#define EXPORT_TOKEN "{token}"
/* The end of the placeholder, by which some clients remember a key. */
#define EXPORT_TOKEN_END "{token_end}"
#define EXPORT_END_LENGTH 20
#define EXPORTS_SIZE_MAX (256 * KIB)

enum export_kind {
    EXPORT_VARIABLE,
    EXPORT_FILE,
};

struct export
{
    enum export_kind kind;
    char *name; /* a variable's, or a path with no empty, "." or ".." segment */
    char *text;
    /* Its placeholder replaces EXPORT_TOKEN in the text. NULL if the text is plain. */
    const struct credential *credential;
};

/* A zeroed struct is an empty list. Several entries for one file are its parts, in order. */
struct exports {
    struct export *items;
    size_t count, size;
    struct table variables; /* by name, a shallow copy of each */
};

/* Adds a copy. Fails if a variable would have two values, or a path be a file and a directory. */
MUST_USE bool exports_add(struct exports *exports, const struct export *export, struct error *err);
size_t exports_count(const struct exports *exports, enum export_kind kind);
void exports_free(struct exports *exports);

/* Adds `text` with `value` in place of each `mark`. */
void export_fill(struct buf *out, struct span text, struct span mark, struct span value);
