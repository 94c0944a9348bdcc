/* One blocking call to the admin API or the agent's API, limited in time and size. */
#pragma once

#include <jansson.h>

#include "cli/cmdline/command.h"
#include "common/clock.h"

#define CLIENT_TIMEOUT (30 * CLOCK_SECOND)
#define CLIENT_ANSWER_MAX (64 * MIB)

struct client_request {
    const char *method, *path;
    const json_t *body; /* may be NULL */
    /* For a call that goes through the proxy: "user:password", or "". Otherwise NULL. */
    const char *proxy_login;
    int64_t timeout; /* in milliseconds; 0 for CLIENT_TIMEOUT */
};

struct client_answer {
    unsigned status;
    json_t *body; /* NULL unless it is JSON */
};

/* Makes the only call of the connection `fd`, which stays open. Any HTTP status is a success. */
MUST_USE bool client_call(int fd, const struct client_request *request,
                          struct client_answer *answer, struct error *err);
void client_answer_free(struct client_answer *answer);
#define AUTO_ANSWER AUTO(client_answer_free)

/* The exit status that an answer stands for. If it is a refusal, `err` gets its message. */
enum status client_answer_status(const struct client_answer *answer, struct error *err);
