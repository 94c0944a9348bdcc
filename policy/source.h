/* Where a secret is kept. The policy only says so; the broker reads it. */
#pragma once

#include "common/error.h"
#include "common/strlist.h"

#define SOURCE_STORE_NAME_MAX 200

enum source_kind {
    SOURCE_ENV,
    SOURCE_FILE,
    SOURCE_DOTENV,
    SOURCE_COMMAND,
    SOURCE_STORE,
    SOURCE_VAULT,
    SOURCE_KIND_COUNT,
};

struct source {
    enum source_kind kind;
    /* A variable, an absolute path, a program, an entry or a path in Vault. NULL for no source. */
    char *where;
    char *field; /* what follows '#' in dotenv: and vault: */

    /* A command's. Times are in milliseconds. */
    struct strlist arguments;
    int64_t timeout, cache;
};

/* Such as "env". */
const char *source_scheme(enum source_kind kind);
/* For messages, and so without a command's arguments. For mem_free. */
ALLOCATES char *source_describe(const struct source *source);

bool source_equal(const struct source *a, const struct source *b);
void source_copy(struct source *to, const struct source *from);
/* Leaves it zeroed. */
void source_free(struct source *source);

/* Whether the store can have an entry of this name. The error does not repeat it. */
MUST_USE bool source_check_store_name(struct span name, struct error *err);
