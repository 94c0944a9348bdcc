/* Reads the certificates that the broker's HTTP client and the proxy trust. */
#pragma once

#include "policy/policy.h"

/* Adds those of `network.trust` to `trust`, and the system's to `roots`. Both are PEM. */
MUST_USE bool http_read_trust(const struct policy *policy, struct buf *trust, struct buf *roots,
                              struct error *err);
