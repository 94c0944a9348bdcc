/*
 * Secrets inside JSON: the responses of Vault and GitHub, requests to Vault, and Google's key file.
 * jansson holds a copy of a secret for as long as a document from here lives, and wipes it then.
 */
#pragma once

#include "common/json.h"
#include "common/secret.h"

/* As json_read. Take secrets out with secret_json_get, and free the document before returning. */
MUST_USE json_t *secret_json_parse(const struct secret *text, struct error *err);
/* The string at `key`, or NULL. */
MUST_USE struct secret *secret_json_get(const json_t *object, const char *key);

struct secret_member {
    const char *name;
    const struct secret *value;
};

/* The text of an object whose members are strings. NULL if a value is not UTF-8. */
MUST_USE struct secret *secret_json_format(const struct secret_member *members, size_t count);
