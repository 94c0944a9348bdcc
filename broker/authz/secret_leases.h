/* Which values of a credential open exchanges may be carrying. */
#pragma once

#include "broker/secrets/holding.h"

/* Its `times` are for mem_free. */
struct held_leases leases_of(const struct cached_secret *holding);
