/* Places: the headers and query parameters of a request in which a secret may stand. */
#pragma once

#include "common/span.h"

#define PLACE_NAME_MAX 256

enum place_kind {
    PLACE_HEADER,
    PLACE_QUERY,
};

/* Some servers read X_Api_Key as X-Api-Key, and ?KEY= as ?key=. This folds such spellings. */
static inline char place_fold(enum place_kind kind, char c)
{
    return kind == PLACE_HEADER && c == '_' ? '-' : ascii_lower(c);
}

/* Authorization, X-Api-Key, Api-Key, X-Goog-Api-Key or Private-Token. */
bool place_is_default(enum place_kind kind, struct span name);
