/*
 * A policy as a tree of texts, lists and maps, before it has a meaning. It comes from YAML, and so
 * from JSON too, or a command builds one from its flags. An alias is one node in two places.
 */
#pragma once

#include "policy/file/diagnostics.h"

/* All three hold with the aliases expanded. */
#define NODE_TREE_DEPTH_MAX 32
#define NODE_TREE_NODES_MAX ((size_t)1000000)
#define NODE_TREE_TEXT_MAX (64 * MIB)

enum node_kind {
    NODE_NULL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP,
};

struct node_entry {
    const struct node *key; /* text; NULL in a list */
    const struct node *value;
};

struct node {
    enum node_kind kind;
    struct position at;
    struct span text;           /* with a NUL after it and none inside; empty for a list or a map */
    struct node_entry *entries; /* a map's keys are all different */
    size_t count;
    struct node *older; /* the tree's list of all its nodes */
};

/* It owns its nodes. A zeroed struct is an empty tree. */
struct node_tree {
    const struct node *root;
    struct node *newest;
};

/*
 * Takes a file's bytes, in UTF-8 or in UTF-16 with a byte order mark, and resolves anchors, aliases
 * and merge keys. On failure `at` is the position of the error and the tree has no root.
 */
MUST_USE bool node_tree_parse(struct node_tree *tree, struct span bytes, struct position *at,
                              struct error *err);
void node_tree_free(struct node_tree *tree);
#define AUTO_NODE_TREE AUTO(node_tree_free)

/* Copies `text`. */
struct node *node_new(struct node_tree *tree, enum node_kind kind, struct position at,
                      struct span text);
void node_add(struct node *parent, const struct node *key, const struct node *value);
/* Adds `key: text` to a map, at the map's position. */
void node_add_text(struct node_tree *tree, struct node *map, const char *key, struct span text);
/* The value of a map's key, or NULL. */
const struct node *node_get(const struct node *map, const char *key);
/* Whether the map has the key, with a value other than null or an empty list. */
bool node_has_value(const struct node *map, const char *key);
