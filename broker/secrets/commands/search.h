/*
 * The judge of `postern verify`'s secret layer. It fetches the policy's secrets and looks for them
 * in what the agent's side has read. That comes through a pipe, so nothing flows back.
 *
 * CHANNEL_FD has pieces, each PLACE NUL LENGTH NUL BYTES; an empty place continues the last piece.
 * The argument "decoys" maps more names to values. The next descriptor gets the outcome:
 *
 *     {"secrets": COUNT, "found": [{"name", "place", "decoy"}], "unread": [{"name", "why",
 * "granted"}]}
 */
#pragma once

#include "broker/secrets/commands/oneshot.h"

once_fn once_search;

/*
 * The same for git's history, with the secrets that can be read with no program, prompt or network.
 * If there is any, it first writes 8 bytes to CHANNEL_FD, which change when the secrets do. It then
 * reads the output of `git cat-file --batch` there. A place is an object's name.
 */
once_fn once_search_history;
