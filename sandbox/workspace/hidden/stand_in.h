/*
 * P1: writes the text that stands in for a hidden dotenv file or .npmrc. The text is built from the
 * parts that are known to be harmless, so a line that is not understood is left out, never copied.
 */
#pragma once

#include "common/buf.h"
#include "common/table.h"
#include "sandbox/files/file_names.h"

/* The values of both are borrowed strings. A zeroed struct has none. */
struct stand_in_placeholders {
    struct table by_secret;
    struct table by_name; /* by variable name, for secrets that only the broker can read */
};

/* Each adds the stand-in for `text`, and returns whether it left out a possible secret. */
bool stand_in_for_dotenv(struct buf *out, struct span text,
                         const struct stand_in_placeholders *placeholders);
bool stand_in_for_npmrc(struct buf *out, struct span text,
                        const struct stand_in_placeholders *placeholders);

/* The same for the file at `real`. Any other kind of file, or an unreadable one, has no text. */
bool stand_in_for_file(struct buf *out, const char *real, enum name_kind kind,
                       const struct stand_in_placeholders *placeholders);
