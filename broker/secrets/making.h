/*
 * One renewal of a holding's value, from the holding's side: its kind is given copies of the
 * inputs, and what comes back is kept unless the recipe or the grant has changed meanwhile.
 * holding.c says when. A holding has at most one under way, and each ends with holding_advance.
 */
#pragma once

#include "broker/secrets/holding.h"

/* It may have ended when this returns. */
void making_begin(struct cached_secret *holding);
/* The feed has a new text, so a renewal is due unless that is of the same grant. */
void making_follow_input(struct cached_secret *holding, const struct feed *feed);
/* The present value serves no further request, and a renewal is due. */
void making_void_value(struct cached_secret *holding);
/* For a new recipe or source: drops the value and the kind's state, and what is under way is moot.
 */
void making_start_over(struct cached_secret *holding);

/* Whether a value may be made ahead of its time, and leave room for those that fall due. */
bool making_has_spare_room(const struct cached_secret *holding, int64_t now);

/* Whether to stop now would lose something. */
bool making_must_finish(const struct cached_secret *holding);
/* Cancels the one under way, if there is one. It follows making_start_over. */
void making_abandon(struct cached_secret *holding);
