/* The descriptors that this process has left, which doors and the pool share out to sessions. */
#pragma once

#include "common/base.h"

void descriptors_note_door(bool is_opened);
/* How many more it may open, less a few that it keeps for its own needs. */
size_t descriptors_left(void);
