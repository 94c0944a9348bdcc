/*
 * The keys that a store's entries are sealed with, as far as this process knows them: the present
 * one, and the next while a new file is being written. Each goes with its header (lock.h).
 */
#pragma once

#include "broker/secrets/store/lock.h"

/* A zeroed struct knows none. Times are on the steady clock. */
struct data_keys {
    struct {
        struct seal_key present, next;
        struct lock_memo memo;
    } * secret;                     /* in secret memory; NULL until data_keys_prepare */
    struct buf header, next_header; /* each is empty while its key is not known */
    struct buf opening;             /* the header that lock_open was last given */

    /* What the source of the user's key said: on the last opening, and on the last making. */
    int64_t fresh_until, valid_until, grace;
    int64_t made_until;
};

/* Comes before any other use. A second call does nothing. */
MUST_USE bool data_keys_prepare(struct data_keys *keys, struct error *err);
void data_keys_free(struct data_keys *keys);

/* Whether the present key is the one of this header, which is not empty. */
bool data_keys_fit(const struct data_keys *keys, struct span header);

/* Takes the outcome of lock_open. A refusal voids the present key; a passing failure does not. */
void data_keys_take_opened(struct data_keys *keys, struct errand *opened);
/* Takes what lock_make has given as the next key. */
void data_keys_take_made(struct data_keys *keys, struct errand *made);
void data_keys_drop_next(struct data_keys *keys);
