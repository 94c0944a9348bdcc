/* The descriptors that this process has left. The listeners and the pool ration them by session. */
#pragma once

#include "common/base.h"

void descriptors_count_listener(bool is_opened);
/* How many more connections the process can open. */
size_t descriptors_left(void);
