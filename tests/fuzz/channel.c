/*
 * The messages between the processes. A message is taken in one direction at most, and one that is
 * taken encodes to the very same bytes, so no field has two spellings or is left unread.
 *
 * Input: a message, without its length.
 */
#include "ipc/message.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct span input)
{
    /* A channel keeps its scratch from one message to the next too. */
    static struct buf scratch;
    unsigned directions = 0;

    for (enum process from = PROCESS_SUPERVISOR; from <= PROCESS_PROXY; from++) {
        for (enum process to = PROCESS_SUPERVISOR; to <= PROCESS_PROXY; to++) {
            struct message message;
            struct error err;
            if (!message_decode(&message, input, from, to, &scratch, &err))
                continue;
            CHECK(++directions == 1 && from != to && message.fd == -1);
            CHECK(from != PROCESS_PROXY || !message_carries_fd(message.type));
            AUTO_BUF struct buf again = {0};
            message_encode(&again, &message);
            CHECK_SAME(input, buf_span(&again));
            message_release(&message);
        }
    }
}
