/*
 * A policy as a tree, before it has a meaning. A document owns its nodes; an alias is the same node
 * in a second place. from_yaml.h builds one from text, and a command can build one from its flags.
 */
#pragma once

#include "policy/file/diagnostics.h"

enum node_kind {
    NODE_NULL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP,
};

struct entry {
    const struct node *key; /* text; NULL in a list */
    const struct node *value;
};

struct node {
    enum node_kind kind;
    struct position at;
    struct span text;      /* with a NUL after it and none inside; empty for a list or a map */
    struct entry *entries; /* a map's keys are all different */
    size_t count;
    struct node *older; /* the document's list of all its nodes */
};

struct document {
    const struct node *root;
    struct node *newest;
};

/* Copies `text`. */
struct node *node_new(struct document *document, enum node_kind kind, struct position at,
                      struct span text);
void node_add(struct node *parent, const struct node *key, const struct node *value);
/* The value of a map's key, or NULL. */
const struct node *node_get(const struct node *map, const char *key);

void document_free(struct document *document);
#define AUTO_DOCUMENT AUTO(document_free)
