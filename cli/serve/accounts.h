/* `serve --broker-user` and `--proxy-user`. The supervisor shares the broker's user. */
#pragma once

#include "cli/cmdline/command.h"
#include "sandbox/backends/users/identity.h"

struct accounts {
    struct identity broker, proxy; /* user 0 where the flag was not given */
    char *home;                    /* the broker's */
    int keeper; /* starts proxies (sandbox/backends/users/proxy_spawner.h), or 0 */
};

/* Fills a zeroed struct from the flags. */
MUST_USE bool accounts_find(struct accounts *accounts, const struct arguments *arguments,
                            struct error *err);
/* A flag leaves no privilege. With neither, only root can still change user. Call it early. */
MUST_USE bool accounts_assume(struct accounts *accounts, struct error *err);
void accounts_free(struct accounts *accounts);
