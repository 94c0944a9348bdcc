/* The JSON objects that commands send, made from their flags, and those that they print. */
#pragma once

#include "cli/cmdline/command.h"
#include "common/json.h"

/* The string at `key`, or "" if there is none. */
const char *document_text(const json_t *document, const char *key);

/* A new JSON string from any bytes. A byte that is not UTF-8 becomes U+FFFD. */
json_t *document_string(struct span text);

/* Sets nothing if `text` is NULL. Text that is not UTF-8 is an error. */
MUST_USE bool document_set(json_t *document, const char *key, const char *text, struct error *err);

/* Adds `text` to the list at `key`, which it makes if need be. The text must be UTF-8. */
MUST_USE bool document_append(json_t *document, const char *key, const char *text,
                              struct error *err);

/* Each sets the key that has its flag's name, if the flag was given. */
MUST_USE bool document_set_ttl(json_t *document, const struct arguments *arguments,
                               struct error *err);
MUST_USE bool document_set_scope(json_t *document, const struct arguments *arguments,
                                 struct error *err);

/* Adds any JSON value on one line, in printable ASCII. `flags` is 0 or JSON_COMPACT. */
void document_format(struct buf *out, const json_t *value, size_t flags);
/* The same, as a line of standard output. main notices if the output is lost. */
void document_print(const json_t *document, size_t flags);

struct document_column {
    const char *title, *key;
};

/* Prints a list of objects. A cell is a string or a list of strings. `columns` ends with {0}. */
void document_print_table(const json_t *rows, const struct document_column *columns);
