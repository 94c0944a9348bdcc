/* The store's header: its data key, wrapped by the user's key, passphrase or transit key. */
#pragma once

#include "broker/secrets/sources/sources.h"
#include "broker/secrets/store/seal.h"

/* What a store remembers between errands, in secret memory, so that scrypt runs only once. */
struct lock_memo {
    struct seal_key asked; /* a digest of the passphrase and the salt */
    struct seal_key derived;
};

struct lock_terms {
    struct sources *sources;
    const struct store_settings *settings; /* needed only until the function returns */
    struct lock_memo *memo;                /* until the errand ends */
};

/* Gives the data key, for as long as the user's key holds. A wrong key is ERRAND_REFUSED. */
void lock_open(const struct lock_terms *terms, struct span header, struct errand *errand);
/* Gives a new data key, followed by a header for it. */
void lock_make(const struct lock_terms *terms, struct errand *errand);
