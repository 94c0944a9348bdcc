/*
 * The text that stands in for a hidden dotenv file or .npmrc. It is written afresh from the parts
 * that are known to be harmless, so a line that is not understood is left out, never copied (P1).
 */
#pragma once

#include "common/buf.h"
#include "common/table.h"

#define MASK_HIDDEN "postern-hidden"

/* The values of both are borrowed strings. A zeroed struct has none. */
struct mask_placeholders {
    struct table by_secret;
    struct table by_name; /* of a variable, for secrets that are not there to compare with */
};

/*
 * Each adds the stand-in for `text`, and says whether anything that it left out could be a secret.
 */
bool mask_dotenv(struct buf *out, struct span text, const struct mask_placeholders *placeholders);
bool mask_npmrc(struct buf *out, struct span text, const struct mask_placeholders *placeholders);
