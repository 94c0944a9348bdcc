/*
 * For `postern check`: finds what a start would refuse in the secrets that can be read with no
 * program and no network. It changes nothing. Each finding goes to FINDINGS_FD as E (an error) or W
 * (a warning), a text that holds no secret, and a NUL.
 */
#pragma once

#include "broker/secrets/commands/oneshot.h"
#include "ipc/message.h"

#define FINDINGS_FD (CHANNEL_FD + 1)

/* Loads the policy that `postern` has loaded, from the terms that it has left in CHANNEL_FD. */
MUST_USE struct policy *once_check_load(const char *config, struct error *err);

once_fn once_check;
