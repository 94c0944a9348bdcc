/* The one check on an opaque tunnel's bytes. */
#pragma once

#include "common/host.h"
#include "proxy/filter/filter.h"

/* A request filter that lets no TLS hello start the tunnel unless it names `host`. */
struct filter *tunnel_filter(struct filter *below, const struct host *host);
