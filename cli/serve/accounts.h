/* `serve --broker-user` and `--proxy-user`. The supervisor shares the broker's user. */
#pragma once

#include "cli/cmdline/command.h"
#include "sandbox/backends/users/identity.h"

struct serve_accounts {
    struct identity broker, proxy; /* user 0 where the flag was not given */
    char *home;                    /* the broker's */
    int proxy_spawner;             /* the channel to it, or 0 */
};

/* Fills a zeroed struct from the flags. */
MUST_USE bool accounts_find(struct serve_accounts *accounts, const struct arguments *arguments,
                            struct error *err);
/* Changes user and drops all privileges; root with neither flag stays root. Call it early. */
MUST_USE bool accounts_assume(struct serve_accounts *accounts, struct error *err);
void accounts_free(struct serve_accounts *accounts);
