/* Runs a message through a stack of filters, in pieces. */
#pragma once

#include "proxy/filter/filter.h"
#include "tests/fuzz/fuzz.h"

struct pipe {
    struct filter bottom;
    struct cutter cutter;
    struct head *head; /* what goes in, and after pipe_run what came out, if one did */
    struct span rest, piece;
    bool has_begun;

    struct buf body;
    const char *why; /* NULL if the message ended well */
};

/* Takes `head`. */
void pipe_init(struct pipe *pipe, struct head *head, struct span body, struct cutter cutter);
/* Reads `top`, which stands on the pipe's bottom, to its end, and frees it. */
void pipe_run(struct pipe *pipe, struct filter *top);
void pipe_free(struct pipe *pipe);
#define AUTO_PIPE AUTO(pipe_free)

/* A head with a body, and a field for each line "NAME:VALUE" of `lines`. */
struct head *pipe_head(unsigned status, struct span lines);
