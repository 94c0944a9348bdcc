/* A plain reading of a server's WebSocket frames (RFC 6455 5.2), to check the proxy's against. */
#pragma once

#include "tests/fuzz/fuzz.h"

/* Each holds, for every message of its kind, the opcode, the payload and, if it ended, a NUL. */
struct frames {
    struct buf data, control;
    bool is_malformed;   /* what came before the fault has been read */
    bool ends_in_header; /* so a reader may still wait before it refuses the frame */
};

/* Fills a zeroed struct. The last frame may be cut short. */
void frames_read(struct frames *frames, struct span bytes);
void frames_free(struct frames *frames);
#define AUTO_FRAMES AUTO(frames_free)
