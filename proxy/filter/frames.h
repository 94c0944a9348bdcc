/*
 * The headers of the framings that a body can have. The scrubber, the scanner and the signer all
 * read them here, so they cannot disagree on where a frame ends.
 */
#pragma once

#include "common/buf.h"

/* Each parser moves its cursor past the header only if it returns FRAME_OK. */
enum frame_status {
    FRAME_INCOMPLETE,
    FRAME_OK,
    FRAME_MALFORMED,
};

/* RFC 6455 5.2. */
#define WEBSOCKET_CONTINUATION 0
#define WEBSOCKET_BINARY 2
#define WEBSOCKET_CONTROL 0x08 /* the bit that every control frame's opcode has */

struct websocket_header {
    uint8_t opcode;
    bool is_final, is_masked;
    uint8_t mask[4]; /* zeros if the frame is not masked */
    uint64_t length;
};

/* Malformed means a reserved bit, which an extension would set, or an overlong control frame. */
enum frame_status websocket_take_header(struct span *cursor, struct websocket_header *header);
/* Adds a frame as a server sends it, without a mask. */
void websocket_add_frame(struct buf *out, uint8_t opcode, bool is_final, struct span payload);

/* gRPC, gRPC-Web and Connect streams put each message in an envelope: flags, and a length. */
#define ENVELOPE_HEADER_SIZE 5
#define ENVELOPE_COMPRESSED 0x01

struct envelope_header {
    uint8_t flags;
    uint32_t length;
};

enum frame_status envelope_take_header(struct span *cursor, struct envelope_header *header);
void envelope_write_header(char out[ENVELOPE_HEADER_SIZE], struct envelope_header header);

/*
 * The line before each chunk of an aws-chunked body: a size in hex, and then `extension`, which is
 * the rest of the line with its line end.
 */
#define AWS_CHUNK_LINE_MAX 256

enum frame_status aws_chunk_take_header(struct span *cursor, uint64_t *size,
                                        struct span *extension);
