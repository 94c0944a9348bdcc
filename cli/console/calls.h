/* The calls that the console's page can make, once server.c has let them in. */
#pragma once

#include "cli/console/history.h"
#include "common/strlist.h"

/* It lasts as long as the server. */
struct console_context {
    const char *state;
    const char *instance; /* whose supervisor started the server, or NULL */
    const char *program;  /* `postern` */
    struct strlist environment;
    struct console_history *history;
};

struct console_call {
    const struct console_context *context;
    const struct console_route *route;
    char *path;
    json_t *body; /* may be NULL */

    unsigned status;
    json_t *answer; /* NULL for none */
};

struct console_route {
    const char *method, *path;
    void (*run)(struct console_call *call); /* sets the status and the answer */
    bool blocks;                            /* it needs a thread, and must not use the history */
};

/* The route with this path and, if there is one, this method. NULL if no route has the path. */
const struct console_route *console_find_route(const char *method, const char *path);

/* Sets the status and the answer of a call that has failed. */
void console_fail(struct console_call *call, unsigned status, const char *code,
                  const char *message);

/* Whether the supervisor has said, or says within `timeout` ms (-1: ever), that the console ends.
 */
bool console_await_end(int timeout);
