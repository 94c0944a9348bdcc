/*
 * Searches the host's files at the end of a live run for guarded files that the agent has planted
 * or changed, and restores the user's versions (P7).
 */
#pragma once

#include "sandbox/workspace/review/review_hold.h"

void review_host(struct review *review);
/* Gives the directories that review_host had to open their modes back. */
void review_close_directories(const struct review *review);
