/* The JSON objects that commands send, made from their flags, and those that they print. */
#pragma once

#include <jansson.h>

#include "cli/cmdline/command.h"

#define AUTO_JSON AUTO(json_decrefp)

/* The string at `key`, or "" if there is none. */
const char *document_text(const json_t *document, const char *key);

/* A new JSON string from any bytes. A byte that is not UTF-8 becomes U+FFFD. */
json_t *document_string(struct span text);

/* Sets nothing if `text` is NULL. Text that is not UTF-8 is an error. */
MUST_USE bool document_set(json_t *document, const char *key, const char *text, struct error *err);

/* Each sets the key that has its flag's name, if the flag was given. */
MUST_USE bool document_set_ttl(json_t *document, const struct arguments *arguments,
                               struct error *err);
MUST_USE bool document_set_scope(json_t *document, const struct arguments *arguments,
                                 struct error *err);

/* Prints one line of ASCII on standard output. */
void document_print(const json_t *document);
