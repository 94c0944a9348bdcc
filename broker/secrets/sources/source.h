/*
 * The sources themselves. Each is one file and one row in sources.c. It only gives an errand the
 * bytes as they are stored, and says how long they hold. Its errors name the place and never its
 * contents. `source` lasts only until it returns.
 */
#pragma once

#include "broker/secrets/sources/sources.h"
#include "common/clock.h"
#include "common/secret_text.h"

/* What a source may fetch before it is tidied. */
#define SOURCE_SIZE_MAX (256 * KIB)

/* For what lies on this machine: it is read again only for a request, and no more often than so. */
#define SOURCE_LOCAL_FRESH 250
#define SOURCE_LOCAL_GRACE (60 * CLOCK_SECOND)

typedef void source_fn(struct sources *sources, const struct source *source, struct errand *errand);
source_fn source_env, source_file, source_dotenv, source_command, source_store, source_vault;

/* Adds an ordinary file of at most `limit` bytes to `out`, and tells the errand how long it holds.
 */
MUST_USE bool source_read_file(const char *path, size_t limit, struct buf *out,
                               struct errand *errand);

/* Lets go of the commands that have been killed. Takes NULL. */
void source_free_commands(struct commands *commands);

/* Whether it has nothing but blanks and line ends. */
bool source_is_empty(struct span raw);

/*
 * Adds the secret that a person meant by `raw`: decoded, without the blanks and line ends around
 * it. Fails unless that is fit for its use, which is not SOURCE_FOR_BYTES.
 */
MUST_USE bool source_tidy(struct buf *out, struct span raw, enum source_use use, struct error *err);

/*
 * For a place that has no syntax of its own, such as a whole file. Fails for what only a shell or a
 * .env file would have read: quotes around the secret, $NAME, or `export NAME=`.
 */
MUST_USE bool source_check_syntax(struct span value, struct error *err);
