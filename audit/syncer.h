/*
 * A thread that waits for the disk so that the broker's loop never does. It writes each seal only
 * once the log is synced, so that not even a power cut leaves a seal that is ahead of its log.
 */
#pragma once

#include "common/error.h"
#include "common/span.h"

struct syncer;

struct sync_order {
    uint64_t file; /* a later order for the same file replaces one that still waits */
    int log_fd, seal_fd;
    struct span seal;
};

/* The names in `state`, and in its directories of logs and seals, are synced with each new file. */
MUST_USE struct syncer *syncer_start(const char *state, struct error *err);
/* Copies the order, with its descriptors. False if the process has none to spare. */
bool syncer_order(struct syncer *syncer, const struct sync_order *order);
/* The errno of an order that has failed since the last call, or 0. */
int syncer_take_failure(struct syncer *syncer);
/* Finishes all orders and frees. Returns as syncer_take_failure does. Takes NULL. */
int syncer_stop(struct syncer *syncer);
