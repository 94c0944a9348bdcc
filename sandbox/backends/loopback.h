/* The loopback device of this process's network. Each needs NET_ADMIN, and sets errno. */
#pragma once

#include "common/address.h"

MUST_USE bool loopback_raise(void);
MUST_USE bool loopback_add(const struct address *address);
