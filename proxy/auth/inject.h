/*
 * Finds where a request holds tokens, and puts secrets there when the broker says so. It does not
 * know which names are a credential's places: it lists every value, and the broker chooses.
 */
#pragma once

#include "proxy/exchange/validate.h"

/*
 * Lists the request's claims, which live until the next call here. False if there are more than
 * MESSAGE_CLAIMS_MAX.
 */
MUST_USE bool inject_list_claims(struct request *request, struct auth_slot **slots, size_t *count);

/* Makes the lease's swaps and additions in the request's head. False if one does not fit it. */
MUST_USE bool inject_apply(struct request *request, const struct message_lease *lease);
