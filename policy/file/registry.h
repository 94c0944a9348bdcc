/* The address of a package registry, as the user's own client gives it. */
#pragma once

#include <jansson.h>

#include "common/host.h"

#define REGISTRY_URL "{registry}"
#define REGISTRY_HOST "{registry_host}"
#define REGISTRY_URL_MAX KIB

struct registry {
    char url[REGISTRY_URL_MAX + HOST_LENGTH_MAX]; /* with no user, password, query or fragment */
    size_t origin_length;                         /* of SCHEME://HOST[:PORT] in `url` */
    struct host host;
    bool had_login;
    const json_t *marks; /* borrowed; if it is an object, the client's other settings by name */
};

/* The text may hold a password, so the error repeats none of it. */
MUST_USE bool registry_parse(struct registry *registry, struct span text, struct error *err);

/* Adds the rule that allows reading below the URL, or anywhere on its host and port. */
void registry_add_rule(const struct registry *registry, struct buf *out, bool is_whole_host);
/* Adds `text` with REGISTRY_URL and REGISTRY_HOST filled in. */
void registry_fill(const struct registry *registry, struct buf *out, struct span text);
