/*
 * For `postern check`: finds what a start would refuse in the secrets that can be read with no
 * program and no network. It changes nothing. Each finding goes to FINDINGS_FD as E (an error) or W
 * (a warning), a text that holds no secret, and a NUL.
 */
#pragma once

#include "broker/secrets/commands/oneshot.h"
#include "ipc/message.h"

#define FINDINGS_FD (CHANNEL_FD + 1)

once_fn once_check;
