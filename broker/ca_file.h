/* Keeps the CA of `serve` over restarts, in a file that only its owner can read. */
#pragma once

#include "certs/ca.h"

/* The CA that is kept in `directory`, or a new one if there is none yet; or NULL. */
MUST_USE struct ca *authority_open(const char *directory, struct error *err);
