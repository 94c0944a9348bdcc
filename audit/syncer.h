/*
 * A thread that waits for the disk so that the broker's loop never does. It writes each seal only
 * once the log is synced, so that not even a power cut leaves a seal that is ahead of its log.
 */
#pragma once

#include "common/error.h"
#include "common/span.h"

struct syncer;

/* The names in `state`, and in its directories of logs and seals, are synced with each new file. */
MUST_USE struct syncer *syncer_start(const char *state, struct error *err);
/*
 * Has the log's file number `file` synced, and then `seal` written. It replaces a waiting request
 * for the same file. It duplicates the descriptors, and returns false if there are none to spare.
 */
bool syncer_request(struct syncer *syncer, uint64_t file, int log_fd, int seal_fd,
                    struct span seal);
/* The errno of a request that has failed since the last call, or 0. */
int syncer_take_failure(struct syncer *syncer);
/* Finishes all requests and frees. Returns as syncer_take_failure does. Takes NULL. */
int syncer_stop(struct syncer *syncer);
