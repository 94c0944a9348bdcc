/*
 * Finds whether a request to another URL of an MCP server's host could call a tool. Such a host
 * also takes forms, uploads and streams, which must pass unchanged, so the body is read on the
 * side, and as loosely as any server might: in any Content-Type, and in UTF-16 and UTF-32 too.
 */
#pragma once

#include "common/error.h"
#include "proxy/codec/head.h"
#include "proxy/filter/inflater.h"

struct sniff {
    enum sniff_finding {
        SNIFF_NOTHING, /* only white space has come */
        SNIFF_NOT_JSON,
        SNIFF_JSON,
        SNIFF_NAMES_CALL, /* JSON with "method" and later "tools/call", in some spelling */
    } finding;
    bool is_compressed;
    struct buf plain; /* the inflated bytes of a compressed body; the owner may empty it */

    struct inflater inflater;
    enum sniff_finding raw; /* of compressed bytes, as a server that does not inflate sees them */
    unsigned plain_nuls, raw_nuls; /* in a row */
    enum {
        SNIFF_WANTS_OBJECT,
        SNIFF_WANTS_KEY,
        SNIFF_WANTS_NAME
    } wants;
    size_t matched;
    bool is_after_backslash;
    unsigned digits_left, escaped;
};

/* Takes a zeroed struct. This and sniff_step fail if the body cannot be read. */
MUST_USE bool sniff_begin(struct sniff *sniff, const struct head *request, struct error *err);
/* Takes more of the body. Call sniff_step until there is no work. */
void sniff_add(struct sniff *sniff, struct span bytes);
bool sniff_has_work(const struct sniff *sniff);
MUST_USE bool sniff_step(struct sniff *sniff, struct error *err);
void sniff_free(struct sniff *sniff);

/* For a whole body with SNIFF_NAMES_CALL: false if those words are surely only data in it. */
bool sniff_may_call(const struct head *request, struct span body);

#define MCP_SOCKET_REFUSAL "tool calls cannot be checked inside a WebSocket; use MCP over HTTP"

/* Whether a WebSocket's handshake has the subprotocol that MCP's libraries use. */
bool sniff_is_mcp_socket(const struct head *head);
