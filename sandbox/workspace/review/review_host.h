/* P7: searches the host after a live run for guarded files that the agent planted or changed. */
#pragma once

#include "sandbox/workspace/review/review_hold.h"

void review_host(struct review *review);
/* Restores the modes of the directories that review_host had to open. */
void review_close_directories(const struct review *review);
