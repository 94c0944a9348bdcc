/*
 * AWS. The credential's value is its access key id. The secret access key stays in the broker: a
 * lease carries a key derived from it for one day, region and service.
 */
#pragma once

#include "broker/secrets/cache.h"
#include "broker/secrets/types/type.h"

#define AWS_KEY_SIZE 32

extern const struct kind_driver kind_aws;

/* Whether a query parameter is one in which a presigned URL names its key. */
bool aws_is_place(const struct auth_slot *claim);

/* Checks a scope that an agent wrote: DATE/REGION/SERVICE/aws4_request, for a day near `wall`. */
MUST_USE bool aws_check_scope(struct span scope, int64_t wall, struct error *err);

/* The entry of `deny_services` that the scope names, or NULL. */
const char *aws_denied_service(const struct type_config *type_config, struct span scope);

struct signing {
    struct span key, key_id, session_token;
};

/* The result points into `holding` and `key`, which the caller wipes. */
struct signing aws_signing(const struct cached_secret *holding, struct span scope,
                           char key[AWS_KEY_SIZE]);
