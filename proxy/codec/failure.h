/*
 * Why a request ends early, and what its client is told. The first cause that is set stays. A
 * zeroed struct is no failure. The texts are on the heap, because every exchange has one of these.
 */
#pragma once

#include "ipc/message.h"

struct failure {
    enum refusal refusal;
    char *message, *hint; /* `hint` may be NULL */
    char *request_id;     /* once the broker has given one */
    struct {
        unsigned status; /* 0 for the default response */
        const char *type;
        struct buf body;
    } answer;
};

void failure_set(struct failure *failure, enum refusal refusal, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* failure_set, as an expression whose value is false. */
#define REFUSE(...) (failure_set(__VA_ARGS__), error_false())
/* Adds the fix to the failure that has just been set. */
void failure_hint(struct failure *failure, const char *format, ...) PRINTF_LIKE(2, 3);
/* Replaces the default response. `type` is a literal. Returns the body, for the caller to fill. */
struct buf *failure_answer(struct failure *failure, unsigned status, const char *type);
/* Replaces the failure with the broker's refusal. */
void failure_adopt(struct failure *failure, const struct message_refuse *refuse);
void failure_free(struct failure *failure);
