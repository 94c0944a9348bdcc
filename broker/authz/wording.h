/* How a request is put to those who decide on it: the operator, and OPA. */
#pragma once

#include <jansson.h>

#include "broker/authz/inflight.h"

/*
 * A new string of any bytes. Tokens are masked. Line breaks and tabs stay; other controls,
 * invisible characters and bytes that are not UTF-8 become \xNN.
 */
json_t *wording_json(struct span text);

/* A new list of the names of the credentials that it would carry. */
json_t *wording_credentials(const struct inflight *inflight);

/* Whether wording_json has nothing to escape in it. */
bool wording_is_text(struct span text);
