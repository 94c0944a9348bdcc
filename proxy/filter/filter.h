/*
 * A check or change on one direction of an exchange. Filters form a stack: each reads parts from
 * the one below and gives its own, so it can change heads, hold or rewrite data, and turn the rest
 * of a message into an error. One that has used input and has nothing to give yet gives empty data.
 *
 * A request's head stays with its exchange, so its PART_HEAD has no `head`: it only says that the
 * head may now go. Until a filter passes that on, nothing is dialled.
 */
#pragma once

#include "ipc/message.h"
#include "proxy/codec/stream.h"
#include "proxy/scrub/scrub_set.h"

struct filter {
    struct filter *below;
    struct part (*read)(struct filter *);
    void (*free)(struct filter *); /* NULL for the bottom, which its owner holds */
    uint64_t session; /* only in the bottom: whose share of memory the stack draws on */
};

static inline struct part filter_read(struct filter *filter)
{
    return filter->read(filter);
}

/* Gives an error in place of a part that has been read. */
static inline struct part filter_reject(struct part part, enum refusal refusal, const char *why)
{
    head_free(part.head);
    return part_error(refusal, why);
}

/* Frees a stack from its top. Takes NULL. */
static inline void filter_free(struct filter *top)
{
    while (top && top->free) {
        struct filter *below = top->below;
        top->free(top);
        top = below;
    }
}

/* What the filters that scrub one response share. */
struct scrubbing {
    struct sender sender;
    uint64_t redactions;
    bool has_changed_body;
};

/* Undoes gzip and deflate for good, for filters that edit a body. Other encodings are errors. */
struct filter *filter_inflate(struct filter *below);
/* The same for a request, whose head it changes at once. */
struct filter *filter_inflate_request(struct filter *below, struct head *request);

/* Marks where each gRPC message ends, and inflates those that are compressed. */
struct filter *filter_grpc(struct filter *below);

/* Marks where each event of an AWS event stream ends. */
struct filter *filter_aws_events(struct filter *below);

/* Checks a 101 against `request`. With `scrubbing`, it then scrubs the messages in the frames. */
struct filter *filter_websocket(struct filter *below, const struct head *request,
                                struct scrubbing *scrubbing);

/* Lets no TLS hello start an opaque tunnel unless it names `host`. */
struct filter *filter_tunnel(struct filter *below, const struct host *host);

/* Keeps a company proxy's demand for a password from the agent, who would take it for ours. */
struct filter *filter_via(struct filter *below);

/* Signs a request again with AWS Signature Version 4, its body's chunks too. */
struct filter *filter_sign(struct filter *below, struct head *request, const struct auth *signing);

/* Stars the one place where an error of AWS quotes a session token in a form of its own. */
struct filter *filter_aws_error(struct filter *below, struct scrubbing *scrubbing);

/*
 * Shows the broker the start of a request's body, for an operator to see. filter_preview_fill reads
 * what has come, before the lease; it gives PART_ERROR if the body is bad.
 */
struct filter *filter_preview(struct filter *below, uint64_t id, struct span query,
                              bool is_upgrade);
struct part filter_preview_fill(struct filter *filter);

/* Turns secrets in heads, data and trailers into stars; or in a field's URL, into `tokens`. */
struct filter *filter_scrub(struct filter *below, struct scrubbing *scrubbing,
                            const struct url_token *tokens, size_t token_count);
