/* Why a request ends early. The first cause that is set stays. A zeroed struct is no failure. */
#pragma once

#include "ipc/message.h"

struct failure {
    enum refusal refusal;
    char *message, *hint; /* `hint` may be NULL */
    char *request_id;     /* once the broker has given one */
    struct {
        unsigned status; /* 0 for the usual answer */
        const char *type;
        struct buf body;
    } answer;
};

void failure_set(struct failure *failure, enum refusal refusal, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Adds the cure to the failure that has just been set. */
void failure_hint(struct failure *failure, const char *format, ...) PRINTF_LIKE(2, 3);
/* Has the client told in its own protocol. `type` is a literal. Gives the body, to be filled. */
struct buf *failure_answer(struct failure *failure, unsigned status, const char *type);
/* The broker's word replaces any other. */
void failure_adopt(struct failure *failure, const struct message_refuse *refuse);
void failure_free(struct failure *failure);
