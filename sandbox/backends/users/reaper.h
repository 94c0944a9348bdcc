/*
 * A container's first process inherits every orphan, and the launcher reaps only its own children.
 * So as process 1 it splits: the parent wipes its environment, becomes the broker's user, reaps,
 * passes signals on, and exits as the child does.
 */
#pragma once

#include "common/error.h"

/* Returns in the child, or at once in any other process. Call it before secret memory is used. */
MUST_USE bool reaper_split(struct error *err);
