/*
 * The one error convention. A function that can fail takes a `struct error *` last, and on failure
 * fills it and returns false (or NULL, or -1 for a descriptor). The text names the thing, the cause
 * and the fix, and never holds a secret. Running out of memory is not an error: see mem.h.
 */
#pragma once

#include "common/base.h"

struct error {
    char text[1024];
};

void error_format(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_format_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_format_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Each is an expression whose value is false: `return FAIL(err, "...");`. */
#define FAIL(...) (error_format(__VA_ARGS__), error_false())
/* Appends ": " and the text of errno, which it leaves as it was. */
#define FAIL_ERRNO(...) (error_format_errno(__VA_ARGS__), error_false())
/* Puts context and ": " before the text that a callee left in the error. */
#define FAIL_WITHIN(...) (error_format_prefix(__VA_ARGS__), error_false())

static inline bool error_false(void)
{
    return false;
}

/* Returns false from a predicate or a parser, which has no error to fill, unless this holds. */
#define REQUIRE(condition) \
    do {                   \
        if (!(condition))  \
            return false;  \
    } while (0)

/* Passes up the failure of a call that fills `err`. It compiles only where there is an `err`. */
#define TRY(call) REQUIRE(((void)sizeof err->text, (call)))
