/*
 * P1: `postern` reads no login and no stored secret, so the broker's program searches the user's
 * files for those before they are copied in (broker/secrets/commands/secret_search.c).
 */
#pragma once

#include "cli/run/settings.h"
#include "sandbox/home/import.h"

/* Takes out each file that holds a secret, and logs that. It fails if it cannot search. */
MUST_USE bool import_search(struct imported *imported, const struct run_settings *settings,
                            struct error *err);
