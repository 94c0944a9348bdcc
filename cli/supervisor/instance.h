/* An instance's id, its directory in the state directory, and the locks that show it is live. */
#pragma once

#include "common/state.h"

struct instance {
    char id[STATE_ID_LENGTH + 1];
    char *state;
    int lock;
    int serve_lock; /* -1 unless this is the directory's one `serve` */
};

/* Makes the state directory if need be, and clears dead instances out of it. NULL on failure. */
MUST_USE struct instance *instance_open(const char *state, struct error *err);
/* Removes the instance's directory, so that it is no longer live. Takes NULL. */
void instance_end(struct instance *instance);
/* The same, and frees it. */
void instance_close(struct instance **instance);

/* Fails if the state directory has a live `serve`. */
MUST_USE bool instance_claim_serve(struct instance *instance, struct error *err);
/* Whether the state directory has a live `serve`, and if so its id. */
bool instance_find_serve(const char *state, char id[STATE_ID_LENGTH + 1]);
